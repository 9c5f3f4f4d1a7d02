"""Which rows two measurements of one rank's step have in common."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dumpline.results.segments import COUNTS, FLAGS, VALUES

_TENSOR = ("node", "side", "slot", "occurrence")
_FILE = ("path", "side", "slot")
_VALUES = ("dtype", *COUNTS, *VALUES, *FLAGS, "fingerprint")


class Matching(NamedTuple):
    gone: bool
    """Whether the old table has a tensor that the new one lacks."""
    changed: bool
    """Whether a tensor that both have has other values."""
    added: NDArray[np.bool_]
    """For each new row, whether the old table lacks its tensor."""


def match_rows(old: pa.Table, new: pa.Table) -> Matching:
    """A tensor is known by its name or by its file: a graph that has come or gone changes only the name."""
    lost, added = np.ones(old.num_rows, bool), np.ones(new.num_rows, bool)

    def pair(columns: tuple[str, ...]) -> int:
        """Pairs off the rows that are left and agree in those columns, and counts the pairs."""
        waiting, pairs = defaultdict[tuple[object, ...], list[int]](list), 0
        for row, key in reversed(_keys(old, lost, columns)):
            waiting[key].append(row)
        for row, key in _keys(new, added, columns):
            if rows := waiting.get(key):
                lost[rows.pop()] = added[row] = False
                pairs += 1
        return pairs

    pair(_TENSOR + _VALUES)
    pair(_FILE + _VALUES)
    changed = pair(_TENSOR) > 0
    return Matching(bool(lost.any()), changed, added)


def _keys(table: pa.Table, left: NDArray[np.bool_], columns: tuple[str, ...]) -> list[tuple[int, tuple[object, ...]]]:
    rows = table.select(columns).filter(left)
    keys = zip(*(column.to_pylist() for column in rows.columns), strict=True)
    return list(zip(np.flatnonzero(left).tolist(), keys, strict=True))
