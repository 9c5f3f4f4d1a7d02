"""Checks that need nothing of other steps. Each passes over the watchpoints of other kinds."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa

from dumpline.errors import BadFile
from dumpline.results.segments import SCHEMA
from dumpline.watchpoints.conditions.overflow import OperatorOverflow
from dumpline.watchpoints.hits import Collector, Results
from dumpline.watchpoints.raw import Reader, no_values, pieces
from dumpline.watchpoints.rows import Floats, Rows
from dumpline.watchpoints.watchpoint import OnRanks, OnStatistics, OnValues, Watchpoint

COLUMNS = [name for name in SCHEMA.names if name not in ("histogram_bins", "histogram_counts", "path", "details")]
"""All that any check reads of a segment."""
_ALONE = ("statistics", "values", "overflow_records")


@np.errstate(all="ignore")
def check_tensors(
    watchpoints: Sequence[Watchpoint],
    table: pa.Table,
    read: Reader = no_values,
    overflowed: Mapping[tuple[int, int], Collection[str]] | None = None,
) -> Results:
    """Checks each row alone, so the table may hold any ranks and steps.

    `read` is asked, in order, for the rows whose statistics don't suffice. `overflowed` has, by rank and step, the
    nodes that the device's overflow records name; it is None if the dump has no such records.
    """
    found = Collector(table)
    wanted = [(each, found.select(each)) for each in watchpoints if each.need in _ALONE]
    counted = {each.name: (each, rows, each.known_count(rows)) for each, rows in wanted if isinstance(each, OnValues)}
    _count(list(counted.values()), read)
    for watchpoint, rows in wanted:
        if isinstance(watchpoint, OperatorOverflow):
            for step in rows.split("step", "rank"):
                if overflowed is None:
                    found.give_up(watchpoint, step)
                elif nodes := overflowed.get((step.integers("rank")[0], step.integers("step")[0])):
                    found.add(watchpoint, step, watchpoint.judge(step, nodes))
        elif isinstance(watchpoint, OnValues) and len(rows):
            found.add(watchpoint, rows, watchpoint.judge(rows, counted[watchpoint.name][2]))
        elif isinstance(watchpoint, OnStatistics) and len(rows):
            found.add(watchpoint, rows, watchpoint.judge(rows))
    return found.results()


@np.errstate(all="ignore")
def check_ranks(watchpoints: Sequence[Watchpoint], table: pa.Table) -> Results:
    """The table holds all ranks of each step that it has, in any order."""
    found = Collector(table)
    for watchpoint in watchpoints:
        if isinstance(watchpoint, OnRanks):
            for step in found.select(watchpoint).split("step"):
                rows = step.where(np.argsort(step.integers("rank"), kind="stable"))
                tensors = rows.tensors().dictionary_encode().indices.to_numpy().astype(np.int64)
                found.add(watchpoint, rows, watchpoint.judge(rows, tensors))
    return found.results()


def _count(counted: list[tuple[OnValues, Rows, Floats]], read: Reader) -> None:
    """Fills in the counts that are missing, with one pass over each tensor."""
    asking: dict[int, list[tuple[OnValues, Floats, int]]] = {}
    for watchpoint, rows, counts in counted:
        for place in np.flatnonzero(np.isnan(counts) & (rows.non_finite() == 0)).tolist():
            asking.setdefault(int(rows.at[place]), []).append((watchpoint, counts, place))
    for row, askers in sorted(asking.items()):
        totals = np.zeros(len(askers))
        try:
            for values in pieces(*read(row)):
                totals += [watchpoint.count(values) for watchpoint, _, _ in askers]
        except BadFile:
            continue
        for (_, counts, place), total in zip(askers, totals, strict=True):
            counts[place] = total
