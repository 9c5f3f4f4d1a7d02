"""One array less another, without rounding integers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dumpline.kernel.change_reference import widened

_SURELY_INT64 = 2.0**62
"""A difference that float64 puts below this fits int64, however it was rounded."""


def are_integers(*arrays: NDArray[Any]) -> bool:
    return all(array.dtype.kind in "biu" for array in arrays)


def subtract(current: NDArray[Any], other: NDArray[Any]) -> NDArray[Any]:
    """In float64 or complex128. Integers give int64 or, where that might overflow, Python's own integers."""
    with np.errstate(all="ignore"):
        rounded = np.asarray(widened(current) - widened(other))
    if not are_integers(current, other):
        return rounded
    # A large uint64 wraps around in int64, and the subtraction wraps it back.
    exact = np.int64 if np.abs(rounded).max(initial=0) < _SURELY_INT64 else object
    return np.asarray(current.astype(exact) - other.astype(exact))
