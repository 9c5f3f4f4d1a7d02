"""Reading lanes by name: from their tiles, and from the objects of the cells that no tile serves."""

from collections.abc import Callable, Collection, Iterator
from functools import cached_property, partial, reduce
from operator import and_
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dumpline.errors import BadArgument
from dumpline.query import rollup
from dumpline.query.cache import TILES
from dumpline.query.objects import read_hits, read_rows, read_together
from dumpline.query.parallel import in_parallel
from dumpline.results import tiles
from dumpline.results.cells import Cell, loose_cells
from dumpline.results.checks import ALL_RANKS
from dumpline.results.parquet import from_parquet, rows_from_parquet
from dumpline.results.snapshot import Snapshot
from dumpline.results.tiling import BLOCK_RANKS, Kind, Tile, block_of

MAX_ROWS = 2_000_000


class Stored(NamedTuple):
    """A tile that has been built."""

    snapshot: Snapshot
    folder: str
    tile: Tile

    def names(self) -> pa.Table:
        return self._read(tiles.NAMES_OBJECT)

    def summary(self) -> pa.Table:
        return tiles.current(self._read(tiles.SUMMARY_OBJECT), self.tile)

    def leaf(self, number: int, digest: str, decode: Callable[[bytes, str], pa.Table] = from_parquet) -> pa.Table:
        key = self.folder + tiles.leaf_name(number)
        return tiles.current(decode(tiles.checked_leaf(self.snapshot.blobs.get(key), key, digest), key), self.tile)

    def _read(self, name: str) -> pa.Table:
        blobs, key = self.snapshot.blobs, self.folder + name
        return TILES.get((blobs, key), lambda: from_parquet(blobs.get(key), key))


class Lanes:
    """One kind of result, of one rank or of all."""

    def __init__(self, snapshot: Snapshot, kind: Kind, rank: int | None = None) -> None:
        self._snapshot, self._kind, self._rank = snapshot, kind, rank
        blocks = (None,) if rank is None else (block_of(rank), block_of(ALL_RANKS))
        self._lanes = [each for each in snapshot.manifest.lanes if each.kind == kind]
        self._lanes = [each for each in self._lanes if rank is None or each.block in blocks]
        self.stored = [
            Stored(snapshot, snapshot.keys.tile(lane.kind, lane.block, tile), tile)
            for lane in self._lanes
            for tile in lane.tiles
        ]

    def __bool__(self) -> bool:
        return bool(self._lanes)

    @cached_property
    def loose(self) -> list[Cell]:
        cells = loose_cells(self._snapshot, self._lanes)
        return [each for each in cells if self._rank is None or each.rank in (self._rank, ALL_RANKS)]

    def names(self, wanted: Collection[str] = ()) -> pa.Table:
        """Each `node` with its `key`, in order of the first step that has the two.

        If every `wanted` name is a node's whole name, no other can be meant, so the rest are left out.
        """
        layouts = {tuple(each.layout for each in cell.entries[0].summaries): cell for cell in reversed(self.loose)}
        read = partial(read_rows, self._snapshot.blobs, self._snapshot.keys, columns=["key", "node", "step"])
        found = [*self._names, *in_parallel(read, (cell.entries[0] for cell in layouts.values()))]
        table = pa.concat_tables(each.select(["node", "key", "step"]) for each in [tiles.NAMES.empty_table(), *found])
        if wanted:
            typed = pa.array([each.encode(errors="replace") for each in wanted], pa.string())
            exact = table.filter(pc.is_in(table["node"], typed))
            table = exact if len(exact["node"].unique()) == len(set(wanted)) else table
        table = table.group_by(["node", "key"], use_threads=False).aggregate([("step", "min")])
        return table.sort_by("step_min").select(["node", "key"])

    def rows(self, keys: pa.Array, steps: pa.Array | None = None) -> Iterator[pa.Table]:
        """Those with one of the keys and, if given, one of the steps. In no order."""
        yield from self.tiled(keys, steps)
        numbers = None if steps is None else set(steps.to_pylist())
        if loose := [each for each in self.loose if numbers is None or each.step in numbers]:
            wanted = reduce(and_, (pc.field(name).isin(each) for name, each in self._allowed(keys, steps).items()))
            yield from (table.filter(wanted) for table in read_cells(self._snapshot, self._kind, loose))

    def tiled(self, keys: pa.Array, steps: pa.Array | None = None) -> Iterator[pa.Table]:
        """Those of `rows` that tiles serve."""
        leaves: list[tuple[Stored, int, str]] = []
        for stored, names in zip(self.stored, self._names, strict=True):
            if steps is None or any(map(stored.tile.covers, steps.to_pylist())):
                names = names.filter(pc.is_in(names["key"], keys))
                places = zip(names["leaf"].to_pylist(), names["digest"].to_pylist(), strict=True)
                leaves += [(stored, *each) for each in dict.fromkeys(places)]
        decode = partial(rows_from_parquet, allowed=self._allowed(keys, steps))
        return in_parallel(lambda each: each[0].leaf(*each[1:], decode), leaves)

    def _allowed(self, keys: pa.Array, steps: pa.Array | None) -> dict[str, pa.Array]:
        ranks = None if self._rank is None else pa.array([self._rank])
        return {name: each for name, each in (("key", keys), ("rank", ranks), ("step", steps)) if each is not None}

    @cached_property
    def _names(self) -> list[pa.Table]:
        found = in_parallel(Stored.names, self.stored)
        if self._rank is None:
            return list(found)
        return [each.filter((each["ranks"].to_numpy() >> self._rank % BLOCK_RANKS & 1).astype(bool)) for each in found]


def read_cells(snapshot: Snapshot, kind: Kind, cells: list[Cell]) -> Iterator[pa.Table]:
    """Their rows, as a tile holds them, in tables of one cell or a few."""
    blobs, keys = snapshot.blobs, snapshot.keys

    def rolled_up(cell: Cell) -> pa.Table:
        return rollup.rollup_of(table for _, table in read_together(blobs, keys, cell.entries, rollup.COLUMNS))

    if kind == "rows":
        return (table for _, table in read_together(blobs, keys, (cell.entries[0] for cell in cells)))
    return map(rolled_up, cells) if kind == "rollup" else in_parallel(partial(_marks, snapshot), cells)


def _marks(snapshot: Snapshot, cell: Cell) -> pa.Table:
    marks = []
    for check in cell.checks:
        table = read_hits(snapshot.blobs, snapshot.keys, check)
        table = table.filter(table["code"].is_null())
        marks.append(table.append_column("group", pa.repeat(check.group, table.num_rows)).select(tiles.MARKS.names))
    return pa.concat_tables(marks)


def gathered(kind: Kind, tables: Iterator[pa.Table]) -> pa.Table:
    held, size = [tiles.SCHEMAS[kind].empty_table()], 0
    for table in tables:
        held.append(table)
        if (size := size + table.num_rows) > MAX_ROWS:
            raise BadArgument(
                f"That is more than the limit of {MAX_ROWS:,} rows. Ask for fewer nodes, one rank or the rollup, "
                "or use export or sql."
            )
    return pa.concat_tables(held)
