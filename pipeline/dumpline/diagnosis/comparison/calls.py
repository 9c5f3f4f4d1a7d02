"""One rank's step as calls, each with what it read and what it wrote."""

import math
import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from dumpline.diagnosis.flow import PHASES, Row
from dumpline.diagnosis.operators import UPDATES, writes_in_place
from dumpline.graph.dataflow import Dataflow
from dumpline.graph.model import CONSTANT, OPERATOR
from dumpline.model.tensors import STATE_ROLES

Name = tuple[str, str, int]
"""A call's graph, node and occurrence."""

_UNWRITTEN = re.compile(r"(?:^|[^a-z])empty|PyExecute", re.IGNORECASE)
"""Those whose output is whatever was in memory."""


@dataclass(eq=False, slots=True)
class Input:
    row: Row | None = None
    """Its values as they were read, if any record shows them."""
    origin: "Call | None" = None
    """The operator or parameter that it came from, if that was dumped."""
    name: str = ""
    role: str = ""
    literal: Any = None
    """A constant's value, where the graph states it."""


@dataclass(eq=False, slots=True)
class Call:
    """One run of an operator, or a parameter or constant, which has only an output."""

    graph: str
    node: str
    occurrence: int
    key: str
    op_type: str
    role: str
    position: int
    parameter: bool
    stack: str = ""
    attributes: str = "{}"
    rows: list[Row] = field(default_factory=list)
    inputs: dict[tuple[int, int], Input] = field(default_factory=dict)
    """By slot, and by place in a tuple."""
    outputs: dict[tuple[str, int], Row] = field(default_factory=dict)
    """By side and slot: an input that was saved after the operator changed it is an output."""
    leftovers: set[tuple[str, int]] = field(default_factory=set)
    """The outputs that may hold whatever was in memory."""
    given: bool = False
    """Whether it is a parameter that no operator changes, so that its row shows it as it was read."""
    original: "Call | None" = None
    """The earlier call whose work it does again in the backward pass."""

    @property
    def name(self) -> Name:
        return self.graph, self.node, self.occurrence


def content(row: Row) -> Hashable:
    """Equal for tensors with equal values, and where there is no fingerprint, for some others."""
    if row["fingerprint"] is not None:
        return row["dtype"], row["fingerprint"]
    return row["dtype"], row["count"], row["min"], row["max"], row["mean"], row["l2"], row["has_nan"]


def calls_of(rows: list[Row], graphs: Mapping[str, Dataflow]) -> list[Call]:
    """In order of execution."""
    if not any(row["op_type"] for row in rows):  # files with no recorded order
        rows = sorted(rows, key=lambda row: PHASES[row["role"]])
    calls: dict[Name, Call] = {}
    for row in rows:
        name = row["graph"], row["node"], row["occurrence"]
        if name not in calls:
            calls[name] = Call(*name, row["key"], row["op_type"], row["role"], 0, row["op_type"] == "Parameter")
        call = calls[name]
        call.rows.append(row)
        if row["side"] == "output":
            call.outputs["output", row["slot"]], call.role = row, row["role"]
        else:
            call.inputs[row["slot"], 0] = Input(row)
    # A module's inputs are recorded before its children run, and its outputs after.
    ordered = sorted(calls.values(), key=lambda call: call.rows[-1]["order"]) if rows and rows[0]["op_type"] else None
    listed = ordered or list(calls.values())
    placed = []
    for position, call in enumerate(listed):
        call.position = position
        call.given = call.parameter and call.role not in STATE_ROLES
        flow = graphs.get(call.graph)
        if flow and (node := flow.graph.positions.get(call.node)) is not None:
            call.parameter, call.role = flow.graph.kinds[node] != OPERATOR, flow.roles[node]
            call.stack, call.attributes = flow.graph.stacks[node], flow.graph.attributes[node]
            placed.append((call, flow, node))
    _mark_given(placed, graphs)
    for call, flow, node in placed:
        if not call.parameter:
            _follow_edges(call, flow, node, calls)
    _infer_edges(listed, {call for call, _, _ in placed})
    _mark_repeats(listed)
    return listed


def _mark_given(placed: list[tuple[Call, Dataflow, int]], graphs: Mapping[str, Dataflow]) -> None:
    changed = {
        flow.graph.names[node] for flow in graphs.values() for each in flow.updates.values() for node in each.values()
    }
    for call, _, _ in placed:
        # Where no graph shows an update, the optimizer runs outside them.
        kept = call.role not in STATE_ROLES or bool(changed)
        call.given = call.parameter and kept and call.node not in changed


def _follow_edges(call: Call, flow: Dataflow, node: int, calls: Mapping[Name, Call]) -> None:
    graph, written = flow.graph, flow.updates.get(node, {})
    if any(writes_in_place(call.op_type, slot) for slot in written) and not UPDATES.match(call.op_type):
        written = {slot: each for slot, each in written.items() if writes_in_place(call.op_type, slot)}
    for slot, argument in enumerate(graph.inputs[node]):
        sources = flow.sources(argument)
        recorded = call.inputs.pop((slot, 0), None)
        for element, (source, output) in enumerate(sources):
            name = graph.names[source]
            origin = calls.get((call.graph, name, call.occurrence)) or calls.get((call.graph, name, 0))
            each = call.inputs[slot, element] = Input(None, origin, name, flow.roles[source])
            if graph.kinds[source] == CONSTANT:
                each.literal = graph.attributes_of(source).get("value")
            if recorded and recorded.row and slot in written:
                call.outputs["input", slot] = recorded.row
            elif recorded and recorded.row and len(sources) == 1:
                each.row = recorded.row
                if origin and not origin.parameter:
                    origin.outputs.setdefault(("output", output), each.row)
            elif origin and (origin.given or origin.position < call.position):
                each.row = origin.outputs.get(("output", output))
        if recorded and not sources:
            call.inputs[slot, 0] = recorded
    for slot, parameter in written.items() if UPDATES.match(call.op_type) else ():
        if left := calls.get((call.graph, graph.names[parameter], 0)):
            call.outputs.setdefault(("input", slot), left.rows[-1])
    read = {output for output, _, _ in flow.consumers.get(node, ())}
    for side, slot in call.outputs:
        unused = slot not in read and (node, slot) not in flow.results and len(graph.outputs[node]) > 1 and slot > 0
        if side == "output" and (unused or _spare(call, slot)):
            call.leftovers.add((side, slot))


def _infer_edges(calls: list[Call], placed: set[Call]) -> None:
    """An input is the latest earlier output with the same values, or else such a parameter."""
    parameters = {content(row): call for call in reversed(calls) if call.parameter for row in call.rows}
    latest: dict[Hashable, Call] = {}
    for call in calls:
        if call not in placed:
            first = call.inputs.get((0, 0))
            for (slot, element), each in list(call.inputs.items()):
                assert each.row
                each.origin = latest.get(content(each.row))
                alike = first and first.row and first.row["count"] == each.row["count"] > 1
                if writes_in_place(call.op_type, slot) or (UPDATES.match(call.op_type) and alike and not each.origin):
                    call.outputs["input", slot] = each.row
                    del call.inputs[slot, element]
                elif origin := each.origin or parameters.get(content(each.row)):
                    each.origin, each.name, each.role = origin, origin.node, origin.role
            call.leftovers = {(side, slot) for side, slot in call.outputs if side == "output" and _spare(call, slot)}
        if not call.parameter:
            latest.update((content(row), call) for row in call.outputs.values())


def _spare(call: Call, slot: int) -> bool:
    """MindSpore's CPU kernels never write these outputs of a batch norm, and an optimizer's only if it has to."""
    replaced = UPDATES.match(call.op_type) and any(side == "input" for side, _ in call.outputs)
    return bool((call.op_type == "BatchNorm" and slot in (1, 2)) or replaced or _UNWRITTEN.search(call.op_type))


def _mark_repeats(calls: list[Call]) -> None:
    """Activation checkpointing runs forward operators again, with the same inputs and results."""
    backward = next((call.position for call in calls if call.role == "gradient"), math.inf)
    seen: dict[Hashable, Call] = {}
    for call in calls:
        if call.op_type and not call.parameter:
            first = seen.setdefault((call.op_type, *map(content, call.rows)), call)
            if first is not call and first.role != "gradient" and call.position > backward:
                call.original = first
