"""A run's watchpoints, and what they found."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dumpline.errors import BadArgument
from dumpline.model.codec import digest
from dumpline.model.names import require_watchpoint
from dumpline.model.spans import NEVER
from dumpline.query.cache import Cache
from dumpline.query.objects import read_hits
from dumpline.query.patterns import matching
from dumpline.results import inbox
from dumpline.results.checks import ALL_RANKS, Check, Counts, Watched
from dumpline.results.hits import HITS, UNCHECKED
from dumpline.results.ignoring import IgnoreEntry
from dumpline.results.latest import announced, latest
from dumpline.results.revision import Revision
from dumpline.results.snapshot import Snapshot

State = Literal["queued", "checking", "checked", "incomplete"]

_SAME = ["watchpoint", "rank", "key", "side", "slot"]
"""With the parameter or the reason, what the repeats of a hit share."""
_HELD_ROWS = 200_000
_PAGE_COUNTS: Cache[dict[str, Counts]] = Cache(100_000, lambda counts: len(counts) + 1)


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
    state: State
    """The counts are zero while it is queued, and grow while it is checking. It is incomplete if a check failed."""
    version: str
    """It changes when the definition does."""


@dataclass(frozen=True, slots=True)
class Wanted:
    watchpoint: str | None = None
    match: str | None = None
    rank: int | None = None
    step: int | None = None
    unchecked: bool = False


def list_watchpoints(snapshot: Snapshot) -> list[WatchpointSummary]:
    """By name, with the changes that wait in the run's inbox. An attempt's counts are those of its own steps."""
    return latest(snapshot.blobs, snapshot.keys, lambda revision: _summaries(revision, snapshot.attempt))


def list_ignore_entries(snapshot: Snapshot) -> list[IgnoreEntry]:
    """With a change that waits in the run's inbox."""
    return announced(snapshot.blobs, snapshot.keys, lambda revision: list(revision.catalog.ignore.entries))


def version_of(watchpoint: Watched) -> str:
    return digest(watchpoint.definition)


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
    """A table for each step that has any of the wanted rows. A queued change has already dropped the old ones."""
    saved = snapshot.catalog
    if inbox.has_announcements(snapshot.blobs, snapshot.keys):
        saved = latest(snapshot.blobs, snapshot.keys, lambda revision: revision.catalog)
    members = saved.members
    if wanted.watchpoint is not None:
        require_watchpoint(wanted.watchpoint, [each.name for each in saved.active])
    for step, checks in groupby(snapshot.checks(wanted.step or 0), lambda check: check.step):
        if wanted.step not in (None, step):
            return
        found = (rows_of(snapshot, each, members.get(each.group, []), wanted) for each in checks)
        if tables := list(filter(None, found)):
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


def _summaries(revision: Revision, attempt: int | None) -> list[WatchpointSummary]:
    snapshot, summaries = revision.snapshot.of_attempt(attempt), []
    totals = snapshot.manifest.watchpoints if snapshot.attempt is None else _own_counts(snapshot)
    checking = _groups_being_checked(snapshot)
    for each in revision.catalog.active:
        queued = snapshot.catalog.watchpoints.get(each.name) != each
        counts = Counts() if queued else totals.get(each.name, Counts())
        ended: State = "incomplete" if each.name in snapshot.manifest.unread_watchpoints else "checked"
        state: State = (
            "queued" if queued else "checking" if each.group in checking or snapshot.whole.is_undiagnosed else ended
        )
        definition, numbers = _as_in_a_file(each), (counts.selected, counts.hits, counts.unchecked)
        summaries.append(
            WatchpointSummary(
                each.name, definition["condition"], each.severity, *numbers, definition, state, version_of(each)
            )
        )
    return summaries


def _own_counts(snapshot: Snapshot) -> dict[str, Counts]:
    """The stored totals of an attempt include the steps that it resumed, so its own pages are added up."""
    manifest = snapshot.manifest
    pages = [
        _PAGE_COUNTS.get((snapshot.blobs, page.key, manifest.catalog), partial(_page_counts, snapshot, number))
        for number, page in reversed(list(snapshot.pages.with_parts(0, NEVER)))  # a live run keeps replacing its last
    ]
    return _added(pair for counts in pages for pair in counts.items())


def _page_counts(snapshot: Snapshot, number: int) -> dict[str, Counts]:
    members = snapshot.catalog.members
    return _added(
        (name, check.result.counts.get(name, Counts()))
        for checks in snapshot.page(number).checks.values()
        for check in checks
        if check.result
        for name in members.get(check.group, ())
    )


def _added(pairs: Iterable[tuple[str, Counts]]) -> dict[str, Counts]:
    totals: dict[str, Counts] = {}
    for name, new in pairs:
        old = totals.get(name, Counts())
        totals[name] = Counts(old.selected + new.selected, old.hits + new.hits, old.unchecked + new.unchecked)
    return totals


def _groups_being_checked(snapshot: Snapshot) -> set[str]:
    """Each group is checked from the first step to the last, so the two ends of the open work tell."""
    numbers = [at for at, _ in snapshot.pages.where(lambda ref: ref.tally.to_check)]
    steps = (checks for number in {*numbers[:1], *numbers[-1:]} for checks in snapshot.page(number).checks.values())
    return {check.group for checks in steps for check in checks if check.result is None}


def _as_in_a_file(watchpoint: Watched) -> dict[str, Any]:
    """Keys with no value are left out, except where null turns a default off."""
    from dumpline.watchpoints.conditions import CONDITIONS  # slow to import

    definition = json.loads(watchpoint.definition)
    fields = CONDITIONS[definition["condition"]].model_fields if definition["condition"] in CONDITIONS else {}
    has_default = {name for name, field in fields.items() if field.default is not None}
    definition["select"] = {key: each for key, each in definition["select"].items() if each is not None}
    return {key: each for key, each in definition.items() if each is not None or key in has_default}


def _grouped(empty: pa.Table, tables: Iterator[pa.Table]) -> pa.Table:
    """Each hit's first row, with its `last_step`, its `count`, and the `step_count` of steps that have it."""
    held, size = [_counted(empty)], 0
    for table in tables:
        held.append(_counted(table))
        if (size := size + table.num_rows) > _HELD_ROWS + held[0].num_rows:
            held, size = [_merged(held)], 0
    return _merged(held)


def _counted(table: pa.Table) -> pa.Table:
    """Its steps are counted when it is merged, as a tensor in a loop can be hit many times in one."""
    ones = np.ones(table.num_rows, np.int64)
    counted = table.append_column("last_step", table["step"]).append_column("count", [ones])
    return counted.append_column("step_count", [np.zeros_like(ones)])


def _merged(tables: list[pa.Table]) -> pa.Table:
    table = pa.concat_tables(tables)
    same = [*_SAME, "code" if "code" in table.column_names else "parameter"]
    uncounted = pc.if_else(pc.equal(table["step_count"], 0), table["step"], None)
    numbered = table.append_column("row", [np.arange(table.num_rows)]).append_column("uncounted", uncounted)
    totals = [("last_step", "max"), ("count", "sum"), ("step_count", "sum"), ("uncounted", "count_distinct")]
    groups = numbered.group_by(same).aggregate([("row", "min"), *totals]).sort_by("row_min")
    first = table.drop_columns(["last_step", "count", "step_count"]).take(groups["row_min"])
    first = first.append_column("last_step", groups["last_step_max"]).append_column("count", groups["count_sum"])
    return first.append_column("step_count", pc.add(groups["step_count_sum"], groups["uncounted_count_distinct"]))
