"""The raw values of a table's rows, for the conditions that need more than statistics."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from dumpline.errors import BadFile
from dumpline.kernel.change_reference import widened
from dumpline.kernel.dtypes import elements, itemsize
from dumpline.model.tensors import Reported, Tensor
from dumpline.watchpoints.rows import Floats

Reader = Callable[[int], Tensor | None]
"""Gives the tensor of a row number, or None if it is gone or has changed. It is asked at most once for each row."""

LOST = (BadFile, FileNotFoundError)
"""What leaves one tensor unchecked. Any other error may pass, so it is raised for the job to be tried again."""

_PIECE = 2**16


def open_row(table: pa.Table, row: int, read: Reader | None) -> tuple[str, Iterable[memoryview]]:
    """The row's dtype and the chunks of its bytes. Raises one of LOST, at once or while they are read."""
    tensor = read(row) if read else None
    if tensor is None or isinstance(tensor.values, Reported):
        raise BadFile("has no values")
    if tensor.dtype != table["dtype"][row].as_py():
        raise BadFile("has changed its type")
    size, values = table["count"][row].as_py() * itemsize(tensor.dtype), tensor.values
    if isinstance(values, memoryview) and values.nbytes == size:
        return tensor.dtype, [np.frombuffer(values, np.uint8).data]
    return tensor.dtype, _exactly([values] if isinstance(values, memoryview) else values.chunks, size)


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


def _exactly(chunks: Iterable[memoryview], size: int) -> Iterator[memoryview]:
    for chunk in chunks:
        size -= chunk.nbytes
        if size < 0:
            break
        yield np.frombuffer(chunk, np.uint8).data
    if size:
        raise BadFile("has changed its size")
