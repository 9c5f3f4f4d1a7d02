"""Where one tensor's bytes lie in its file, for reading only a part of them."""

import contextlib
import io
import os
import struct
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple, TypeAlias, cast

from dumpline.blobs.source import Source
from dumpline.formats.failures import cut_short
from dumpline.formats.payload import CHUNK_BYTES, Layout, from_stream
from dumpline.model.tensors import Tensor

ReadRange: TypeAlias = Callable[[int, int], bytes]
"""From a start and a length to all of those bytes. Raises BadFile or OSError."""

_ZIP_HEADER_BYTES = 30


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


def tensor_at(placement: Placement) -> Tensor:
    """A large one is read as its chunks are asked for, so its file must stay open."""
    return from_stream(placement.layout, stream_of(placement.read, placement.layout.nbytes))


def member_start(read: ReadRange, member: zipfile.ZipInfo) -> int:
    """Where a zip member's bytes begin. Its header ends with the lengths of its name and extra field, which follow."""
    end = member.header_offset + _ZIP_HEADER_BYTES
    lengths: tuple[int, ...] = struct.unpack("<HH", read(end - 4, 4))
    return end + sum(lengths)


@contextlib.contextmanager
def open_ranges(source: Source, path: str, size: int) -> Iterator[ReadRange]:
    """A small file is fetched whole, in one request."""
    with io.BytesIO(source.read(path, size)) if size <= CHUNK_BYTES else source.open(path) as stream:

        def read(start: int, length: int) -> bytes:
            stream.seek(start)
            if len(data := stream.read(length)) < length:
                raise cut_short(start + len(data), start + length)
            return data

        yield read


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
