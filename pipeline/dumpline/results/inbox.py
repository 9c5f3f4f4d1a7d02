"""Notes to the one writer of a run's manifest, from the many producers and stages."""

import contextlib
import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from dumpline.blobs.contract import Blobs
from dumpline.errors import MissingObject
from dumpline.results import documents
from dumpline.results.layout import Keys
from dumpline.results.notes import Announcement, Outcome, Window

T = TypeVar("T")
WINDOW = ".window.json.z"
"""How a window's key ends. Before that it has its first step and its number of rows."""


@dataclass(frozen=True, slots=True)
class Notes:
    keys: list[str]
    announcements: list[Announcement]
    outcomes: list[Outcome]
    windows: list[Window]
    more: bool


def post(blobs: Blobs, keys: Keys, note: Announcement | Outcome | Window) -> None:
    folder = keys.outcomes if isinstance(note, Outcome) else keys.announcements
    ending = f".{note.steps[0]}.{len(note.steps)}{WINDOW}" if isinstance(note, Window) else ".json.z"
    documents.write(blobs, f"{folder}{time.time_ns():020d}-{os.urandom(6).hex()}{ending}", note)


def collect(blobs: Blobs, keys: Keys, most_outcomes: int | None = None, light_steps: int = 0) -> Notes:
    """Windows are taken from the lowest step on, until they have `light_steps`.

    A note that goes meanwhile is left out. Another writer has committed it, so any later manifest has it.
    """
    # In this order, the announcement that an outcome answers is either in the manifest already or among these.
    outcomes = list(itertools.islice(blobs.keys(keys.outcomes), most_outcomes))
    announced = list(blobs.keys(keys.announcements))
    announcements = [key for key in announced if not key.endswith(WINDOW)]
    waiting = sorted((key for key in announced if key.endswith(WINDOW)), key=_first_and_size)
    sizes = itertools.accumulate((_first_and_size(key)[1] for key in waiting), initial=0)
    windows = [key for key, before in zip(waiting, sizes, strict=False) if before < light_steps]
    return Notes(
        announcements + outcomes + windows,
        sorted(_read_all(blobs, announcements, Announcement), key=lambda note: note.stamp),
        _read_all(blobs, outcomes, Outcome),
        _read_all(blobs, windows, Window),
        len(outcomes) == most_outcomes or len(windows) < len(waiting),
    )


def has_announcements(blobs: Blobs, keys: Keys) -> bool:
    return next(blobs.keys(keys.announcements), None) is not None


def last_noted(blobs: Blobs, keys: Keys) -> float | None:
    """When the newest note that still waits was left, in seconds since the epoch."""
    names = (key.rpartition("/")[2] for folder in (keys.announcements, keys.outcomes) for key in blobs.keys(folder))
    return max((int(name[:20]) / 1e9 for name in names if name[:20].isdecimal()), default=None)


def _first_and_size(window: str) -> tuple[int, int]:
    *_, first, size = window.removesuffix(WINDOW).split(".")
    return int(first), int(size)


def _read_all(blobs: Blobs, keys: list[str], kind: type[T]) -> list[T]:
    def read(key: str) -> list[T]:
        with contextlib.suppress(MissingObject):
            return [documents.read(blobs, key, kind)]
        return []

    if len(keys) < 8 or "://" not in blobs.url:
        return [note for key in keys for note in read(key)]
    with ThreadPoolExecutor(8) as pool:
        return [note for found in pool.map(read, keys) for note in found]
