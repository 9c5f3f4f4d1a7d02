"""Turn what a few reductions found on an accelerator into a measurement, and leave the rest of it unknown."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray

from dumpline.formats.recorded.steps import SOME, UNKNOWN
from dumpline.kernel.record import HEAD

NORM_ERROR = 1e-6
"""A norm is dropped if the squares that underflowed could make up more than this share of its square."""


@dataclass(frozen=True, slots=True)
class Summary:
    """Each array has a number for each part of the tensor that was reduced. An empty one was not computed."""

    dtype: torch.dtype
    count: int
    repeats: int
    """An expanded tensor shows each element that was read this many times."""
    lows: NDArray[np.float64]
    highs: NDArray[np.float64]
    norms: NDArray[np.float64]
    nan_as_zero: bool
    """True if the extremes are those of a copy with zero for NaN. Otherwise a NaN hides them."""
    checksums: bytes

    def packed(self) -> bytes:
        low, high = (float(self.lows.min()), float(self.highs.max())) if len(self.lows) else (math.nan, math.nan)
        low, high, has_nan = low + 0.0, high + 0.0, bool(np.isnan(self.norms).any())
        positive, negative = SOME * (high == math.inf), SOME * (low == -math.inf)
        if has_nan and not self.nan_as_zero:
            low, high, positive, negative = math.nan, math.nan, UNKNOWN, UNKNOWN
        norm = math.nan if has_nan or positive or negative else self._norm(max(-low, high))
        # A sum of bits misses an even number of changed signs, which the extremes are likely to show.
        hashed = self.checksums and self.checksums + repr((self.count, low, high)).encode()
        if has_nan:  # a zero may stand for a NaN
            low, high = low or math.nan, high or math.nan
        if self.dtype.is_complex:  # its parts were reduced, and say little of its magnitudes
            positive, negative = (UNKNOWN if has_nan else SOME) if positive or negative else 0, 0
            low, high = (0.0, 0.0) if low == high == 0 else (math.nan, math.nan)
        extremes = (extreme if math.isfinite(extreme) else math.nan for extreme in (low, high))
        counts = (self.count, SOME * has_nan, positive, negative, UNKNOWN, UNKNOWN)
        values = (*extremes, math.nan, math.nan, math.nan, norm)
        return np.array((*counts, *values, xxhash.xxh3_64_intdigest(hashed) if hashed else 0, 0, 0), HEAD).tobytes()

    def first_bad_row(self) -> int:
        """The parts must be the rows. NaN is told before Inf, and Inf before the -Inf of a mask."""
        found = (np.isnan(self.norms), self.highs == math.inf, self.lows == -math.inf)
        return next((int(rows.argmax()) for rows in found if rows.any()), 0)

    def _norm(self, largest: float) -> float:
        """Return NaN if the squares went beyond the range of the type that they were summed in."""
        if not len(self.norms):
            return math.nan
        norm = math.hypot(*self.norms.tolist()) * math.sqrt(self.repeats)
        least = math.sqrt(self.count * torch.finfo(summing_type(self.dtype)).tiny / NORM_ERROR)
        return norm if largest == 0 or least <= norm < math.inf else math.nan


def summing_type(dtype: torch.dtype) -> torch.dtype:
    """Only a tensor that is float64 already is summed in float64, which many accelerators lack."""
    return torch.float64 if dtype in (torch.float64, torch.complex128) else torch.float32
