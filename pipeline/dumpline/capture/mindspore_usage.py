"""Count the bytes in one rank's MindSpore dump, and those that are free on its disk."""

import contextlib
import glob
import os
import shutil
import time
from collections import Counter

from dumpline.formats.mindspore.metadata import GRAPHS, ORDER, SETTINGS

RESERVE_SHARE, MAX_RESERVE = 0.1, 100 << 30
"""By default a tenth of the disk stays free, up to this many bytes."""
SETTLE_SECONDS = 2
REST = 10
"""Whoever counts a whole dump again and again does so once in this many times as long as a count takes."""


class Usage:
    def __init__(self, rank_folder: str) -> None:
        self.rank_folder = rank_folder
        self._folders: dict[str, tuple[int, int]] = {}
        """For each iteration folder, its time and the bytes of its files."""
        self.used = self.largest_step = self._beside = 0

    def count_all(self) -> None:
        """It lists again only the folders that have changed."""
        paths = glob.glob(f"{glob.escape(self.rank_folder)}/*/[0-9]*/*/")
        self._folders = {path: self._measure(path) for path in paths}
        steps = Counter[str]()
        for path, (_, size) in self._folders.items():
            steps[os.path.basename(path[:-1])] += size
        self._beside = self._bytes_beside()
        self.used = steps.total() + self._beside
        self.largest_step = max([self.largest_step, *steps.values()])

    def count_step(self, step: int) -> None:
        """Takes in a step that has just ended, at a cost that doesn't grow with the dump."""
        graphs = glob.glob(f"{glob.escape(self.rank_folder)}/*/[0-9]*/")
        size, beside = sum(_bytes_in(f"{graph}{step}") for graph in graphs), self._bytes_beside()
        self.used += size + beside - self._beside
        self.largest_step, self._beside = max(self.largest_step, size), beside

    def has_grown_since(self, microseconds: int) -> bool:
        """True if a graph has had a new iteration folder since then, as far as a file's coarse time shows."""
        with contextlib.suppress(OSError):
            graphs = glob.iglob(f"{glob.escape(self.rank_folder)}/*/[0-9]*/")
            return any(os.stat(graph).st_mtime >= microseconds / 1e6 - SETTLE_SECONDS for graph in graphs)
        return False

    def _bytes_beside(self) -> int:
        return sum(_bytes_in(f"{self.rank_folder}/{name}") for name in (GRAPHS, ORDER, SETTINGS))

    def _measure(self, path: str) -> tuple[int, int]:
        try:
            stamp = os.stat(path).st_mtime_ns
        except OSError:
            return 0, 0
        known = self._folders.get(path)
        if known and known[0] == stamp:
            return known
        return stamp if _is_settled(stamp) else 0, _bytes_in(path)


def free_bytes(path: str) -> int | None:
    """None where the filesystem doesn't say, as some network ones don't."""
    with contextlib.suppress(OSError):
        if (disk := shutil.disk_usage(path)).total:
            return disk.free
    return None


def default_reserve(path: str) -> int:
    """A disk that is nearly full from the start still lends the dump half of what it has left."""
    with contextlib.suppress(OSError):
        disk = shutil.disk_usage(path)
        return min(int(disk.total * RESERVE_SHARE), MAX_RESERVE, disk.free // 2)
    return 0


def _is_settled(stamp: int) -> bool:
    """A folder's time doesn't show that its newest file is still growing."""
    return time.time_ns() - stamp > SETTLE_SECONDS * 1e9


def _bytes_in(folder: str) -> int:
    total = 0
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(OSError):  # it has just been removed
                total += entry.stat().st_size
    return total
