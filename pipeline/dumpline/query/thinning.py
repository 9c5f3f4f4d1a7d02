"""Fewer steps of a history, with its spikes and its non-finite values kept."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dumpline.errors import BadArgument
from dumpline.results.tiles import non_finite

MIN_POINTS = 6
_SERIES = ("rank", "key", "side", "slot", "occurrence")
_PER_STRETCH = 4


def thinned(table: pa.Table, points: int) -> pa.Table:
    """At most `points` rows of each tensor on each rank, from rows or a rollup in order of step.

    A longer series keeps its ends, and from each of several equal stretches the rows with the highest maximum, the
    lowest minimum, the largest norm, and the first non-finite value.
    """
    if points < MIN_POINTS:
        raise BadArgument(f"A history needs at least {MIN_POINTS} points.")
    if table.num_rows <= points:
        return table
    names = [name for name in _SERIES if name in table.column_names]
    codes = np.array([table[name].combine_chunks().dictionary_encode().indices.to_numpy() for name in names])
    order = np.lexsort(codes)
    starts = np.flatnonzero(np.diff(codes[:, order], prepend=-1).any(axis=0))
    sizes = np.diff(starts, append=len(order))
    place, size = np.arange(len(order)) - np.repeat(starts, sizes), np.repeat(sizes, sizes)
    count = (points - 2) // _PER_STRETCH
    stretch = np.repeat(np.arange(len(starts)), sizes) * count + place * count // size
    keep = (size <= points) | (place == 0) | (place == size - 1)
    for score in _scores(table):
        best = np.lexsort((-score[order], stretch))  # NaN sorts last
        keep[best[np.flatnonzero(np.diff(stretch[best], prepend=-1))]] = True
    return table.take(np.sort(order[keep]))


def _scores(table: pa.Table) -> list[NDArray[np.float64]]:
    if "ranks" in table.column_names:
        columns = [table["max_high"], table["min_low"], table["l2_high"], table["non_finite_ranks"].cast(pa.bool_())]
    else:
        columns = [table["max"], table["min"], table["l2"], non_finite(table)]
    high, low, norm, non_finite_count = (np.asarray(each.to_numpy(), np.float64) for each in columns)
    return [high, -low, norm, non_finite_count]
