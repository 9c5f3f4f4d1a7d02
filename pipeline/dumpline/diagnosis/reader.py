"""What a rule reads from the store to explain a suspect."""

from dataclasses import replace
from functools import cached_property

import pyarrow as pa

from dumpline.blobs.contract import Blobs
from dumpline.diagnosis.evidence import source_of
from dumpline.diagnosis.rows import Rows
from dumpline.diagnosis.totals import PageTotals
from dumpline.graph.dataflow import Dataflow
from dumpline.graph.step import StepGraph, details_of
from dumpline.model.rows import Row
from dumpline.query.objects import read_flows, read_hits, read_rows
from dumpline.query.step_facts import StepFacts, earlier_of, format_of
from dumpline.results import sheets
from dumpline.results.checks import Check
from dumpline.results.layout import Keys
from dumpline.results.parquet import from_parquet
from dumpline.results.records import Closed, Page, Part, RankStep, Summary
from dumpline.results.segments import SCHEMA

HELD_STEPS = 8
_COLUMNS = [name for name in SCHEMA.names if name not in ("path", "rank", "step")]


def reference_to(entry: RankStep, parts: list[Part] | None = None) -> RankStep:
    """With no more than it takes to read its rows again, or the rows of some parts."""
    measured = (part for part in (entry.parts if parts is None else parts) if part.summary and part.summary.rows)
    kept = [
        replace(
            part,
            summary=part.summary and Summary(part.summary.rows, part.summary.layout, in_batch=part.summary.in_batch),
        )
        for part in measured
    ]
    return RankStep(entry.rank, entry.step, entry.stamp, graphs=entry.graphs, parts=kept)


class StepView:
    """One rank's step, read in full."""

    def __init__(self, entry: RankStep, rows: Rows) -> None:
        self.rank, self.step, self.rows = entry.rank, entry.step, rows

    @cached_property
    def graph(self) -> StepGraph:
        return self.rows.source.graph(self.rows.dicts, self.rows.facts)

    def graph_after(self, previous: "StepView") -> StepGraph:
        """With what the rank's previous dumped step shows of the weights as this one began."""
        earlier = earlier_of(previous.rows.dicts, previous.rows.facts, is_adjacent=previous.step == self.step - 1)
        return self.rows.source.graph(self.rows.dicts, self.rows.facts, earlier)

    @cached_property
    def weights(self) -> dict[str, Row]:
        return {self.rows.dicts[at]["node"]: self.rows.dicts[at] for at in self.rows.weights}

    @cached_property
    def gradients(self) -> dict[str, Row]:
        """Each weight's last gradient, where the dump tells whose it is."""
        rows, found = self.rows, {}
        for at in rows.gradients:
            if weight := rows.facts[at].weight or details_of(rows.dicts[at]).get("parameter"):
                found[weight] = rows.dicts[at]
        return found or self._gradients_of_updates()

    def source(self, row: Row) -> str | None:
        """The line of its call or, for a weight, of its first reader."""
        call = self.graph.call_of(row)
        return next(filter(None, (source_of(one.stack) for one in (call, *self.graph.readers.get(call, ())))), None)

    def _gradients_of_updates(self) -> dict[str, Row]:
        """A weight's gradient is what its update reads that has its shape and is computed."""
        found = {}
        for name, update in self.graph.updates.items():
            weight = self.weights.get(name)
            for given in update.inputs if weight and update.wired else ():
                is_computed = given.value.call and given.value.call.kind != "parameter"
                if weight and is_computed and given.row and given.row["shape"] == weight["shape"]:
                    found[name] = given.row
        return found


class Reader:
    def __init__(self, blobs: Blobs, keys: Keys) -> None:
        self._blobs, self._keys = blobs, keys
        self._views: dict[tuple[int, str], StepView] = {}
        self._formats: dict[tuple[str, ...], str] = {}

    def step(self, entry: RankStep) -> StepView:
        """The entry has rows."""
        key = entry.step, entry.identity
        view = self._views.pop(key, None)
        view = view or StepView(entry, Rows(read_rows(self._blobs, self._keys, entry, _COLUMNS), self._facts(entry)))
        self._views = dict([*self._views.items(), (key, view)][-HELD_STEPS:])
        return view

    def graphs(self, entry: RankStep) -> dict[str, Dataflow]:
        return read_flows(self._blobs, self._keys, entry.graphs)

    def totals(self, page: Page) -> PageTotals:
        return PageTotals(sheets.whole_totals_of(page, sheets.read_sheet(self._blobs, page.sheet, sheets.OWN)))

    def agreement(self, closed: Closed) -> pa.Table:
        key = self._keys.agreement(closed.step, closed.digest)
        return from_parquet(self._blobs.get(key), key)

    def hits(self, check: Check) -> pa.Table:
        return read_hits(self._blobs, self._keys, check)

    def _facts(self, entry: RankStep) -> StepFacts:
        """Steps that hold the same tensors are of one format, so only one of their descriptors is read."""
        layout = tuple(summary.layout for summary in entry.summaries)
        if layout not in self._formats:
            self._formats[layout] = format_of(self._blobs, self._keys, entry)
        return StepFacts(self._blobs, self._keys, self._formats[layout], entry.graphs)
