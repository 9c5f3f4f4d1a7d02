"""A run's statistics rows, filtered and sorted."""

import difflib
import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dumpline.errors import BadArgument
from dumpline.query.lanes import Lanes, Stored
from dumpline.query.marks import marked, marked_by_key
from dumpline.query.objects import read_rows
from dumpline.query.parallel import THREADS, in_parallel
from dumpline.query.patterns import matching
from dumpline.query.rows import COLUMNS, PLACE_ORDER, joined, public
from dumpline.results import tiles
from dumpline.results.records import RankStep
from dumpline.results.segments import FLAGS
from dumpline.results.snapshot import Snapshot

_NON_FINITE = "non_finite_count"
"""No column, but the sum of three."""
_SORTABLE = [*(name for name in COLUMNS if name not in ("shape", "histogram")), _NON_FINITE]
_FEW_NAMES = 1 / 8
"""A match of up to this share of the names is read from tiles, and a broader one from segments."""
MAX_SORTED = 2_000_000
"""To reorder a column of text, Arrow joins it into one array, which holds 2 GiB at most."""
Ordering = tuple[str, str]


@dataclass(frozen=True, slots=True)
class Filter:
    step: int | None = None
    rank: int | None = None
    match: str | None = None
    non_finite: bool = False

    def apply(self, rows: pa.Table) -> pa.Table:
        rows = rows.filter(tiles.non_finite(rows)) if self.non_finite else rows
        return rows.filter(matching(rows["node"], self.match)) if self.match else rows


def select_tensors(
    snapshot: Snapshot, wanted: Filter, sort: str | None, limit: int | None, offset: int = 0
) -> pa.Table:
    """By step, rank and execution order, unless sorted. With a limit, few more rows than it asks for are held."""
    if offset < 0 or (limit is not None and limit < 0):
        raise BadArgument("The offset and the limit cannot be negative.")
    ordering, end = _ordering(sort) if sort else None, None if limit is None else offset + limit
    lanes = Lanes(snapshot, "rows", wanted.rank)
    tiled = wanted.step is None and bool(lanes.stored)
    if tiled and wanted.match and (keys := _few_keys(lanes, wanted.match)) is not None:
        rows = _first(map(wanted.apply, lanes.rows(keys)), ordering, end)
        return marked_by_key(snapshot, public(rows.slice(offset)), keys, wanted.rank)
    if tiled and end and ordering and ordering[0] in tiles.BOUNDED:
        rows = _top(snapshot, lanes, wanted, ordering, end).slice(offset)
    elif end and ordering == (_NON_FINITE, "descending"):
        rows = _first(_non_finite_and_earliest(snapshot, wanted, end), ordering, end).slice(offset)
    elif ordering:
        rows = _first(_read(snapshot, wanted, _entries(snapshot, wanted)), ordering, end).slice(offset)
    elif end is None:
        rows = joined(_read(snapshot, wanted, _entries(snapshot, wanted))).slice(offset)
    else:
        rows = _page(snapshot, wanted, offset, end - offset)
    return marked(snapshot, public(rows))


def _entries(snapshot: Snapshot, wanted: Filter) -> Iterator[RankStep]:
    """Those that may have wanted rows."""
    if wanted.step is None:
        entries: Iterable[RankStep] = snapshot.rank_steps(wanted.rank, non_finite=wanted.non_finite)
    else:
        entries = (each for each in snapshot.ranks_at(wanted.step) if wanted.rank in (None, each.rank))
    return (each for each in entries if (each.non_finite if wanted.non_finite else each.rows))


def _read(snapshot: Snapshot, wanted: Filter, entries: Iterable[RankStep]) -> Iterator[pa.Table]:
    return in_parallel(lambda entry: wanted.apply(read_rows(snapshot.blobs, snapshot.keys, entry)), entries)


def _page(snapshot: Snapshot, wanted: Filter, offset: int, limit: int) -> pa.Table:
    """With no match, the index says how many rows each segment gives, so only those on the page are read."""
    tables = []
    for entry in _entries(snapshot, wanted):
        if not wanted.match and offset >= (size := entry.non_finite if wanted.non_finite else entry.rows):
            offset -= size
            continue
        table = wanted.apply(read_rows(snapshot.blobs, snapshot.keys, entry))
        tables.append(table.slice(min(offset, table.num_rows), limit))
        offset, limit = max(0, offset - table.num_rows), limit - tables[-1].num_rows
        if not limit:
            break
    return joined(tables)


def _non_finite_and_earliest(snapshot: Snapshot, wanted: Filter, count: int) -> Iterator[pa.Table]:
    """The index says which segments hold NaN or Inf. All other rows tie, so only the earliest can be needed."""
    narrowed = replace(wanted, non_finite=True)
    yield from _read(snapshot, narrowed, _entries(snapshot, narrowed))
    earliest = _page(snapshot, wanted, 0, count)
    yield earliest.filter(pc.invert(tiles.non_finite(earliest)))


def _non_finite_counts(rows: pa.Table) -> pa.ChunkedArray:
    """Where a dump only says that there is a NaN or an Inf, that counts as one."""
    counts = (pc.coalesce(rows[f"{flag.removeprefix('has_')}_count"], rows[flag].cast(pa.int64()), 0) for flag in FLAGS)
    return functools.reduce(pc.add, counts)


def _few_keys(lanes: Lanes, match: str) -> pa.Array | None:
    names = lanes.names()
    keys = names.filter(matching(names["node"], match))["key"].unique()
    return keys if len(keys) <= _FEW_NAMES * names.num_rows else None


def _top(snapshot: Snapshot, lanes: Lanes, wanted: Filter, ordering: Ordering, count: int) -> pa.Table:
    """Reads cells in order of their best value, until no other can have a row among the first."""
    name, way = ordering
    loose = [cell.entries[0] for cell in lanes.loose]
    best = _first(_read(snapshot, wanted, loose), ordering, count)
    bound = f"{name}_{'max' if way == 'descending' else 'min'}"
    summaries = (
        each.select([bound, "step", "rank", "non_finite"]) for each in in_parallel(Stored.summary, lanes.stored)
    )
    cells = pa.concat_tables(summaries).rename_columns({bound: name})
    cells = cells if wanted.rank is None else cells.filter(pc.equal(cells["rank"], wanted.rank))
    cells = cells.filter(cells["non_finite"].cast(pa.bool_())) if wanted.non_finite else cells
    cells = cells.sort_by([ordering, *PLACE_ORDER[:2]])
    # With no filter on rows, each cell has a row with its bound.
    cells = cells if wanted.match or wanted.non_finite else cells.slice(0, count)

    def rank_of(row: dict[str, Any]) -> tuple[bool, float, int, int]:
        return row[name] is None, (row[name] or 0) * (-1 if way == "descending" else 1), row["step"], row["rank"]

    for start in range(0, cells.num_rows, THREADS):
        group = cells.slice(start, THREADS).to_pylist()
        if best.num_rows == count:
            worst = rank_of(best.select([name, "step", "rank"]).slice(count - 1).to_pylist()[0])
            if not (group := [each for each in group if rank_of(each) < worst]):
                break
        entries = [snapshot.entry(each["step"], each["rank"]) for each in group]
        best = _first(itertools.chain([best], _read(snapshot, wanted, entries)), ordering, count)
    return best


def _first(tables: Iterable[pa.Table], ordering: Ordering | None, count: int | None) -> pa.Table:
    """Rows that lack the sorted statistic come last."""

    def chosen(held: list[pa.Table]) -> pa.Table:
        table = joined(held)
        is_summed = ordering and ordering[0] == _NON_FINITE
        keys = table.append_column(_NON_FINITE, _non_finite_counts(table)) if is_summed else table
        return table.take(pc.sort_indices(keys, [*filter(None, [ordering]), *PLACE_ORDER])[:count])

    held, size = [], 0
    for table in tables:
        held.append(table if count is None or table.num_rows <= count else chosen([table]))
        size += held[-1].num_rows
        if count is not None and size > 2 * count + 10_000:
            held, size = [chosen(held)], count
        if min(size, count or size) > MAX_SORTED:
            raise BadArgument(f"That would sort more than the limit of {MAX_SORTED:,} rows. Give a limit, or use sql.")
    return chosen(held)


def _ordering(sort: str) -> Ordering:
    name, _, way = sort.strip().lower().partition(":")
    if name not in _SORTABLE or way not in ("", "asc", "desc"):
        near = [each for each in _SORTABLE if name in each] or difflib.get_close_matches(name, _SORTABLE) or _SORTABLE
        raise BadArgument(f"Cannot sort by {sort!r}. Give a column ({', '.join(near)}), then :asc or :desc if needed.")
    descending = way == "desc" or (not way and name in (*tiles.BOUNDED, _NON_FINITE))
    return name, "descending" if descending else "ascending"
