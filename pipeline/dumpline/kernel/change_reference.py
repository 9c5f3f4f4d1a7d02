"""Change statistics in plain NumPy. They check the C kernel, and do the work where that can't."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dumpline.kernel.change_record import Change, Tolerance
from dumpline.kernel.dtypes import Buffer, elements


def compare(
    dtype: str, current: Buffer, previous_dtype: str, previous: Buffer, tolerances: Sequence[Tolerance]
) -> Change:
    """The change between two equally long runs of little-endian elements, short enough to copy several times."""
    # Signalling NaNs, and differences beyond float64, are ordinary input here.
    with np.errstate(all="ignore"):
        x, p = widened(elements(dtype, current)), widened(elements(previous_dtype, previous))
        if x.size != p.size:
            raise ValueError(f"Can't compare {x.size} elements with {p.size}.")
        nan, previous_finite = np.isnan(x), np.isfinite(p)
        finite = np.isfinite(x) & previous_finite
        flags = (finite, nan, np.isinf(x) & ~nan, ~previous_finite, (x != p) & ~(nan & np.isnan(p)))
        pairs, nans, infs, non_finite, changed = (int(np.count_nonzero(flag)) for flag in flags)
        counts = (x.size, pairs, nans, infs, non_finite, changed)
        if not pairs:
            return Change(*counts, None, None, None, None, None, None, None, (0,) * len(tolerances))
        x, p = x[finite], p[finite]
        distance, size = np.abs(x - p), np.abs(p)
        (unit, rms), (previous_unit, previous_rms) = _direction(x), _direction(p)
        return Change(
            *counts,
            abs_mean_diff=_mean(distance),
            previous_abs_mean=_mean(size),
            max_abs_diff=float(distance.max()),
            max_rel_diff=float(np.fmax.reduce(distance[size > 0] / size[size > 0], initial=0)) if size.any() else None,
            rms=rms,
            previous_rms=previous_rms,
            cosine=float((unit.conj() * previous_unit).real.sum()) if rms and previous_rms else None,
            outside_counts=tuple(int(np.count_nonzero(distance > atol + rtol * size)) for rtol, atol in tolerances),
        )


def widened(values: NDArray[Any]) -> NDArray[Any]:
    """The values as float64, or as complex128, in which two tensors of any types can be subtracted."""
    with np.errstate(invalid="ignore"):
        return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64, copy=False)


def _mean(magnitudes: NDArray[np.float64]) -> float:
    largest = float(magnitudes.max())
    return largest * float((magnitudes / largest).mean()) if 0 < largest < math.inf else largest


def _direction(values: NDArray[Any]) -> tuple[NDArray[Any], float]:
    """The unit vector and the root mean square, scaled on the way so that no square overflows or underflows."""
    parts = values.view(np.float64)
    largest = float(np.abs(parts).max())
    if not largest:
        return values, 0.0
    scaled = parts / largest
    length = math.sqrt(np.square(scaled).sum())
    rms = min(max(largest * (length / math.sqrt(values.size)), math.ulp(0)), float(np.finfo(np.float64).max))
    return (scaled / length).view(values.dtype), rms
