"""The few numbers of a part from which the trends tell which segments are worth reading."""

import math
import zlib

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dumpline.diagnosis.trends.tensors import Rows, Selection, Sizes, select
from dumpline.model.codec import digest
from dumpline.results.records import Vitals

MARK_BITS = 768
MAX_SILENT = 12
STRETCHES = 8
FAINT = 2.0**-18
"""A float16 tensor with no larger value keeps at most six bits of any."""
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_MAX_LAYOUTS = 32
_layouts: dict[str, tuple[Selection, str]] = {}


def vitals_of(table: pa.Table, layout: str, spoilt: bool) -> Vitals:
    """`table` has one chunk."""
    key = digest(layout, table["dtype"].chunk(0).buffers()[2].to_pybytes())
    if (known := _layouts.get(key)) is None:
        if len(_layouts) >= _MAX_LAYOUTS:
            _layouts.clear()
        selection, keys = select(table), table["key"]
        known = _layouts[key] = selection, digest(*(keys[row].as_py() for row in marked(selection).tolist()))[:8]
    (selection, roster), sizes = known, Sizes(table)
    weights, halves = marked(selection), sizes.largest[selection.halves]
    silent = (silent_id(table["key"][row].as_py()) for row, _ in sizes.silenced(selection)[: 8 * MAX_SILENT])
    return Vitals(
        [_level(sizes.largest[rows]) for rows in sizes.growable(selection)],
        [round(math.log2(sizes.norm[median])) for _, median in stretches(selection, sizes)],
        list(dict.fromkeys(silent))[:MAX_SILENT],
        len(weights),
        roster,
        _marks(table, sizes, weights),
        bool(len(halves)) and 2 * int(np.count_nonzero(halves >= FAINT)) < int(np.count_nonzero(halves > 0)),
        spoilt,
    )


def silent_id(key: str) -> int:
    return zlib.crc32(key.encode())


def marked(selection: Selection) -> Rows:
    """The weights that have marks: all of them, or evenly spaced ones."""
    return selection.weights[:: -(-len(selection.weights) // MARK_BITS) or 1]


def bits_for(weights: int) -> int:
    return min(8, MARK_BITS // weights)


def stretches(selection: Selection, sizes: Sizes) -> list[tuple[Rows, int]]:
    """The backward pass in even stretches: the rows of each, and the row of median norm.

    A median passes over side branches, and over the forward values that a backward pass copies.
    """
    rows = selection.backward[sizes.norm[selection.backward] > 0]
    number = min(STRETCHES, len(rows))
    if not number:
        return []
    which = np.arange(len(rows)) * number // len(rows)
    ranked = rows[np.lexsort((sizes.norm[rows], which))]
    ends = [-(-len(rows) * each // number) for each in range(number + 1)]
    return [(rows[ends[at] : ends[at + 1]], ranked[(ends[at] + ends[at + 1] - 1) // 2]) for at in range(number)]


def _level(largest: NDArray[np.float64]) -> float | None:
    peak = float(np.fmax.reduce(largest, initial=0.0))
    return round(math.log2(peak), 2) if peak > 0 else None


def _marks(table: pa.Table, sizes: Sizes, rows: Rows) -> str:
    if not len(rows):
        return ""
    prints = table["fingerprint"].to_numpy()[rows]
    if prints.dtype != np.uint64:  # some are null
        columns = np.stack([prints, sizes.low[rows], sizes.high[rows], sizes.l2[rows], table["mean"].to_numpy()[rows]])
        prints = np.zeros(len(rows), np.uint64)
        for bits in np.where(np.isnan(columns), 0.0, columns).view(np.uint64):
            prints = (prints ^ bits ^ bits >> np.uint64(32)) * _MIXER
    top = (prints * _MIXER >> np.uint64(56)).astype(np.uint8)
    planes = np.unpackbits(top[None], axis=0)[: bits_for(len(rows))]
    return np.packbits(planes, bitorder="little")[::-1].tobytes().hex()
