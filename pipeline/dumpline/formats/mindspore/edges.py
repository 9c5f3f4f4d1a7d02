"""A MindSpore step's facts and edges."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from dumpline.formats.dumped_calls import begin_graph
from dumpline.formats.follow_graph import Earlier, GraphPass, follow_graphs
from dumpline.formats.match_by_value import mark_recomputed, wire_by_value
from dumpline.formats.mindspore.layers import layer_of
from dumpline.formats.name_guesses import facts_by_name
from dumpline.graph.dataflow import Dataflow, parameter_role
from dumpline.graph.facts import Coverage, Facts, Kind
from dumpline.graph.model import OPERATOR
from dumpline.graph.step import Call, StepGraph
from dumpline.model.operators import mindspore_operator
from dumpline.model.rows import Row, content_of
from dumpline.model.spans import describe
from dumpline.model.tensors import Identity

_FLAT = str.maketrans("/.", "__")
_HANDED_IN = re.compile(r"argument_\d+\[\d+\]|Parameter_\d+")
"""The arguments of a compiled function that the job has no name for: a tuple's elements, and what autograd passes."""


def _advise_detail(first: int, last: int) -> str:
    span = f"{first}-{last}" if first < last else first
    return f'Dump with "iteration": "{span}", "dump_mode": 0 and "input_output": 0, and keep the graphs folder'


def _advise_recorder(first: int, last: int) -> str:
    steps = describe("step", [(first, last)])
    return f"Record {steps} with dumpline.Recorder(network, optimizer), or compile the whole step and dump all of it"


COVERAGE = Coverage(_advise_detail, compiled_only=True, layers=layer_of)


def facts_of(tensors: Sequence[Identity], graphs: Mapping[str, Dataflow]) -> list[Facts]:
    return [
        _of_parameter(tensor.node) if tensor.op_type == "Parameter" else _of_operator(tensor.op_type)
        for tensor in tensors
    ]


def step_graph(
    rows: Sequence[Row], facts: Sequence[Facts], graphs: Mapping[str, Dataflow], earlier: Earlier
) -> StepGraph:
    step = begin_graph(COVERAGE, rows, facts, graphs)
    updates = [(dataflow.graph, slots) for dataflow in graphs.values() for slots in dataflow.updates.values()]
    if changed := {graph.names[node] for graph, slots in updates for node in slots.values()}:
        # A compiled graph that has the optimizer in it shows all that training changes.
        for call in (call for call in step.dumped if call.kind == "parameter" and call.graph_node):
            call.given = call.as_read = call.node not in changed
    wire_by_value(step, follow_graphs(step, graphs, earlier, _Pass), earlier.parameters, _is_spare)
    _mark_handed_in(step)
    _pair_backward_calls(step)
    mark_recomputed(step.dumped)
    return step


def _of_parameter(name: str) -> Facts:
    return replace(facts_by_name("parameter", name), optimizer_state=parameter_role(name) == "optimizer")


@lru_cache(maxsize=4096)
def _of_operator(op_type: str) -> Facts:
    operator = mindspore_operator(op_type)
    kind: Kind = "collective" if {"collective", "sends"} & operator.traits else "operator"
    return Facts("update" if "updates" in operator.traits else kind, operator)


class _Pass(GraphPass):
    """MindSpore saves an input after the kernel has run."""

    def facts_of(self, node: int) -> Facts:
        graph = self.graph
        if graph.kinds[node] == OPERATOR:
            return _of_operator(graph.op_types[node])
        return _of_parameter(graph.names[node])

    def written_by(self, call: Call, node: int) -> Mapping[int, int]:
        """Where the operator is known, its other parameters are only read, as a batch norm's scale is."""
        passed = super().written_by(call, node)
        known = {slot: target for slot, target in passed.items() if call.facts.operator.writes_in_place(slot)}
        return known if known and call.kind != "update" else passed

    def is_overwritten(self, call: Call, row: Row) -> bool:
        return any(value.row and content_of(value.row) == content_of(row) for value in call.outputs)

    def finish_call(self, call: Call, node: int) -> None:
        used = {0, *(slot for slot, _, _ in self.dataflow.consumers.get(node, ()))}
        for slot in (value.slot for value in call.outputs if value.written_at is None):
            if _is_spare(call, slot) or (slot not in used and (node, slot) not in self.dataflow.results):
                call.uninitialised.add(slot)


def _is_spare(call: Call, slot: int) -> bool:
    """The CPU kernels never write these outputs of a batch norm, and an optimizer's only if they have to."""
    if call.kind == "update":
        has_several = any(row["side"] == "output" and row["slot"] for row in call.rows)
        return has_several or any(value.written_at is not None and value.row for value in call.outputs)
    return bool({"allocates", "oversized"} & call.traits) or (call.op_type == "BatchNorm" and slot in (1, 2))


def _mark_handed_in(step: StepGraph) -> None:
    """Such a value is no batch and no weight, so a fault in it is told at the first operator that read it."""
    for value in step.sources:
        if value.call and value.non_finite and not value.follows and _HANDED_IN.fullmatch(value.name):
            value.role, value.call.facts = "activation", replace(value.facts, unseen_past=True)
            step.coverage = replace(COVERAGE, advise_detail=_advise_recorder)


def _pair_backward_calls(step: StepGraph) -> None:
    """A backward call's name gives the scope and type of its forward call. Only those that failed need it."""
    by_scope: dict[str, list[Call]] = {}
    for call in step.calls:
        scope = call.node.translate(_FLAT).rpartition(f"{call.op_type}-op")[0]
        if call.role == "activation":
            by_scope.setdefault(f"Gradients_{scope}Grad_{call.op_type}_", []).append(call)
        elif call.role == "gradient" and any(value.non_finite for value in call.outputs):
            alike, read = by_scope.get(scope, []), set(call.read)
            sharing = [other for other in alike if not read.isdisjoint([*other.read, *other.outputs])] or alike
            call.forward = sharing[0] if len(sharing) == 1 else None
