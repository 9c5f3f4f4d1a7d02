"""What a watcher remembers of each folder, so that it lists again only those that may have changed."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from dumpline.blobs.source import Listing
from dumpline.formats.contract import Memo

T = TypeVar("T")

BACKOFF = 3
"""A folder that had been still for a time when it was listed is listed again after this many times as long."""


@dataclass(slots=True)
class _Look:
    value: Any
    stamp: int | None
    changed: float
    taken: float
    expired: bool = False


class FolderMemo(Memo):
    """Polls, because network filesystems send no events.

    A folder's own time shows files that come and go. It doesn't show one that grows, it can be coarse or cached, and
    S3 has none. So a folder that seems still is listed again all the same, ever more rarely.
    """

    watching = True

    def __init__(self) -> None:
        super().__init__()
        self._looks: dict[str, _Look] = {}
        self.changed = self.scanned = time.monotonic()
        """When any folder was last found to have changed, and when the last scan began."""
        self.stamps: dict[str, int | None] = {}
        """The times of the folders that the last scan asked for. None if one has no time, or has expired."""

    def begin_scan(self) -> None:
        self.scanned, self.stamps = time.monotonic(), {}

    def is_still(self) -> bool:
        """True if no file has come to or gone from those folders since."""
        return bool(self.stamps) and all(stamp and stamp == stamp_of(path) for path, stamp in self.stamps.items())

    def last_listing(self, path: str) -> tuple[Listing, int | None] | None:
        look = self._looks.get(path)
        return (look.value, look.stamp) if look and isinstance(look.value, Listing) else None

    def recall(self, path: str, look: Callable[[str], T]) -> T:
        old, now = self._looks.get(path), time.monotonic()
        stamp = self.stamps[path] = stamp_of(path)  # first, so that a change during the look shows next time
        if old and not old.expired and old.stamp == stamp and now - old.taken < BACKOFF * (old.taken - old.changed):
            may_gain_steps = stamp is None and isinstance(old.value, Listing) and old.value.folders
            if not may_gain_steps:
                kept: T = old.value
                return kept
        value = look(path)
        if old and old.value == value:
            self._looks[path] = _Look(value, stamp, old.changed if old.stamp == stamp else now, now)
        else:
            age = max(0.0, time.time() - stamp / 1e9) if stamp and not old else 0.0
            self._looks[path], self.changed = _Look(value, stamp, now - age, now), now
        return value

    def expire(self, path: str) -> None:
        """Have a folder listed again the next time."""
        self.stamps[path] = None
        for look in filter(None, map(self._looks.get, (path, f"{path}/"))):
            look.expired = True


def stamp_of(path: str) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return None
