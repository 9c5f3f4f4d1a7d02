"""A run's watchpoints, and what they found."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dumpline.errors import BadArgument
from dumpline.model.names import require_watchpoint
from dumpline.query.objects import read_hits
from dumpline.query.patterns import matching
from dumpline.results.checks import ALL_RANKS, Check, Counts
from dumpline.results.hits import HITS, UNCHECKED
from dumpline.results.snapshot import Snapshot

_SAME = ["watchpoint", "rank", "key", "side", "slot"]
"""With the parameter or the reason, what the repeats of a hit share."""
_HELD_ROWS = 200_000


@dataclass(frozen=True, slots=True)
class WatchpointSummary:
    """`definition` is as in a watchpoint file. The counts are of tensors at one rank and step."""

    name: str
    condition: str
    severity: str
    selected: int
    hits: int
    unchecked: int
    definition: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Wanted:
    watchpoint: str | None = None
    match: str | None = None
    rank: int | None = None
    step: int | None = None
    unchecked: bool = False


def list_watchpoints(snapshot: Snapshot) -> list[WatchpointSummary]:
    summaries = []
    for each in snapshot.catalog.active:
        counts, definition = snapshot.manifest.watchpoints.get(each.name, Counts()), _given(json.loads(each.definition))
        numbers = counts.selected, counts.hits, counts.unchecked
        summaries.append(WatchpointSummary(each.name, definition["condition"], each.severity, *numbers, definition))
    return summaries


def select_hits(snapshot: Snapshot, wanted: Wanted, grouped: bool, offset: int, limit: int | None) -> pa.Table:
    """By step, rank, execution order and watchpoint."""
    if offset < 0 or (limit is not None and limit < 0):
        raise BadArgument("The offset and the limit cannot be negative.")
    held = [(UNCHECKED if wanted.unchecked else HITS).empty_table()]
    if grouped:
        return _grouped(held[0], steps_of(snapshot, wanted)).slice(offset, limit).drop_columns("key")
    count = 0
    for table in steps_of(snapshot, wanted):
        held.append(table.slice(min(offset, table.num_rows)))
        offset, count = max(0, offset - table.num_rows), count + held[-1].num_rows
        if limit is not None and count >= limit:
            break
    return pa.concat_tables(held).slice(0, limit).drop_columns("key")


def steps_of(snapshot: Snapshot, wanted: Wanted) -> Iterator[pa.Table]:
    """A table for each step that has any of the wanted rows."""
    members = snapshot.catalog.members
    if wanted.watchpoint is not None:
        require_watchpoint(wanted.watchpoint, [each.name for each in snapshot.catalog.active])
    for step, checks in groupby(snapshot.checks(wanted.step or 0), lambda check: check.step):
        if wanted.step not in (None, step):
            return
        tables = [table for each in checks if (table := rows_of(snapshot, each, members[each.group], wanted))]
        if tables:
            yield pa.concat_tables(tables).sort_by([(name, "ascending") for name in ("rank", "order", "watchpoint")])


def rows_of(snapshot: Snapshot, check: Check, members: list[str], wanted: Wanted) -> pa.Table | None:
    """A check's object also holds the rows of watchpoints that have since been removed or changed."""
    counts = check.result.counts if check.result else {}
    names = [name for name in members if wanted.watchpoint in (None, name) and name in counts]
    names = [name for name in names if (counts[name].unchecked if wanted.unchecked else counts[name].hits)]
    if not names or (wanted.rank is not None and check.rank not in (wanted.rank, ALL_RANKS)):
        return None
    table = read_hits(snapshot.blobs, snapshot.keys, check)
    keep = pc.field("watchpoint").isin(names) & (pc.field("code").is_valid() == wanted.unchecked)
    table = table.filter(keep if wanted.rank is None else keep & (pc.field("rank") == wanted.rank))
    table = table.filter(matching(table["node"], wanted.match)) if wanted.match else table
    return table.select((UNCHECKED if wanted.unchecked else HITS).names)


def _grouped(empty: pa.Table, tables: Iterator[pa.Table]) -> pa.Table:
    """Each hit's first row, with its `last_step` and its `count`."""
    held, size = [_counted(empty)], 0
    for table in tables:
        held.append(_counted(table))
        if (size := size + table.num_rows) > _HELD_ROWS + held[0].num_rows:
            held, size = [_merged(held)], 0
    return _merged(held)


def _counted(table: pa.Table) -> pa.Table:
    return table.append_column("last_step", table["step"]).append_column("count", [np.ones(table.num_rows, np.int64)])


def _merged(tables: list[pa.Table]) -> pa.Table:
    table = pa.concat_tables(tables)
    same = [*_SAME, "code" if "code" in table.column_names else "parameter"]
    numbered = table.append_column("row", [np.arange(table.num_rows)])
    groups = numbered.group_by(same).aggregate([("row", "min"), ("last_step", "max"), ("count", "sum")])
    groups = groups.sort_by("row_min")
    first = table.drop_columns(["last_step", "count"]).take(groups["row_min"])
    return first.append_column("last_step", groups["last_step_max"]).append_column("count", groups["count_sum"])


def _given(definition: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _given(each) if isinstance(each, dict) else each for key, each in definition.items() if each is not None
    }
