"""How far two tensors may lie apart through rounding alone."""

from typing import NamedTuple

ONE_OPERATOR = {
    "float64": 1e-10,
    "complex128": 1e-10,
    "float32": 1e-5,
    "complex64": 1e-5,
    "float16": 2e-3,
    "bfloat16": 1e-2,
    "float8_e4m3fn": 5e-2,
    "float8_e5m2": 1e-1,
}
"""The error that one operator may add to equal inputs."""
LOOSER = 10
"""How much more is allowed once errors can have built up, and again for a tensor's worst element."""
PRINTED = 1e-4
"""A framework's own statistics are summed in float32, and printed with as few as six digits."""
JUMP = 30
"""An error this many times any before it is a new one, and not an old one grown."""


class Tolerance(NamedTuple):
    mean: float
    worst: float
    """For one element, as a share of the tensor's largest."""


def rounding_of(*dtypes: str) -> float:
    """That of the coarsest type. Integers have none."""
    return max((ONE_OPERATOR.get(dtype, 0.0) for dtype in dtypes), default=0.0)


def tolerance_for(rounding: float, built_up: bool) -> Tolerance:
    mean = rounding * (LOOSER if built_up else 1)
    return Tolerance(mean, mean * LOOSER * (LOOSER if built_up else 1))
