"""How one tensor's values differ from another's."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dumpline.kernel.change import change_of_arrays, joined_change
from dumpline.kernel.change_record import Change, Tolerance
from dumpline.kernel.change_reference import widened
from dumpline.query.raw_values import Block
from dumpline.query.selection import Selection
from dumpline.query.subtraction import are_integers, subtract

MAX_ELEMENTS = 100_000
"""The most that an answer lists."""


class Pair(NamedTuple):
    position: tuple[int, ...]
    value: complex
    other: complex

    @property
    def difference(self) -> complex:
        return self.value - self.other


@dataclass(frozen=True, slots=True)
class Difference:
    """A tensor less another, exactly if both hold integers, else in float64 or complex128.

    `outside_count` to `cosine` cover the pairs in which both elements are finite.
    """

    count: int
    changed_count: int
    non_finite_count: int
    outside_count: int
    abs_mean_diff: float | None
    max_abs_diff: float | None
    max_rel_diff: float | None
    cosine: float | None
    largest: tuple[Pair, ...]
    values: NDArray[Any] | None = field(compare=False, repr=False)


def difference_of(
    selection: Selection, ours: Iterable[Block], theirs: Iterable[Block], tolerance: Tolerance, limit: int
) -> Difference:
    kept: list[NDArray[Any]] = []
    largest: list[tuple[float, Pair]] = []

    def changes() -> Iterator[Change]:
        for (block, current), (_, other) in zip(ours, theirs, strict=True):
            change = change_of_arrays(current, other, [tolerance])
            if are_integers(current, other):
                change = _unrounded(change, current, other, tolerance)
            if selection.count <= MAX_ELEMENTS:
                kept.append(subtract(current, other))
            farthest = math.inf if change.finite_pairs < change.elements else change.max_abs_diff or 0.0
            if limit and change.changed_count and (len(largest) < limit or farthest > largest[-1][0]):
                largest[:] = sorted(largest + _largest(block, current, other, limit), key=lambda each: -each[0])[:limit]
            yield change

    total = joined_change(changes(), 1)
    return Difference(
        count=total.elements,
        changed_count=total.changed_count,
        non_finite_count=total.elements - total.finite_pairs,
        outside_count=total.outside_counts[0],
        abs_mean_diff=total.abs_mean_diff,
        max_abs_diff=total.max_abs_diff,
        max_rel_diff=total.max_rel_diff,
        cosine=total.cosine,
        largest=tuple(pair for _, pair in largest),
        values=np.concatenate(kept or [np.empty(0)]).reshape(selection.shape)
        if total.elements <= MAX_ELEMENTS
        else None,
    )


def _unrounded(change: Change, current: NDArray[Any], other: NDArray[Any], tolerance: Tolerance) -> Change:
    """The kernel subtracts in float64, which cannot tell neighbouring integers apart beyond 2^53."""
    exact = np.abs(subtract(current, other))
    distances, sizes = exact.astype(np.float64), np.abs(widened(other))
    with np.errstate(over="ignore"):
        outside = distances > tolerance.atol + tolerance.rtol * sizes
    return change._replace(
        changed_count=int(np.count_nonzero(distances)),
        abs_mean_diff=float(distances.mean()),
        max_abs_diff=int(exact.max()),
        max_rel_diff=float((distances[sizes > 0] / sizes[sizes > 0]).max()) if sizes.any() else None,
        outside_counts=(int(np.count_nonzero(outside)),),
    )


def _largest(block: Selection, current: NDArray[Any], other: NDArray[Any], limit: int) -> list[tuple[float, Pair]]:
    """The changed pairs that lie farthest apart, the earlier among equals."""
    changed, distances = _changed(current, other)
    floor = np.partition(distances, -limit)[-limit] if changed.size > limit else 0
    chosen = np.concatenate([np.flatnonzero(distances > floor), np.flatnonzero(distances == floor)])[:limit]
    return [
        (distance, Pair(block.position(int(flat)), current[flat].item(), other[flat].item()))
        for distance, flat in zip(distances[chosen].tolist(), changed[chosen], strict=True)
    ]


def _changed(current: NDArray[Any], other: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[Any]]:
    """Which pairs differ, and by how much. A non-finite one is infinitely far."""
    if are_integers(current, other):
        distances = np.abs(subtract(current, other))
        changed = np.flatnonzero(distances)
        return changed, distances[changed]
    x, p = widened(current), widened(other)
    with np.errstate(all="ignore"):
        changed = np.flatnonzero((x != p) & ~(np.isnan(x) & np.isnan(p)))
        return changed, np.nan_to_num(np.abs(x[changed] - p[changed]), nan=math.inf, posinf=math.inf)
