"""Notes to the one writer of a run's manifest, from the many producers and stages."""

import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from dumpline.blobs.contract import Blobs
from dumpline.results import documents
from dumpline.results.layout import Keys
from dumpline.results.records import Announcement, Outcome

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Notes:
    keys: list[str]
    announcements: list[Announcement]
    outcomes: list[Outcome]
    more: bool


def post(blobs: Blobs, keys: Keys, note: Announcement | Outcome) -> None:
    folder = keys.announcements if isinstance(note, Announcement) else keys.outcomes
    documents.write(blobs, f"{folder}{time.time_ns():020d}-{os.urandom(6).hex()}.json.z", note)


def collect(blobs: Blobs, keys: Keys, most_outcomes: int | None = None) -> Notes:
    """Raises MissingObject if a note is taken meanwhile."""
    # In this order, the announcement that an outcome answers is either in the manifest already or among these.
    outcomes = list(itertools.islice(blobs.keys(keys.outcomes), most_outcomes))
    announcements = list(blobs.keys(keys.announcements))
    return Notes(
        announcements + outcomes,
        sorted(_read_all(blobs, announcements, Announcement), key=lambda note: note.stamp),
        _read_all(blobs, outcomes, Outcome),
        len(outcomes) == most_outcomes,
    )


def has_announcements(blobs: Blobs, keys: Keys) -> bool:
    return next(blobs.keys(keys.announcements), None) is not None


def last_noted(blobs: Blobs, keys: Keys) -> float | None:
    """When the newest note that still waits was left, in seconds since the epoch."""
    names = (key.rpartition("/")[2] for folder in (keys.announcements, keys.outcomes) for key in blobs.keys(folder))
    return max((int(name[:20]) / 1e9 for name in names if name[:20].isdecimal()), default=None)


def _read_all(blobs: Blobs, keys: list[str], kind: type[T]) -> list[T]:
    if len(keys) < 8 or "://" not in blobs.url:
        return [documents.read(blobs, key, kind) for key in keys]
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(lambda key: documents.read(blobs, key, kind), keys))
