"""Turns the C kernel's sums over pairs of elements into a Change."""

import math
import struct
from collections.abc import Callable, Sequence
from itertools import chain
from typing import TypeAlias

from dumpline.kernel import change_reference
from dumpline.kernel.change_record import Change, Tolerance
from dumpline.kernel.dtypes import Buffer

SumPairs: TypeAlias = Callable[
    [str, Buffer, str, Buffer, bytes], tuple[tuple[int, int, int, int, int, int], tuple[float, ...], bool, bytes]
]

# Between these, a sum of squares has lost nothing that matters to underflow, and no other sum has overflowed.
_LEAST, _MOST = 1e-280, 1e300


def compare(
    sum_pairs: SumPairs,
    dtype: str,
    current: Buffer,
    previous_dtype: str,
    previous: Buffer,
    tolerances: Sequence[Tolerance],
) -> Change:
    bounds = struct.pack(f"{2 * len(tolerances)}d", *chain(*tolerances))
    counts, sums, nonzero, packed = sum_pairs(dtype, current, previous_dtype, previous, bounds)
    distance, previous_size, squares, previous_squares, products, farthest, relative = sums
    pairs, outside = counts[1], struct.unpack(f"{len(tolerances)}q", packed)
    if not pairs:
        return Change(*counts, None, None, None, None, None, None, None, outside)
    if (nonzero and not _LEAST < squares < _MOST) or (previous_size and not _LEAST < previous_squares < _MOST):
        # Only the far ends of float64 come here, and the reference scales them.
        return change_reference.compare(dtype, current, previous_dtype, previous, tolerances)
    return Change(
        *counts,
        abs_mean_diff=distance / pairs,
        previous_abs_mean=previous_size / pairs,
        max_abs_diff=farthest,
        max_rel_diff=relative if previous_size else None,
        rms=math.sqrt(squares / pairs),
        previous_rms=math.sqrt(previous_squares / pairs),
        cosine=products / math.sqrt(squares) / math.sqrt(previous_squares) if nonzero and previous_size else None,
        outside_counts=outside,
    )
