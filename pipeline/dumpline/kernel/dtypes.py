"""The element types that the kernel measures, by name."""

from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dumpline.errors import UnsupportedDtype

Buffer: TypeAlias = bytes | bytearray | memoryview

ITEMSIZE: dict[str, int] = {
    "float64": 8,
    "float32": 4,
    "float16": 2,
    "bfloat16": 2,
    "float8_e4m3fn": 1,
    "float8_e5m2": 1,
    "int8": 1,
    "int16": 2,
    "int32": 4,
    "int64": 8,
    "uint8": 1,
    "uint16": 2,
    "uint32": 4,
    "uint64": 8,
    "bool": 1,
    "complex64": 8,
    "complex128": 16,
}


def itemsize(name: str) -> int:
    """The bytes in one element. Raises UnsupportedDtype for a name that the kernel doesn't know."""
    if name not in ITEMSIZE:
        raise UnsupportedDtype(f"Can't measure values of type {name}. Convert them to one of: {', '.join(ITEMSIZE)}.")
    return ITEMSIZE[name]


@lru_cache(maxsize=128)  # NumPy works out dtype.name in Python, which costs more than measuring a small tensor.
def dtype_name(numpy_dtype: np.dtype[Any]) -> str:
    """The kernel's name for a NumPy dtype of either byte order. Raises UnsupportedDtype."""
    name = np.dtype(numpy_dtype).name
    itemsize(name)
    return name


def elements(name: str, data: Buffer) -> NDArray[Any]:
    """Little-endian bytes as a flat array of the named type, which may share their memory."""
    size, raw = itemsize(name), np.frombuffer(data, np.uint8)
    if raw.size % size:
        raise ValueError(f"{raw.size} bytes are not a whole number of {name} elements.")
    if name == "bool":
        return raw.astype(bool)
    if name == "bfloat16" or name.startswith("float8"):
        import ml_dtypes

        bits = raw.view(f"<u{size}").astype(f"=u{size}", copy=False)
        return np.asarray(bits.view(getattr(ml_dtypes, name)))
    return raw.view(np.dtype(name).newbyteorder("<"))
