"""A recorded step's facts and edges."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from dumpline.formats.dumped_calls import begin_graph
from dumpline.formats.follow_graph import Earlier, GraphPass, follow_graphs
from dumpline.formats.match_by_value import mark_recomputed, wire_by_value
from dumpline.formats.plain import edges as plain
from dumpline.formats.recorded.facts import facts_at
from dumpline.formats.recorded.layers import layer_of
from dumpline.graph.dataflow import Dataflow
from dumpline.graph.facts import Coverage, Facts
from dumpline.graph.model import Graph
from dumpline.graph.step import Call, StepGraph, Value
from dumpline.model.rows import Row
from dumpline.model.tensors import NEG_INF, Identity

COVERAGE = Coverage(plain.advise_recorder, whole_step=True, layers=layer_of)


def facts_of(tensors: Sequence[Identity], graphs: Mapping[str, Dataflow]) -> list[Facts]:
    """A logged array has only its name, as a plain folder's file has."""
    graph_of = {name: dataflow.graph for name, dataflow in graphs.items()}
    nodes = [
        graph_of[tensor.graph].locate(tensor.node, tensor.occurrence)[0] if tensor.graph in graph_of else None
        for tensor in tensors
    ]
    logged = iter(plain.facts_of([tensor for tensor, node in zip(tensors, nodes, strict=True) if node is None], {}))
    return [
        next(logged) if node is None else _facts(graph_of[tensor.graph])[node]
        for tensor, node in zip(tensors, nodes, strict=True)
    ]


def step_graph(
    rows: Sequence[Row], facts: Sequence[Facts], graphs: Mapping[str, Dataflow], earlier: Earlier
) -> StepGraph:
    step = begin_graph(COVERAGE if graphs else plain.COVERAGE, rows, facts, graphs)
    step.micro_batches = 1 + max((row["occurrence"] for row in rows if row["graph"]), default=0)
    wire_by_value(step, follow_graphs(step, graphs, earlier, _Pass), earlier.parameters, lambda call, slot: False)
    mark_recomputed(step.dumped)
    return step


@lru_cache(maxsize=8)
def _facts(graph: Graph) -> list[Facts]:
    """A module's backward pass computes as its forward pass did."""
    states_kinds = any('"kind"' in attributes for attributes in graph.attributes)
    facts = [facts_at(graph, node, states_kinds=states_kinds) for node in range(len(graph))]
    for node, own in enumerate(facts):
        if own.kind == "module" and graph.roles[node] == "gradient":
            forward = own if (named := _named_by(graph, node, "forward")) is None else facts[named]
            facts[node] = replace(own, operator=forward.operator.backward(), autocast=forward.autocast)
    return facts


def _named_by(graph: Graph, node: int, attribute: str) -> int | None:
    """The node of the same micro-batch that an attribute names."""
    name = graph.attributes_of(node).get(attribute)
    return graph.locate(name, graph.row_name(node)[1])[0] if isinstance(name, str) else None


class _Pass(GraphPass):
    """The recorder measures an input before the call."""

    def facts_of(self, node: int) -> Facts:
        return _facts(self.graph)[node]

    def made_from(self, node: int, value: Value) -> Value | None:
        """An input that is not finite is put down to an earlier module's result that is not finite either."""
        graph = self.graph
        names = graph.attributes_of(node).get("after") if value.non_finite != NEG_INF else None
        for name in reversed(names) if isinstance(names, list) else ():
            if (maker := graph.locate(str(name), value.occurrence)[0]) is None:
                continue
            for slot in range(len(graph.outputs[maker])):
                if (result := self.values.get((maker, slot))) and result.non_finite not in (None, 0, NEG_INF):
                    return result
        return None

    def finish_call(self, call: Call, node: int) -> None:
        # A module's argument that only its children read is no input of its own code.
        call.inputs = [given for given in call.inputs if (node, given.slot) not in self.graph.controls]
        for value in call.outputs:
            if call.facts.detail and '"returned"' in call.attributes:
                value.fate = "result"
            elif call.facts.running_statistic:
                value.fate = "state"
            elif value.written_at is not None and value.row is None:
                # The step's end shows a later update's work, but this one's output is its own change.
                value.non_finite = call.outputs[0].non_finite
        if "allocates" in call.traits:
            call.uninitialised = {value.slot for value in call.outputs}
        if call.role == "gradient":
            call.forward = self._call_named_by(node, "forward")
        elif '"original"' in call.attributes:
            call.original = self._call_named_by(node, "original")

    def _call_named_by(self, node: int, attribute: str) -> Call | None:
        named = _named_by(self.graph, node, attribute)
        output = None if named is None else self.values.get((named, 0))
        return output.call if output else None
