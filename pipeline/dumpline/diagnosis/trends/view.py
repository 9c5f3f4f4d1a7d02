"""One rank's step, read in full because its vitals pointed to it."""

import re
from dataclasses import replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from dumpline.diagnosis.evidence import occurrence_of, source_of
from dumpline.diagnosis.flow import Row, details_of
from dumpline.diagnosis.reading import Reading
from dumpline.diagnosis.trends.tensors import Sizes, select
from dumpline.model.verdict import Finding, Kind
from dumpline.results.records import Part, RankStep, Summary
from dumpline.results.segments import SCHEMA

_GRADIENT_WORD = re.compile(r"(?<![a-z])grad(?:ient)?s?(?![a-z])")
_WEIGHT_WORD = re.compile(r"(?<![a-z])(?:weights|params?|parameters?)(?![a-z])")


def slim(entry: RankStep, parts: list[Part]) -> RankStep:
    """With no more than it takes to read those parts again."""
    kept = [replace(p, summary=Summary(p.summary.rows, p.summary.layout)) for p in parts if p.summary]
    return RankStep(entry.rank, entry.step, entry.stamp, graphs=entry.graphs, parts=kept)


def is_zero(row: Row) -> bool:
    return bool(row["min"] == 0 == row["max"])


class View:
    def __init__(self, reading: Reading, entry: RankStep) -> None:
        self.entry, self._reading = entry, reading
        self.table: pa.Table = reading.table(entry, [name for name in SCHEMA.names if name != "path"])
        self.selection, self.sizes = select(self.table), Sizes(self.table)

    @cached_property
    def rows(self) -> list[Row]:
        rows: list[Row] = self.table.drop_columns(["histogram_bins", "histogram_counts"]).to_pylist()
        return rows

    @cached_property
    def weights(self) -> dict[str, Row]:
        return {self.rows[at]["node"]: self.rows[at] for at in self.selection.weights}

    @cached_property
    def gradients(self) -> dict[str, Row]:
        """Each weight's last gradient, where the dump tells whose it is."""
        found, spelt = {}, {_stem(name): name for name in self.weights}
        for row in (self.rows[at] for at in self.selection.gradients):
            details = details_of(row)
            if (name := details.get("weight") or details.get("parameter")) or (
                self.selection.plain and (name := spelt.get(_stem(row["node"])))
            ):
                found[name] = row
        return found or self._gradients_by_graph()

    def source(self, row: Row) -> str | None:
        """The line of its operator or, for a weight, of its first reader."""
        flow = self._reading.graphs(self.entry).get(row["graph"])
        if not flow or (node := flow.graph.locate(row["node"], row["occurrence"])[0]) is None:
            return None
        nodes = [node, *(reader for _, reader, _ in flow.consumers.get(node, ()))]
        return next(filter(None, (source_of(flow.graph.stacks[each]) for each in nodes)), None)

    def warning(self, kind: Kind, step: int, row: Row, summary: str, evidence: dict[str, Any]) -> Finding:
        evidence = evidence | occurrence_of(row["occurrence"])
        return Finding(kind, "warning", self.entry.rank, step, row["node"], self.source(row), summary, evidence)

    def _gradients_by_graph(self) -> dict[str, Row]:
        placed = {(row["graph"], row["node"], row["side"], row["slot"]): row for row in self.rows}
        found = {}
        for graph, flow in self._reading.graphs(self.entry).items():
            names = flow.graph.names
            for node, written in flow.updates.items():
                weight = self.weights.get(names[written[0]]) if 0 in written else None
                for slot, (producer, output) in flow.feeds(node) if weight else ():
                    row = placed.get((graph, names[node], "input", slot))
                    row = row or placed.get((graph, names[producer], "output", output))
                    if weight and row and flow.computes(producer) and row["shape"] == weight["shape"]:
                        found[weight["node"]] = row
        return found


def _stem(name: str) -> tuple[str, ...]:
    """The same for a plain file of a weight and for that of its gradient."""
    return tuple(re.findall(r"[^\W_]+", _WEIGHT_WORD.sub("", _GRADIENT_WORD.sub("", name.lower()))))
