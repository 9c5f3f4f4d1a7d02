"""A run's statistics rows, filtered and sorted."""

import difflib

import pyarrow as pa
import pyarrow.compute as pc

from dumpline.errors import BadArgument
from dumpline.query.hits import marked
from dumpline.query.objects import read_rows
from dumpline.query.patterns import matching
from dumpline.query.rows import COLUMNS, joined, public
from dumpline.results.segments import COUNTS, FLAGS, VALUES
from dumpline.results.snapshot import Snapshot

_SORTABLE = [name for name in COLUMNS if name not in ("shape", "histogram")]


def select_tensors(
    snapshot: Snapshot, step: int | None, rank: int | None, match: str | None, sort: str | None, limit: int | None
) -> pa.Table:
    """By step, rank and execution order, unless sorted. With a limit, only that many rows are held."""
    if limit is not None and limit < 0:
        raise BadArgument("The limit cannot be negative.")
    ordering = _ordering(sort) if sort else None
    entries = snapshot.rank_steps(rank) if step is None else snapshot.ranks_at(step)
    tables, held = [], 0
    for entry in entries:
        if rank not in (None, entry.rank):
            continue
        table = read_rows(snapshot.blobs, snapshot.keys, entry)
        if match:
            table = table.filter(matching(table["node"], match))
        tables.append(table)
        held += table.num_rows
        if limit is not None and held >= limit and not ordering:
            break
        if limit is not None and held > 2 * limit + 10_000:
            tables, held = [_first(joined(tables), ordering, limit)], limit
    return marked(snapshot, public(_first(joined(tables), ordering, limit)))


def _first(table: pa.Table, ordering: tuple[str, str] | None, limit: int | None) -> pa.Table:
    """Rows that lack the sorted statistic come last."""
    count = table.num_rows if limit is None else min(limit, table.num_rows)
    return table.take(pc.sort_indices(table, [ordering])[:count]) if ordering else table.slice(0, count)


def _ordering(sort: str) -> tuple[str, str]:
    name, _, way = sort.strip().lower().partition(":")
    if name not in _SORTABLE or way not in ("", "asc", "desc"):
        near = [each for each in _SORTABLE if name in each] or difflib.get_close_matches(name, _SORTABLE) or _SORTABLE
        raise BadArgument(f"Cannot sort by {sort!r}. Give a column ({', '.join(near)}), then :asc or :desc if needed.")
    descending = way == "desc" or (not way and name in (*COUNTS, *VALUES, *FLAGS))
    return name, "descending" if descending else "ascending"
