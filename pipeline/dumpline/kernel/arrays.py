"""Feeds a NumPy array of any layout to the kernel, in bounded memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dumpline.kernel.dtypes import dtype_name
from dumpline.kernel.paths import Accumulator

_PIECE_BYTES = 512 * 1024


def measure_array(array: NDArray[Any]) -> bytes:
    """The packed measurement of the array's values in C order, whatever its strides and byte order."""
    array = np.asarray(array)
    accumulator = Accumulator(dtype_name(array.dtype), array.size)
    for chunk in chunks_of(array):
        accumulator.update(chunk)
    return accumulator.finish()


def chunks_of(array: NDArray[Any]) -> Iterator[memoryview]:
    """The array's little-endian bytes in C order. Where it isn't laid out so, a small piece is copied at a time."""
    if array.dtype.kind != "c":
        # Plain integers copy bit for bit, and NumPy can swap their bytes, which it can't for every ml_dtypes type.
        array = array.view(f"{array.dtype.byteorder}u{array.itemsize}")
    little = array.dtype.newbyteorder("<")
    ready = array.flags.c_contiguous and array.dtype == little
    for piece in [array] if ready else _pieces(array):
        yield np.ascontiguousarray(piece, little).reshape(-1).view(np.uint8).data


def _pieces(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Views that cover the array in C order, each small enough to copy within the cache."""
    if array.nbytes <= _PIECE_BYTES:
        yield array
    elif rows := _PIECE_BYTES // (array.nbytes // len(array)):
        for start in range(0, len(array), rows):
            yield array[start : start + rows]
    else:
        for row in array:
            yield from _pieces(row)
