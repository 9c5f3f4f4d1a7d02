"""The raw values of a table's rows, for the conditions that need more than statistics."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from dumpline.errors import BadFile
from dumpline.kernel.change_reference import widened
from dumpline.kernel.dtypes import elements, itemsize
from dumpline.watchpoints.rows import Floats

Values = tuple[str, Iterable[memoryview]]
"""A tensor's dtype, and the chunks of its bytes."""
Reader = Callable[[int], Values]
"""Gives a row's values as they were measured. If it can't, it raises BadFile, at once or while they are read."""

_PIECE = 2**16


def no_values(row: int) -> Values:
    raise BadFile("has no values")


def pieces(dtype: str, chunks: Iterable[memoryview]) -> Iterator[Floats]:
    """As float64, few enough at a time to stay in the cache. A complex number counts by its magnitude."""
    size, rest = itemsize(dtype), b""
    for chunk in chunks:
        data = memoryview(rest + chunk) if rest else chunk
        whole = len(data) - len(data) % size
        for start in range(0, whole, _PIECE * size):
            values = widened(elements(dtype, data[start : min(whole, start + _PIECE * size)]))
            yield np.abs(values) if values.dtype.kind == "c" else values
        rest = bytes(data[whole:])
