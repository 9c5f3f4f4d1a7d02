"""The histogram's bins, by sign and power of two, and the sample that it takes of a large tensor."""

import math
from collections.abc import Iterable
from typing import NamedTuple, SupportsInt

import numpy as np
from numpy.typing import NDArray

# A bin's code is sign * (floor(log2(abs(x))) + BIAS), so the smallest float64 has code 1 and zero keeps code 0.
BIAS = 1075
EXACT_LIMIT = 65_536
SAMPLE_SIZE = 16_384
# 2**32 over the golden ratio. Its multiples never settle into a short cycle, so no row length lines up with them.
GOLDEN = 0x9E3779B9


class Bin(NamedTuple):
    """The values from `low` to `high`; the end nearer to zero is included. Zeros are the bin from 0 to 0."""

    low: float
    high: float
    count: int  # type: ignore[assignment]  # Hides tuple.count.


def bins(codes: Iterable[SupportsInt], counts: Iterable[SupportsInt]) -> tuple[Bin, ...]:
    """The bins of one stored histogram."""
    return tuple(Bin(*_edges(int(code)), int(count)) for code, count in zip(codes, counts, strict=True))


def _edges(code: int) -> tuple[float, float]:
    if code == 0:
        return 0.0, 0.0
    near = math.ldexp(1.0, abs(code) - BIAS)
    return (near, 2 * near) if code > 0 else (-2 * near, -near)


def sample(count: int, start: int, stop: int) -> NDArray[np.int64]:
    """The positions from `start` up to `stop` that the histogram of a tensor of `count` elements looks at."""
    if count <= EXACT_LIMIT:
        return np.arange(start, stop, dtype=np.int64)
    stride = -(-count // SAMPLE_SIZE)
    runs = np.arange(start // stride, -(-stop // stride), dtype=np.uint64)
    positions = (runs * stride + ((runs * GOLDEN & 0xFFFFFFFF) * stride >> 32)).astype(np.int64)
    return positions[(positions >= start) & (positions < stop)]
