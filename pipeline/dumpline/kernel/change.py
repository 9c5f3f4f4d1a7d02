"""The element-wise change between two tensors of one shape, in bounded memory."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dumpline.kernel import paths
from dumpline.kernel.arrays import chunks_of
from dumpline.kernel.change_record import Change, Tolerance
from dumpline.kernel.dtypes import Buffer, dtype_name, itemsize

# Elements compared at once. Spans start at fixed positions, so the result doesn't depend on the chunks given.
SPAN = 2**18


def change_of_arrays(current: NDArray[Any], previous: NDArray[Any], tolerances: Sequence[Tolerance] = ()) -> Change:
    """The change between two arrays of any layouts and types. Raises ValueError if their shapes differ."""
    current, previous = np.asarray(current), np.asarray(previous)
    if current.shape != previous.shape:
        raise ValueError(f"Can't compare a tensor of shape {current.shape} with one of shape {previous.shape}.")
    return change_of_chunks(
        dtype_name(current.dtype), chunks_of(current), dtype_name(previous.dtype), chunks_of(previous), tolerances
    )


def change_of_chunks(
    dtype: str,
    current: Iterable[Buffer],
    previous_dtype: str,
    previous: Iterable[Buffer],
    tolerances: Sequence[Tolerance] = (),
) -> Change:
    """The change between two tensors, each given as the chunks of its little-endian bytes in C order.

    Chunks may have any sizes, and a source may reuse its own buffer for its next chunk. Raises ValueError if the
    tensors differ in length or a tolerance is negative or not finite, and UnsupportedDtype.
    """
    if not all(0 <= bound < math.inf for tolerance in tolerances for bound in tolerance):
        raise ValueError(f"Tolerances must be finite and not negative, but they are {list(tolerances)}.")
    spans = zip_longest(
        _spans(current, SPAN * itemsize(dtype)), _spans(previous, SPAN * itemsize(previous_dtype)), fillvalue=b""
    )
    parts = (paths.ACTIVE.compare(dtype, now, previous_dtype, before, tolerances) for now, before in spans)
    return joined_change(parts, len(tolerances))


def joined_change(parts: Iterable[Change], tolerances: int) -> Change:
    """The change of a whole tensor from those of its parts, each measured with that many tolerances."""
    total = Change(0, 0, 0, 0, 0, 0, None, None, None, None, None, None, None, (0,) * tolerances)
    for part in parts:
        total = _merge(total, part) if total.elements else part
    if total.cosine is None:
        return total
    # Rounding must not carry the cosine past 1, nor leave that of equal tensors short of it.
    return total._replace(cosine=min(max(total.cosine, -1.0), 1.0) if total.max_abs_diff else 1.0)


def _spans(chunks: Iterable[Buffer], size: int) -> Iterator[Buffer]:
    """The same bytes in pieces of `size`, and then the rest. Only a piece that straddles chunks is copied."""
    carry = bytearray()
    for chunk in chunks:
        view = np.frombuffer(chunk, np.uint8).data
        if carry:
            room = size - len(carry)
            carry += view[:room]
            view = view[room:]
            if len(carry) < size:
                continue
            yield carry
        whole = len(view) - len(view) % size
        for start in range(0, whole, size):
            yield view[start : start + size]
        carry = bytearray(view[whole:])
    if carry:
        yield carry


def _merge(a: Change, b: Change) -> Change:
    """Joins means rather than sums, which could overflow."""
    pairs = a.finite_pairs + b.finite_pairs
    weight_a, weight_b = a.finite_pairs / (pairs or 1), b.finite_pairs / (pairs or 1)

    def mean(first: float | None, second: float | None) -> float | None:
        if first is None or second is None:
            return second if first is None else first
        return min(first * weight_a + second * weight_b, max(first, second))

    def largest(*values: float | None) -> float | None:
        return max((value for value in values if value is not None), default=None)

    def root(first: float | None, second: float | None) -> tuple[float, float, float]:
        """The joint root mean square, and each side's length as a share of the joint length."""
        top = max(first or 0.0, second or 0.0)
        if not top:
            return 0.0, 0.0, 0.0
        left, right = (first or 0.0) / top * math.sqrt(weight_a), (second or 0.0) / top * math.sqrt(weight_b)
        length = math.hypot(left, right)
        return max(top * min(length, 1.0), math.ulp(0)), left / length, right / length

    rms, now_a, now_b = root(a.rms, b.rms)
    previous_rms, before_a, before_b = root(a.previous_rms, b.previous_rms)
    cosine = (a.cosine or 0.0) * now_a * before_a + (b.cosine or 0.0) * now_b * before_b
    return Change(
        elements=a.elements + b.elements,
        finite_pairs=pairs,
        nan_count=a.nan_count + b.nan_count,
        inf_count=a.inf_count + b.inf_count,
        previous_non_finite_count=a.previous_non_finite_count + b.previous_non_finite_count,
        changed_count=a.changed_count + b.changed_count,
        abs_mean_diff=mean(a.abs_mean_diff, b.abs_mean_diff),
        previous_abs_mean=mean(a.previous_abs_mean, b.previous_abs_mean),
        max_abs_diff=largest(a.max_abs_diff, b.max_abs_diff),
        max_rel_diff=largest(a.max_rel_diff, b.max_rel_diff),
        rms=rms if pairs else None,
        previous_rms=previous_rms if pairs else None,
        cosine=cosine if rms and previous_rms else None,
        outside_counts=tuple(map(sum, zip(a.outside_counts, b.outside_counts, strict=True))),
    )
