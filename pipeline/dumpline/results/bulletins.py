"""What a run's watchers want to know of its manifest, in a few bytes that workers leave with the broker."""

import time
from typing import NamedTuple, Self

from dumpline.model.codec import digest, encode
from dumpline.model.spans import NEVER, united, without
from dumpline.model.verdict import Finding
from dumpline.results.manifest import Manifest


def first_warning(manifest: Manifest) -> Finding | None:
    """That of the latest attempt, unless it has a fault.

    Light steps reach the rules sooner than detailed ones, which may show the same thing earlier. So it waits for those.
    """
    latest = len(manifest.attempts) - 1
    own = (found for found in manifest.findings if found.severity != "note" and found.evidence.get("attempt") == latest)
    if not (first := next(own, None)) or first.severity != "warning":
        return None
    due = united(span for page in manifest.pages for _, steps in page.tally.coverage for span in steps)
    if not manifest.finished and any(page.tally.light for page in manifest.pages):  # the light level has every step
        due = [(manifest.attempts[-1].attempt.first_step, NEVER)]
    return None if without(due, united([*manifest.diagnosed.steps, (first.step + 1, NEVER)])) else first


class Bulletin(NamedTuple):
    news: str = ""
    """A digest of the run's faults, first warning, attempts and end. When it changes, the manifest is worth reading."""
    patient_until: int = 0
    """When some step will have waited long enough for its other ranks, in nanoseconds. 0 if none waits."""

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        faults = [(one.kind, one.rank, one.step, one.node) for one in manifest.findings if one.severity == "fault"]
        told = faults, [ref.attempt for ref in manifest.attempts], bool(first_warning(manifest))
        news = digest(encode(told), manifest.catalog * manifest.finished)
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
