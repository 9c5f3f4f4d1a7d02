"""Many small reads of a remote object, served by a few large ranged GETs."""

import errno
import io
import os
from collections.abc import Callable
from typing import Any, BinaryIO

MIN_WINDOW_BYTES = 512 << 10
MAX_WINDOW_BYTES = 16 << 20


class ReadAhead:
    """Keeps one window of the object. It grows while reads move forward, and shrinks when they jump."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int, head: bytes = b"") -> None:
        """`fetch(start, length)` returns all that was asked for, or raises. `head` is the start, if already known."""
        self._fetch = fetch
        self._size = size
        self._window = 0, head  # replaced as a whole, so threads can share it

    def read(self, start: int, length: int) -> bytes:
        views = []
        while length > 0:
            views.append(view := self.view(start, length))
            start, length = start + len(view), length - len(view)
        return b"".join(views)

    def view(self, start: int, length: int) -> memoryview:
        """Between 1 and `length` bytes of a range that lies inside the object."""
        first, data = self._window
        if not first <= start < first + len(data):
            if self._size <= MAX_WINDOW_BYTES and not data:
                first, span = 0, self._size  # then the order of reads doesn't matter
            else:
                onward = first <= start < first + 2 * len(data)
                first, span = start, min(max(MIN_WINDOW_BYTES, 4 * len(data) * onward, length), MAX_WINDOW_BYTES)
            data = self._fetch(first, min(span, self._size - first))
            self._window = first, data
        return memoryview(data)[start - first : start - first + length]

    def open(self, start: int, length: int) -> BinaryIO:
        """A range of the object as a seekable file."""
        return io.BufferedReader(_Slice(self, start, length))


class _Slice(io.RawIOBase):
    def __init__(self, whole: ReadAhead, start: int, length: int) -> None:
        self._whole, self._start, self._length = whole, start, length
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._length)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, "Invalid argument")  # as a real file does; zipfile relies on it
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        wanted = min(len(buffer), self._length - self._position)
        if wanted <= 0:
            return 0
        view = self._whole.view(self._start + self._position, wanted)
        buffer[: len(view)] = view
        self._position += len(view)
        return len(view)
