"""What checking gives: hits, and apart from them the tensors that could not be checked."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dumpline.results.hits import HITS, UNCHECKED
from dumpline.results.segments import IDENTITY
from dumpline.watchpoints.judgement import Judgement
from dumpline.watchpoints.reasons import Reason, explain
from dumpline.watchpoints.rows import Floats, Ints, Rows, flag
from dumpline.watchpoints.watchpoint import Watchpoint


@dataclass(frozen=True, slots=True)
class Results:
    """One check's rows are in the order of the tensors, and for one tensor in that of the watchpoints."""

    hits: pa.Table
    unchecked: pa.Table
    selected: dict[str, int]
    """How many rows each watchpoint that was checked selected."""


def merged(results: Iterable[Results]) -> Results:
    every, selected = [_NOTHING, *results], Counter[str]()
    for each in every:
        selected.update(each.selected)
    hits, unchecked = [each.hits for each in every], [each.unchecked for each in every]
    return Results(pa.concat_tables(hits), pa.concat_tables(unchecked), dict(selected))


class Collector:
    """Gathers row numbers, so that a table's text is copied once however many watchpoints there are."""

    def __init__(self, table: pa.Table, previous_step: int | None = None) -> None:
        self._rows, self._previous_step = Rows(table), previous_step
        self._selected: dict[str, int] = {}
        self._hits: list[tuple[Watchpoint, Ints, Floats, str, float | None]] = []
        self._unchecked: list[tuple[Watchpoint, Ints, Ints]] = []

    def select(self, watchpoint: Watchpoint) -> Rows:
        rows = self._rows.where(watchpoint.selection.mask(self._rows))
        self._selected[watchpoint.name] = len(rows)
        return rows

    def add(self, watchpoint: Watchpoint, rows: Rows, judgement: Judgement) -> None:
        undecided, codes = judgement.blocked == 0, judgement.blocked.copy()
        doubts = np.zeros(len(rows), np.int64)
        for each in judgement.comparisons:
            hit = each.hit & (judgement.blocked == 0)
            if hit.any():
                self._hits.append((watchpoint, rows.at[hit], each.actual[hit], each.parameter, each.threshold))
                undecided &= ~hit
            doubts |= flag(each.unknown, each.why_unknown)
        codes |= doubts * undecided
        if codes.any():
            self._unchecked.append((watchpoint, rows.at[codes > 0], codes[codes > 0]))

    def give_up(self, watchpoint: Watchpoint, rows: Rows) -> None:
        """One row for a rank's step whose dump has no overflow records."""
        self._unchecked.append((watchpoint, rows.at[:1], np.array([Reason.NO_OVERFLOW_RECORDS], np.int64)))

    def results(self) -> Results:
        hits, unchecked = _NOTHING.hits, _NOTHING.unchecked
        if self._hits:
            watchpoints, places, actuals, parameters, thresholds = zip(*self._hits, strict=True)
            order, source = _in_order(places)
            actual = np.concatenate(actuals)[order]
            columns = self._shared(watchpoints, np.concatenate(places)[order], source)
            columns += [pa.array(parameters).take(source), pa.array(thresholds, pa.float64()).take(source)]
            hits = pa.table([*columns, pa.array(actual, pa.float64(), mask=np.isnan(actual))], schema=HITS)
        if self._unchecked:
            watchpoints, places, reasons = zip(*self._unchecked, strict=True)
            order, source = _in_order(places)
            codes = np.concatenate(reasons)[order]
            distinct, which = np.unique(codes, return_inverse=True)
            whole_step = codes == Reason.NO_OVERFLOW_RECORDS
            columns = self._shared(watchpoints, np.concatenate(places)[order], source, whole_step)
            words = pa.array([explain(code) for code in distinct.tolist()]).take(which)
            unchecked = pa.table([*columns, pa.array(codes), words], schema=UNCHECKED)
        return Results(hits, unchecked, self._selected)

    def _shared(
        self, watchpoints: Sequence[Watchpoint], at: Ints, source: Ints, nameless: NDArray[Any] | None = None
    ) -> list[Any]:
        table, names = self._rows.table, ("name", "condition", "severity")
        return [
            *(pa.array([getattr(each, name) for each in watchpoints]).take(source) for name in names),
            *table.select(["rank", "step"]).take(at).columns,
            *table.select(["order", *IDENTITY]).take(pa.array(at, mask=nameless)).columns,
            pa.repeat(pa.scalar(self._previous_step, pa.int64()), len(at)),
        ]


def _in_order(places: Sequence[Ints]) -> tuple[Ints, Ints]:
    """The order that sorts the joined row numbers, and which of `places` each then came from."""
    order = np.argsort(np.concatenate(places), kind="stable")
    return order, np.repeat(np.arange(len(places)), [len(each) for each in places])[order]


_NOTHING = Results(HITS.empty_table(), UNCHECKED.empty_table(), {})
