"""The tables that `sql` and `export` offer, as pieces that can be read one at a time. `docs/sql.md` describes them."""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import cache, lru_cache, partial
from typing import NamedTuple

import pyarrow as pa

from dumpline.graph.stacks import user_frame
from dumpline.model.spans import to_numbers
from dumpline.query.curves import STEPS, page_reader
from dumpline.query.hits import Wanted, rows_of
from dumpline.query.lanes import Lanes, Stored
from dumpline.query.narrowing import Request
from dumpline.query.objects import read_rows
from dumpline.query.rows import COLUMNS, joined, public, sources_of
from dumpline.results.cells import Cell, cells_at
from dumpline.results.checks import ALL_RANKS
from dumpline.results.graphs import decode_graph
from dumpline.results.hits import HITS
from dumpline.results.parquet import from_parquet
from dumpline.results.records import GraphFile, Page, RankStep
from dumpline.results.snapshot import Snapshot
from dumpline.results.tiling import block_of

_TEXT = pa.string()
_FINDINGS = pa.schema(
    [
        ("position", pa.int32()),
        *((name, _TEXT) for name in ("kind", "severity")),
        *map(HITS.field, ("rank", "step", "node")),
        *((name, _TEXT) for name in ("source", "summary", "evidence")),
    ]
)
_NODES = pa.schema(
    [
        HITS.field("rank"),
        *((name, _TEXT) for name in ("graph", "node", "kind", "op_type", "scope", "source")),
        ("inputs", pa.list_(_TEXT)),
        ("outputs", pa.list_(pa.struct([("dtype", _TEXT), ("shape", pa.list_(pa.int64()))]))),
        ("attributes", _TEXT),
    ]
)
_HITS = HITS.remove(HITS.get_field_index("key"))
SCHEMAS: dict[str, pa.Schema] = {
    name: schema.insert(0, pa.field("run", _TEXT))
    for name, schema in {
        "tensors": public(joined([])).schema,
        "steps": STEPS,
        "hits": _HITS,
        "findings": _FINDINGS,
        "nodes": _NODES,
    }.items()
}
RUNS = pa.schema(
    [
        *((name, _TEXT) for name in ("run", "status")),
        *((name, pa.int32()) for name in ("faults", "warnings")),
        ("finished", pa.bool_()),
        ("ranks", pa.list_(pa.int32())),
        *((name, pa.int64()) for name in ("step_count", "first_step", "last_step", "tensors")),
        *((name, _TEXT) for name in ("source", "updated", "error", "last_seen")),
        ("tags", pa.map_(_TEXT, _TEXT)),
    ]
)
"""The list of runs, which only `sql` offers."""


class Piece(NamedTuple):
    read: Callable[[], pa.Table]
    place: tuple[int | str, ...] = ()
    """Rises from each piece to the next, and means the same in every revision. A tile's leaf has none."""


def pieces_of(snapshot: Snapshot, table: str, request: Request, *, tiled: bool = False) -> Iterator[Piece]:
    """Each row that is asked for lies in exactly one. Unless `tiled`, they come in order."""
    if table == "tensors":
        return _tensors(snapshot, request, tiled)
    return {"steps": _steps, "hits": _hits, "findings": _findings, "nodes": _nodes}[table](snapshot, request)


class _Places:
    """The steps and ranks that may have wanted rows."""

    def __init__(self, snapshot: Snapshot, request: Request) -> None:
        self._snapshot = snapshot
        measured = [each.tally.measured for each in snapshot.manifest.pages]
        ranks, steps = ({number for each in measured for number in to_numbers(each[at])} for at in (0, 1))
        self.ranks, self.steps = request.possible("rank", ranks), request.possible("step", steps)
        self.share = len(self.ranks) * len(self.steps) / max(1, len(ranks) * len(steps))

    def pages(self) -> Iterator[tuple[Page, int]]:
        page = lru_cache(maxsize=1)(self._snapshot.page)
        for step in sorted(self.steps) if self.ranks else ():
            yield page(self._snapshot.pages.number_of(step)), step


def _tensors(snapshot: Snapshot, request: Request, tiled: bool) -> Iterator[Piece]:
    places, lanes = _Places(snapshot, request), Lanes(snapshot, "rows")
    columns = [name for name in COLUMNS if name in request.needed or name in ("rank", "step")]
    stored = sources_of(columns)

    def segments(entry: RankStep) -> pa.Table:
        table = read_rows(snapshot.blobs, snapshot.keys, entry, [name for name in stored if name != "order"])
        return public(table, columns)

    def leaf(tile: Stored, number: int, digest: str) -> pa.Table:
        return public(tile.leaf(number, digest, partial(from_parquet, columns=stored)), columns)

    possible = cache(partial(request.possible, "node"))

    def names(tile: Stored) -> tuple[pa.Table, float]:
        """Those that may be wanted, and their share of all."""
        every = tile.names()
        if not request.narrows("node"):
            return every, 1.0
        nodes = every["node"].to_pylist()
        kept = possible(frozenset(nodes))
        return every.filter(pa.array([each in kept for each in nodes], pa.bool_())), len(kept) / max(1, len(set(nodes)))

    blocks = set(map(block_of, places.ranks))
    built = [
        Stored(snapshot, snapshot.keys.tile(lane.kind, lane.block, tile), tile)
        for lane in snapshot.manifest.lanes
        if tiled and lane.kind == "rows" and lane.block in blocks
        for tile in lane.tiles
        if any(map(tile.covers, places.steps))
    ]
    # A segment has one step of every node, and a leaf many steps of a few.
    if built and (names(built[0])[1] if request.narrows("node") else 1) <= places.share:
        cells = [each for each in lanes.loose if each.step in places.steps]
        for tile in built:
            found = names(tile)[0]
            for each in dict.fromkeys(zip(found["leaf"].to_pylist(), found["digest"].to_pylist(), strict=True)):
                yield Piece(partial(leaf, tile, *each))
        wanted = iter(cells)
    else:
        wanted = (cell for page, step in places.pages() for cell in cells_at(page, step, "rows"))
    for cell in wanted:
        if cell.rank in places.ranks:
            yield Piece(partial(segments, cell.entries[0]), (cell.step, cell.rank))


def _steps(snapshot: Snapshot, request: Request) -> Iterator[Piece]:
    refs = dict(snapshot.pages.where())
    if request.narrows("step"):
        steps = {number: to_numbers(ref.tally.reached[1]) for number, ref in refs.items()}
        wanted = request.possible("step", (step for own in steps.values() for step in own))
        refs = {number: ref for number, ref in refs.items() if not wanted.isdisjoint(steps[number])}
    if refs:
        # A live run keeps replacing its last page's sheet, so that is read while this revision is fresh.
        read = page_reader(snapshot)
        *earlier, last = refs
        newest = read(last)
        yield from (Piece(partial(read, number), (refs[number].first,)) for number in earlier)
        yield Piece(lambda: newest, (refs[last].first,))


def _hits(snapshot: Snapshot, request: Request) -> Iterator[Piece]:
    if not snapshot.manifest.may_have_hits:
        return
    places, members = _Places(snapshot, request), snapshot.catalog.members

    def read(cell: Cell) -> pa.Table:
        found = (rows_of(snapshot, each, members[each.group], Wanted()) for each in cell.checks)
        table = pa.concat_tables([HITS.empty_table(), *filter(None, found)])
        return table.sort_by([(name, "ascending") for name in ("rank", "order", "watchpoint")])

    for page, step in places.pages():
        for cell in cells_at(page, step, "hits"):
            if cell.rank == ALL_RANKS or cell.rank in places.ranks:
                yield Piece(partial(read, cell), (step, cell.rank))


def _findings(snapshot: Snapshot, request: Request) -> Iterator[Piece]:
    rows = [
        asdict(each) | {"position": at, "evidence": json.dumps(each.evidence)}
        for at, each in enumerate(snapshot.manifest.findings)
    ]
    yield Piece(partial(pa.Table.from_pylist, rows, _FINDINGS), (0,))


def _nodes(snapshot: Snapshot, request: Request) -> Iterator[Piece]:
    catalog = snapshot.catalog
    parsed = lru_cache(maxsize=16)(partial(_graph, snapshot))  # ranks mostly share their graphs

    def read(rank: int, file: GraphFile) -> pa.Table:
        table = parsed(file.hash)
        table = table.append_column("rank", pa.repeat(pa.scalar(rank, pa.int32()), table.num_rows))
        return table.append_column("graph", pa.repeat(file.name, table.num_rows))

    for rank in sorted(request.possible("rank", snapshot.ranks)):
        stages = set(snapshot.ranks[rank].saved_files)
        for file in sorted(snapshot.ranks[rank].graphs, key=lambda each: each.name):
            if file.path not in stages and file.hash in catalog.graphs and catalog.graphs[file.hash].nodes:
                yield Piece(partial(read, rank, file), (rank, file.name))


def _graph(snapshot: Snapshot, content_hash: str) -> pa.Table:
    key = snapshot.keys.graph(content_hash)
    graph = decode_graph(snapshot.blobs.get(key), key)
    sources = {stack: (frame := user_frame(stack)) and str(frame) for stack in set(graph.stacks)}
    columns = {
        "node": graph.names,
        "kind": graph.kinds,
        "op_type": graph.op_types,
        "scope": graph.scope_names,
        "source": [sources[each] for each in graph.stacks],
        "inputs": [[graph.names[at] if at >= 0 else None for at in each] for each in graph.inputs],
        "outputs": graph.outputs,
        "attributes": graph.attributes,
    }
    return pa.table(columns, pa.schema(map(_NODES.field, columns)))
