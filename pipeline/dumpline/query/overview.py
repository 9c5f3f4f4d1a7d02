"""A run by rank and step, without reading its tensors."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dumpline.errors import BadArgument
from dumpline.model.spans import NEVER
from dumpline.query.cache import Cache
from dumpline.query.lanes import Lanes, Stored
from dumpline.query.objects import read_hits
from dumpline.query.parallel import in_parallel
from dumpline.results import tiles
from dumpline.results.checks import ALL_RANKS
from dumpline.results.parquet import from_parquet
from dumpline.results.snapshot import Snapshot

SCHEMA = pa.schema([("step", pa.int64()), ("rank", pa.int32()), ("tensors", pa.int64()), ("non_finite", pa.int64())])
_HITS = pa.schema([("step", pa.int64()), ("rank", pa.int32()), ("hits", pa.int64())])
_BY_GRAVITY = ("faults", "non_finite", "hits")
_ENTRY_BYTES = 4_096

# A tile's whole summary is ten times as large, and those of a large run would not fit.
_KEPT: Cache[pa.Table] = Cache(192 << 20, lambda table: _ENTRY_BYTES + table.get_total_buffer_size())

Span = tuple[int, int]
Bounds = tuple[int | None, int | None]
_Ints = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class HeatMap:
    """A grid of bins. Each list from `rank` on has an item for each bin, row by row; a row is a span of ranks.

    A bin shows its worst cell: that with the most faults, then non-finite tensors, then hits, and then the earliest.
    """

    ranks: list[Span]
    """Each row's first and last."""
    steps: list[Span]
    rank: list[int]
    step: list[int]
    tensors: list[int]
    non_finite: list[int]
    hits: list[int]
    faults: list[int]
    """The verdict's faults that begin in the cell."""
    missing: list[int]
    """The bin's cells with no tensors, among the ranks and steps that have any."""


def overview_of(snapshot: Snapshot) -> pa.Table:
    """By step and rank: how many tensors there are, and how many of them hold NaN or Inf."""
    lanes = Lanes(snapshot, "rows")
    loose = [
        {"step": cell.step, "rank": cell.rank, "tensors": cell.rows, "non_finite": cell.entries[0].non_finite}
        for cell in lanes.loose
    ]
    table = pa.concat_tables([pa.Table.from_pylist(loose, SCHEMA), *in_parallel(_tiled, lanes.stored)])
    return table.sort_by([("step", "ascending"), ("rank", "ascending")])


def heat_map_of(snapshot: Snapshot, cells: int, ranks: Bounds = (None, None), steps: Bounds = (None, None)) -> HeatMap:
    """With at most `cells` bins. `ranks` and `steps` are the first and the last to show."""
    if cells < 1:
        raise BadArgument("A heat map needs at least one cell.")
    revision = snapshot.blobs, snapshot.keys, snapshot.manifest.revision, snapshot.attempt
    table = _KEPT.get(revision, lambda: _cells(snapshot))
    columns = {name: table[name].to_numpy() for name in table.column_names}
    inside = _within(columns["rank"], ranks) & _within(columns["step"], steps)
    if not inside.all():
        columns = {name: each[inside] for name, each in columns.items()}
    across, down = (np.sort(pa.array(columns[name]).unique().to_numpy()) for name in ("step", "rank"))
    height, width = _grid(len(down), len(across), cells)
    (rank_spans, rank_counts), (step_spans, step_counts) = _bins(down, height), _bins(across, width)
    row, column = (
        np.searchsorted(spans[:, 1], columns[name]) for name, spans in (("rank", rank_spans), ("step", step_spans))
    )
    bins, size = row * width + column, height * width

    worst = np.arange(len(bins))
    for name in _BY_GRAVITY:
        most = np.zeros(size, np.int64)
        np.maximum.at(most, bins[worst], columns[name][worst])
        worst = worst[columns[name][worst] == most[bins[worst]]]
    first = np.full(size, len(bins))
    np.minimum.at(first, bins[worst], worst)
    filled = first < len(bins)

    shown = {name: np.zeros(size, np.int64) for name in columns}
    shown |= {"rank": np.repeat(rank_spans[:, 0], width), "step": np.tile(step_spans[:, 0], height)}
    for name, each in shown.items():
        each[filled] = columns[name][first[filled]]
    shown["missing"] = np.outer(rank_counts, step_counts).ravel() - np.bincount(bins, minlength=size)
    spans = ([(low, high) for low, high in each.tolist()] for each in (rank_spans, step_spans))
    return HeatMap(next(spans), next(spans), **{name: each.tolist() for name, each in shown.items()})


def span_of(bounds: Bounds) -> Span:
    """An open end reaches as far as any step can."""
    first, last = bounds
    return first or 0, NEVER if last is None else last


def _within(numbers: _Ints, bounds: Bounds) -> NDArray[np.bool_]:
    first, last = span_of(bounds)
    return (numbers >= first) & (numbers <= last)


def _grid(ranks: int, steps: int, cells: int) -> tuple[int, int]:
    """Where both must be binned, it is about four times as wide as it is high."""
    if not ranks:
        return 0, 0
    height = min(ranks, max(1, cells // steps, int((cells / 4) ** 0.5)))
    return height, min(steps, cells // height)


def _bins(numbers: _Ints, count: int) -> tuple[_Ints, _Ints]:
    """Each bin's first and last number, and how many it has."""
    borders = np.arange(count + 1) * len(numbers) // max(count, 1)
    return np.column_stack([numbers[borders[:-1]], numbers[borders[1:] - 1]]).astype(np.int64), np.diff(borders)


def _tiled(stored: Stored) -> pa.Table:
    blobs, key = stored.snapshot.blobs, stored.folder + tiles.SUMMARY_OBJECT
    table = _KEPT.get((blobs, key), lambda: from_parquet(blobs.get(key), key, SCHEMA.names).select(SCHEMA.names))
    return tiles.current(table, stored.tile)


def _cells(snapshot: Snapshot) -> pa.Table:
    """The overview, with `hits` and `faults`."""
    table, manifest = overview_of(snapshot), snapshot.manifest
    pages = list(snapshot.pages.with_parts(0, NEVER)) if manifest.may_have_hits else []
    hits = [
        _KEPT.get((snapshot.blobs, page.key, manifest.catalog), partial(_hits, snapshot, number))
        for number, page in reversed(pages)  # a live run keeps replacing its last
    ]
    faults = Counter((each.step, each.rank) for each in manifest.findings if each.severity == "fault")
    for name, counted in (("hits", pa.concat_tables([_table({}), *hits])), ("faults", _table(faults))):
        table = table.append_column(name, [_spread(table, counted)])
    return table.combine_chunks()


def _spread(table: pa.Table, counted: pa.Table) -> _Ints:
    """The counts of some cells as a column for all."""
    column = np.zeros(table.num_rows, np.int64)
    if counted.num_rows:
        numbered = table.select(["step", "rank"]).append_column("row", [np.arange(table.num_rows)])
        found = numbered.join(counted, ["step", "rank"], join_type="inner", use_threads=False)
        column[found["row"].to_numpy()] = found["hits"].to_numpy()
    return column


def _hits(snapshot: Snapshot, number: int) -> pa.Table:
    members, hits = snapshot.catalog.members, Counter[tuple[int, int]]()
    for step, checks in snapshot.page(number).checks.items():
        for check in checks:
            counts = check.result.counts if check.result else {}
            names = [name for name in members.get(check.group, ()) if name in counts and counts[name].hits]
            if names and check.rank == ALL_RANKS:
                rows = (
                    read_hits(snapshot.blobs, snapshot.keys, check).select(["watchpoint", "rank", "code"]).to_pylist()
                )
                hits.update((step, row["rank"]) for row in rows if row["watchpoint"] in names and row["code"] is None)
            elif names:
                hits[step, check.rank] += sum(counts[name].hits for name in names)
    return _table(hits)


def _table(counts: dict[tuple[int, int], int]) -> pa.Table:
    return pa.table([[step for step, _ in counts], [rank for _, rank in counts], list(counts.values())], schema=_HITS)
