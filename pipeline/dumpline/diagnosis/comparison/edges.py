"""Where each call's inputs came from: by the graph's edges where there is a graph, and else by equal values."""

import math
from collections.abc import Hashable, Mapping

from dumpline.diagnosis.comparison.calls import Call, Input, content
from dumpline.diagnosis.operators import ALLOCATES, UPDATES, is_hooked, writes_in_place
from dumpline.graph.dataflow import Dataflow
from dumpline.graph.model import CONSTANT, OPERATOR

_Placed = dict[tuple[str, int, int], Call]
"""By graph, node and turn."""


def connect(calls: list[Call], graphs: Mapping[str, Dataflow]) -> None:
    placed: _Placed = {}
    updates = [(flow.graph, written) for flow in graphs.values() for written in flow.updates.values()]
    changed = {graph.names[node] for graph, written in updates for node in written.values()}
    for call in calls:
        flow = graphs.get(call.graph)
        node, turn = flow.graph.locate(call.node, call.occurrence) if flow else (None, 0)
        if flow and node is not None:
            graph, placed[call.graph, node, turn] = flow.graph, call
            call.parameter, call.role = graph.kinds[node] != OPERATOR, flow.roles[node]
            call.stack, call.attributes = graph.stacks[node], graph.attributes[node]
            # A compiled graph that has the optimizer in it shows all that training changes.
            if call.parameter and changed and not graph.roles:
                call.given = call.as_read = call.node not in changed
    for (graph_name, node, turn), call in placed.items():
        if not call.parameter:
            _follow(call, graphs[graph_name], node, turn, placed)
    _give_endings(graphs, placed)
    _infer(calls, set(placed.values()))
    _mark_repeats(calls)


def _follow(call: Call, flow: Dataflow, node: int, turn: int, placed: _Placed) -> None:
    graph, written = flow.graph, flow.updates.get(node, {})
    compiled = not graph.roles  # MindSpore saves an input after the kernel has run, and hooks save it before
    if compiled and not UPDATES.match(call.op_type) and any(writes_in_place(call.op_type, slot) for slot in written):
        written = {slot: each for slot, each in written.items() if writes_in_place(call.op_type, slot)}
    for slot, argument in enumerate(graph.inputs[node]):
        sources = flow.sources(argument)
        recorded = call.inputs.get((slot, 0), Input()).row
        if recorded and len({source for source, _ in sources}) == 1:
            sources = sources[:1]
        for element, (source, output) in enumerate(sources):
            origin = placed.get((call.graph, source, turn)) or placed.get((call.graph, source, 0))
            read = call.inputs[slot, element] = Input(None, origin, graph.names[source], flow.roles[source])
            if graph.kinds[source] == CONSTANT:
                read.literal = graph.attributes_of(source).get("value")
            if recorded and compiled and slot in written:
                call.outputs["input", slot] = recorded
            elif recorded and len(sources) == 1:
                read.row = recorded
                if origin and all(row["side"] == "input" for row in origin.rows) and not origin.parameter:
                    origin.outputs.setdefault(("output", output), recorded)
            elif origin and (origin.as_read if origin.parameter else origin.position < call.position):
                read.row = origin.outputs.get(("output", output))
    used = {0, *(output for output, _, _ in flow.consumers.get(node, ()))}
    for side, slot in call.outputs:
        unused = slot not in used and (node, slot) not in flow.results
        if side == "output" and (ALLOCATES.match(call.op_type) or (compiled and (unused or _is_spare(call, slot)))):
            call.leftovers.add((side, slot))


def _give_endings(graphs: Mapping[str, Dataflow], placed: _Placed) -> None:
    """A parameter's row shows it as the step left it, which is what its last update wrote."""
    writers: dict[Call, tuple[Call, int]] = {}
    for (graph, node, _), call in placed.items():
        for slot, parameter in graphs[graph].updates.get(node, {}).items() if call.role == "optimizer" else ():
            if left := placed.get((graph, parameter, 0)):
                writers[left] = call, slot
    for left, (call, slot) in writers.items():
        call.outputs.setdefault(("input", slot), left.rows[-1])


def _infer(calls: list[Call], placed: set[Call]) -> None:
    """An input is the latest earlier output with the same values, or else such a parameter."""
    if len(placed) == len(calls):
        return
    parameters = {content(row): call for call in reversed(calls) if call.parameter for row in call.rows}
    latest: dict[Hashable, Call] = {}
    for call in calls:
        if call not in placed:
            for (slot, element), read in list(call.inputs.items()):
                if not read.row:
                    continue
                origin = latest.get(content(read.row))
                if _was_written(call, slot, origin):
                    call.outputs["input", slot] = read.row
                    del call.inputs[slot, element]
                elif origin := origin or parameters.get(content(read.row)):
                    read.origin, read.name, read.role = origin, origin.node, origin.role
            spare = [slot for side, slot in call.outputs if side == "output" and _is_spare(call, slot)]
            call.leftovers = {("output", slot) for slot in spare}
        if not call.parameter:
            latest.update((content(row), call) for row in call.outputs.values())


def _was_written(call: Call, slot: int, origin: Call | None) -> bool:
    """An update's inputs of its weight's size are its gradient, which some operator made, and its state."""
    counts = {row["slot"]: row["count"] for row in call.rows if row["side"] == "input"}
    state = UPDATES.match(call.op_type) and not origin and counts[slot] == counts.get(0, 0) > 1
    return not is_hooked(call.op_type) and (writes_in_place(call.op_type, slot) or state)


def _is_spare(call: Call, slot: int) -> bool:
    """MindSpore's CPU kernels never write these outputs of a batch norm, and an optimizer's only if they have to."""
    replaced = UPDATES.match(call.op_type) and any(side == "input" for side, _ in call.outputs)
    return (call.op_type == "BatchNorm" and slot in (1, 2)) or replaced or ALLOCATES.match(call.op_type)


def _mark_repeats(calls: list[Call]) -> None:
    """Activation checkpointing runs forward operators again, with the same results."""
    seen: dict[Hashable, Call] = {}
    backward = math.inf
    for call in calls:
        if call.role == "gradient":
            backward = min(backward, call.position)
        elif call.op_type and not call.parameter:
            first = seen.setdefault((call.op_type, *map(content, call.rows)), call)
            # The last of them is stopped as soon as it has read its inputs.
            seen.setdefault((call.op_type, *(content(row) for row in call.rows if row["side"] == "input")), call)
            call.original = first if first is not call and call.position > backward else None
