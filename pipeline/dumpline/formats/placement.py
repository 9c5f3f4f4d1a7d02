"""Where one tensor's bytes lie in its file, for reading only a part of them."""

import io
import os
from collections.abc import Callable
from typing import IO, Any, NamedTuple, TypeAlias, cast

from dumpline.formats.payload import Layout

ReadRange: TypeAlias = Callable[[int, int], bytes]
"""From a start and a length to all of those bytes. Raises BadFile or OSError."""


class Placement(NamedTuple):
    layout: Layout
    read: ReadRange
    """Counts from the first value."""
    compressed: bool = False
    """If so, reads must come one at a time, and going back is slow."""


class Measured(NamedTuple):
    """What was stored of the tensor that is looked for."""

    side: str
    slot: int
    shape: tuple[int, ...]


def placed_at(layout: Layout, read: ReadRange, offset: int) -> Placement:
    return Placement(layout, lambda start, length: read(offset + start, length))


def stream_of(read: ReadRange, size: int) -> IO[bytes]:
    """A seekable file that reads nothing ahead."""
    return cast(IO[bytes], _RangeStream(read, size))


class _RangeStream(io.RawIOBase):
    def __init__(self, read: ReadRange, size: int) -> None:
        self._read, self._size, self._position = read, size, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = self._size - self._position
        length = left if size < 0 else min(size, left)
        data = self._read(self._position, length) if length > 0 else b""
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
