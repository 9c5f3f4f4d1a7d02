"""What a run's watchers want to know of its manifest, in a few bytes that workers leave with the broker."""

import time
from typing import NamedTuple, Self

from dumpline.model.codec import digest, encode
from dumpline.results.manifest import Manifest


class Bulletin(NamedTuple):
    news: str = ""
    """A digest of the run's faults, its attempts and its end. The manifest is worth reading when this changes."""
    patient_until: int = 0
    """When some step will have waited long enough for its other ranks, in nanoseconds. 0 if none waits."""

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        faults = [(one.kind, one.rank, one.step, one.node) for one in manifest.findings if one.severity == "fault"]
        news = digest(
            encode((faults, [ref.attempt for ref in manifest.attempts])), manifest.catalog * manifest.finished
        )
        return cls(news, min(filter(None, (page.tally.patient_until for page in manifest.pages)), default=0))

    @classmethod
    def parse(cls, text: str) -> Self:
        news, _, until = text.partition(" ")
        return cls(news, int(until or 0))

    @property
    def is_overdue(self) -> bool:
        return 0 < self.patient_until <= time.time_ns()

    def __str__(self) -> str:
        return f"{self.news} {self.patient_until}"
