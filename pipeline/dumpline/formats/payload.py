"""Raw values from a stream, as little-endian chunks in bounded memory."""

import math
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np

from dumpline.errors import BadFile
from dumpline.formats.failures import cut_short
from dumpline.kernel import ITEMSIZE
from dumpline.model.tensors import Chunks, Tensor

CHUNK_BYTES = 1 << 20
"""Stays in the processor's cache between being read and being measured. With less, threads queue for the GIL."""
MAX_TRANSPOSED_BYTES = 64 << 20
MAX_DIMENSIONS = 64
MAX_DIMENSION = 1 << 62


class Layout(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    nbytes: int
    big_endian: bool = False
    fortran: bool = False


def layout_of(dtype: str, shape: tuple[int, ...], *, big_endian: bool = False, fortran: bool = False) -> Layout:
    if len(shape) > MAX_DIMENSIONS or not all(0 <= size < MAX_DIMENSION for size in shape):
        raise BadFile(f"has an impossible shape: over {MAX_DIMENSIONS} dimensions, or a size below 0 or above 2^62")
    nbytes = math.prod(shape) * ITEMSIZE[dtype]
    return Layout(dtype, shape, nbytes, big_endian and ITEMSIZE[dtype] > 1, fortran and len(shape) > 1 and nbytes > 0)


def from_bytes(layout: Layout, data: memoryview) -> Tensor:
    if layout.big_endian:
        data = _swapped(layout.dtype, data)
    if layout.fortran:
        elements = np.frombuffer(data, f"V{ITEMSIZE[layout.dtype]}").reshape(layout.shape, order="F")
        data = memoryview(elements.tobytes())
    return Tensor(layout.dtype, layout.shape, data)


def from_stream(layout: Layout, stream: IO[bytes]) -> Tensor:
    """The stream is at the first value, and must stay open until the chunks have been read."""
    if layout.nbytes > (MAX_TRANSPOSED_BYTES if layout.fortran else CHUNK_BYTES):
        return Tensor(layout.dtype, layout.shape, Chunks(math.prod(layout.shape), _chunks(layout, stream)))
    data = stream.read(layout.nbytes)
    if len(data) < layout.nbytes:
        raise cut_short(len(data), layout.nbytes)
    return from_bytes(layout, memoryview(data))


def _chunks(layout: Layout, stream: IO[bytes]) -> Iterator[memoryview]:
    buffer = memoryview(bytearray(CHUNK_BYTES))
    for done in range(0, layout.nbytes, CHUNK_BYTES):
        chunk = buffer[: layout.nbytes - done]
        got = stream.readinto(chunk)  # type: ignore[attr-defined]
        if got < len(chunk):
            raise cut_short(done + got, layout.nbytes)
        yield _swapped(layout.dtype, chunk) if layout.big_endian else chunk


def _swapped(dtype: str, data: memoryview) -> memoryview:
    width = ITEMSIZE[dtype] // (2 if dtype.startswith("complex") else 1)
    return np.frombuffer(data, f"u{width}").byteswap().view(np.uint8).data
