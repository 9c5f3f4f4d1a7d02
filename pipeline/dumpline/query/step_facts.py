"""A step's facts and graph, from whichever format its descriptor names."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from dumpline.blobs.contract import Blobs
from dumpline.formats.follow_graph import Earlier
from dumpline.formats.readers import edges_of
from dumpline.graph.facts import Coverage, Facts
from dumpline.graph.step import StepGraph
from dumpline.model.rows import Row
from dumpline.model.tensors import STATE_ROLES, Identity
from dumpline.query.objects import read_flows
from dumpline.results.descriptors import read_descriptor
from dumpline.results.layout import Keys
from dumpline.results.records import RankStep

__all__ = ["Earlier", "StepFacts", "earlier_of", "format_of"]


class StepFacts:
    def __init__(self, blobs: Blobs, keys: Keys, dump_format: str, graphs: Mapping[str, str]) -> None:
        """`graphs` has the content hash of each of the step's graphs, by name."""
        self._edges, self.graphs = edges_of(dump_format), read_flows(blobs, keys, graphs)
        self.coverage: Coverage = self._edges.COVERAGE
        self.key = dump_format, *((name, graphs[name]) for name in self.graphs)
        """Equal for steps in which equal rows have equal facts."""

    def facts(self, table: pa.Table) -> list[Facts]:
        columns = (table[name].to_pylist() for name in Identity._fields)
        facts: list[Facts] = self._edges.facts_of(list(map(Identity._make, zip(*columns, strict=True))), self.graphs)
        return facts

    def graph(self, rows: Sequence[Row], facts: Sequence[Facts], earlier: Earlier | None = None) -> StepGraph:
        graph: StepGraph = self._edges.step_graph(rows, facts, self.graphs, earlier or Earlier())
        return graph


def format_of(blobs: Blobs, keys: Keys, entry: RankStep) -> str:
    return read_descriptor(blobs, keys, entry.parts[0]).artifact.format


def earlier_of(rows: Sequence[Row], facts: Sequence[Facts], *, is_adjacent: bool) -> Earlier:
    """What the next dumped step needs to know of this one."""
    lasting = (
        row
        for row, stated in zip(rows, facts, strict=True)
        if stated.buffer
        or (stated.is_tensor and row["role"] in STATE_ROLES)
        or (stated.takes_weights and row["role"] == "weight")
    )
    return Earlier({row["node"]: row for row in lasting}, is_adjacent)
