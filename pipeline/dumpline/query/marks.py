"""The column `hits` of statistics rows: the names of the watchpoints that each tensor hit."""

from collections.abc import Iterable

import pyarrow as pa

from dumpline.query.lanes import Lanes, read_cells
from dumpline.results.cells import cells_at
from dumpline.results.checks import ALL_RANKS
from dumpline.results.snapshot import Snapshot

_PLACE = ("step", "rank", "order")
_NAMES = pa.list_(pa.string())


def marked(snapshot: Snapshot, rows: pa.Table) -> pa.Table:
    """For rows from few of the run's cells."""
    if not _has_hits(snapshot):
        return _with(snapshot, rows, [])
    places = set(zip(rows["step"].to_pylist(), rows["rank"].to_pylist(), strict=True))
    steps = sorted({step for step, _ in places})
    cells = [cell for step in steps for cell in cells_at(snapshot.page_at(step), step, "hits")]
    cells = [cell for cell in cells if cell.rank == ALL_RANKS or (cell.step, cell.rank) in places]
    return _with(snapshot, rows, read_cells(snapshot, "hits", cells))


def marked_by_key(snapshot: Snapshot, rows: pa.Table, keys: pa.Array, rank: int | None) -> pa.Table:
    """For the rows of few tensors."""
    return _with(snapshot, rows, Lanes(snapshot, "hits", rank).rows(keys) if _has_hits(snapshot) else [])


def _has_hits(snapshot: Snapshot) -> bool:
    return snapshot.manifest.may_have_hits


def _with(snapshot: Snapshot, rows: pa.Table, marks: Iterable[pa.Table]) -> pa.Table:
    names: dict[tuple[int, ...], set[str]] = {}
    for table in marks:
        watchpoints, columns = snapshot.catalog.watchpoints, table.select(["watchpoint", "group", *_PLACE]).columns
        for name, group, *place in zip(*(each.to_pylist() for each in columns), strict=True):
            if watchpoints[name].group == group:  # else it has since been removed or changed
                names.setdefault(tuple(place), set()).add(name)
    if not names:
        return rows.append_column("hits", pa.array([()] * rows.num_rows, _NAMES))
    places = zip(*(rows[name].to_pylist() for name in _PLACE), strict=True)
    return rows.append_column("hits", pa.array([sorted(names.get(place, ())) for place in places], _NAMES))
