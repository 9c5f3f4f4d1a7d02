"""Append light steps to a file through a memory map, so that each outlives a kill at the cost of one copy."""

import contextlib
import mmap
import os

from dumpline.capture.folder import RankFolder
from dumpline.formats.recorded import layout
from dumpline.formats.recorded.windows import LENGTH_BYTES, MAGIC
from dumpline.model.spans import Spans, extend


class WindowFile:
    """Only `append` is for the training thread. The rest waits for the disk."""

    def __init__(self, folder: RankFolder, number: int, size: int) -> None:
        """Raises OSError. The file is filled first, because a full disk would kill a process that wrote to its map."""
        self._folder, self._path, self._size = folder, folder.path / layout.window_name(number), size
        content = MAGIC.ljust(self._size, b"\0")
        folder.write(self._path, content)
        with self._path.open("r+b") as file:
            self._map = mmap.mmap(file.fileno(), self._size)
        self._map[:] = content  # so that appending has no page to fetch
        self._used = self._announced = len(MAGIC)
        self._steps: Spans = []

    def append(self, step: int, frame: bytes) -> bool:
        """Return False if there is no room. The frame's length goes in last."""
        start, end = self._used, self._used + len(frame)
        if end > self._size:
            return False
        self._map[start + LENGTH_BYTES : end] = frame[LENGTH_BYTES:]
        self._map[start : start + LENGTH_BYTES] = frame[:LENGTH_BYTES]
        self._used = end
        extend(self._steps, step)
        return True

    def announce(self) -> None:
        """Writing to a map need not change the file's time, by which a watcher notices new steps."""
        if self._announced != self._used:
            self._announced = self._used
            with contextlib.suppress(OSError):
                os.utime(self._path)

    def seal(self) -> None:
        """Give back the room that is left, and let the folder count the steps."""
        self._map.close()
        size = self._size
        with contextlib.suppress(OSError):
            os.truncate(self._path, self._used) if self._steps else self._path.unlink()
            size = self._used * bool(self._steps)
        self._folder.refund(self._size - size)
        if self._steps:
            self._folder.note_window(self._steps, {self._path: size})
