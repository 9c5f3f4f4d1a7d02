"""The files in which msprobe saves a kernel's tensor that `.npy` has no type for: only the values, with no header."""

import math
import re

from dumpline.errors import BadFile
from dumpline.formats.ascend.codes import dtype_spelled
from dumpline.formats.ascend.names import RAW_TYPE
from dumpline.formats.failures import KILLED, cut_short
from dumpline.formats.payload import layout_of
from dumpline.formats.placement import Placement, ReadRange, placed_at
from dumpline.kernel import ITEMSIZE

_SUFFIX = re.compile(rf"\.({RAW_TYPE})\Z")


def raw_type(path: str) -> str | None:
    """The type that ends a raw file's name, even one that `mapping.csv` has shortened. None for any other file."""
    match = None if path.endswith(".npy") else _SUFFIX.search(path)
    return dtype_spelled(match[1]) if match else None


def place_in_raw(read: ReadRange, size: int, dtype: str, shape: tuple[int, ...] | None) -> Placement:
    """With no `shape` from a graph, the tensor has one dimension. Raises BadFile."""
    if dtype not in ITEMSIZE:
        raise BadFile(f"holds values of type {dtype}, which Dumpline doesn't measure")
    if not size:
        raise BadFile(f"is empty. {KILLED}")
    width = ITEMSIZE[dtype]
    if size % width:
        raise cut_short(size, size + -size % width)
    fits = shape is not None and min(shape, default=0) >= 0 and math.prod(shape) * width == size
    return placed_at(layout_of(dtype, shape if shape is not None and fits else (size // width,)), read, 0)
