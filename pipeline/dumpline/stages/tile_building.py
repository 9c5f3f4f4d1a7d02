"""Sorting loose cells and smaller tiles into one tile, a leaf at a time."""

import itertools
import os
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dumpline.model.codec import digest
from dumpline.query.lanes import Stored, read_cells
from dumpline.query.parallel import in_parallel
from dumpline.results import tiles
from dumpline.results.cells import Cell, loose_cells
from dumpline.results.snapshot import Snapshot
from dumpline.results.tiling import Built, Kind, Lane, Tile
from dumpline.stages import tiling

LEAF_ROWS = 8_192
"""A leaf ends with the key that takes it past this many. Small tiles, of which a merge holds many, have half."""
Ids = NDArray[np.int64]


def build_tile(snapshot: Snapshot, lane: Lane, plan: Tile) -> Built:
    loose = _Loose(snapshot, lane.kind, loose_cells(snapshot, [lane], plan))
    inputs = [Stored(snapshot, snapshot.keys.tile(lane.kind, lane.block, each), each) for each in lane.tiles]
    inputs = [each for each in inputs if each.tile.overlaps(plan)]
    summaries = [each.summary() for each in inputs if lane.kind == "rows"]
    loose_names = []
    for table in loose.batches():
        loose_names.append(tiles.names_of(table))
        summaries += [tiles.summary_of(table)] if lane.kind == "rows" else []
        del table  # or it would stay in memory beside its sorted copy
    input_names = list(in_parallel(Stored.names, inputs))
    keys = pa.concat_tables([*loose_names, *input_names])["key"].unique().sort()

    def sizes(names: list[pa.Table]) -> Ids:
        table = pa.concat_tables(names)
        return np.bincount(_ids(table, keys), table["rows"].to_numpy(), len(keys)).astype(np.int64)

    counts = sizes(loose_names + input_names)
    bounds = _cuts(counts, LEAF_ROWS // (2 if counts.sum() <= tiling.BUILD_ROWS else 1))
    loose.sort_by(keys, sizes(loose_names), bounds)
    sources: list[_Loose | _Sorted] = [loose]
    sources += [_Sorted(each, names, keys) for each, names in zip(inputs, input_names, strict=True)]
    attempt, names = os.urandom(6).hex(), [tiles.NAMES.empty_table()]
    folder = f"{snapshot.keys.builds(lane.kind, lane.block, plan)}{attempt}/"
    for low, high in itertools.pairwise(bounds):
        pieces = [piece for source in sources for piece in source.between(low, high)]
        if leaf := _in_order(pieces, lane.kind):
            data = tiles.encode_table(leaf, tiles.LEAF_GROUP_ROWS)
            snapshot.blobs.put(folder + tiles.leaf_name(len(names) - 1), data)
            names.append(tiles.names_of(leaf, len(names) - 1, digest(data)))
    index = pa.concat_tables(names).combine_chunks()
    snapshot.blobs.put(folder + tiles.NAMES_OBJECT, tiles.encode_table(index))
    if summaries:
        snapshot.blobs.put(folder + tiles.SUMMARY_OBJECT, tiles.encode_table(pa.concat_tables(summaries)))
    cells = len(loose.cells) + sum(each.tile.built.cells for each in inputs if each.tile.built)
    return Built(attempt, int(index["rows"].to_numpy().sum()), cells)


class _Loose:
    """Cells that are too many to hold are read again for each slab of keys."""

    def __init__(self, snapshot: Snapshot, kind: Kind, cells: list[Cell]) -> None:
        self._snapshot, self._kind, self.cells = snapshot, kind, cells
        self._all: pa.Table | None = None
        self._slabs: list[int] = []
        self._end = 0

    def batches(self) -> Iterator[pa.Table]:
        if self._all is not None:
            yield self._all
            return
        empty, whole = tiles.SCHEMAS[self._kind].empty_table(), True
        held, size = [empty], 0
        for table in read_cells(self._snapshot, self._kind, self.cells):
            if size and size + table.num_rows > tiling.BUILD_ROWS:
                yield pa.concat_tables(held)
                held, size, whole = [empty], 0, False
            held.append(table)
            size += table.num_rows
        self._all = pa.concat_tables(held) if whole else None
        yield pa.concat_tables(held)

    def sort_by(self, keys: pa.Array, sizes: Ids, bounds: list[int]) -> None:
        """`bounds` are the ids at which leaves begin, and the end. A slab is made of whole leaves."""
        per_leaf = np.diff(np.concatenate([[0], sizes.cumsum()])[bounds])
        self._keys, self._slabs = keys, [bounds[at] for at in _cuts(per_leaf, tiling.BUILD_ROWS)]

    def between(self, low: int, high: int) -> Iterator[tuple[pa.Table, Ids]]:
        if high > self._end:
            self._end = self._slabs[-1] if self._all is not None else next(end for end in self._slabs if end >= high)
            self._load(low)
        start, end = np.searchsorted(self._ids, [low, high])
        yield self._table.take(self._order[start:end]), self._ids[start:end]

    def _load(self, low: int) -> None:
        def wanted(table: pa.Table) -> pa.Table:
            ids = _ids(table, self._keys)
            return table.filter((low <= ids) & (ids < self._end))

        self._table = pa.concat_tables(map(wanted, self.batches())) if self._all is None else self._all
        self._all = None
        for at, column in enumerate(self._table.schema):  # one at a time, so that only one is held twice
            self._table = self._table.set_column(at, column, self._table.column(at).combine_chunks())
        ids = _ids(self._table, self._keys)
        self._order = np.argsort(ids, kind="stable")
        self._ids = ids[self._order]


class _Sorted:
    """A tile, read forwards. It holds one leaf."""

    def __init__(self, stored: Stored, names: pa.Table, keys: pa.Array) -> None:
        self._stored, self._keys, self._ids = stored, keys, _ids(names, keys)
        self._leaves = names["leaf"].to_numpy()
        self._digests = dict(zip(self._leaves.tolist(), names["digest"].to_pylist(), strict=True))
        self._held: tuple[int, pa.Table, Ids] | None = None

    def between(self, low: int, high: int) -> Iterator[tuple[pa.Table, Ids]]:
        for leaf in dict.fromkeys(self._leaves[slice(*np.searchsorted(self._ids, [low, high]))].tolist()):
            if self._held is None or self._held[0] != leaf:
                table = self._stored.leaf(leaf, self._digests[leaf])
                self._held = leaf, table, _ids(table, self._keys)
            _, table, ids = self._held
            start, end = np.searchsorted(ids, [low, high])
            yield table.slice(start, end - start), ids[start:end]


def _ids(table: pa.Table, keys: pa.Array) -> Ids:
    """Each row's place among the sorted keys."""
    return np.asarray(pc.index_in(table["key"], keys).to_numpy(), np.int64)


def _cuts(sizes: Ids, most: int) -> list[int]:
    """The places at which runs of about `most` in all begin, and the end."""
    before = (sizes.cumsum() - sizes) // most
    return [*np.flatnonzero(np.diff(before, prepend=-1)).tolist(), len(sizes)]


def _in_order(pieces: list[tuple[pa.Table, Ids]], kind: Kind) -> pa.Table:
    """By key, then each tensor's steps together, which compress best."""
    table, ids = pa.concat_tables(each for each, _ in pieces), np.concatenate([each for _, each in pieces])
    minor = ("step", "order") if kind == "rollup" else ("step", "rank", "order")
    return table.combine_chunks().take(np.lexsort([*(table[name].to_numpy() for name in minor), ids]))
