"""The start of every step graph: a call for each node that has rows, with no edges yet."""

from collections.abc import Mapping, Sequence

from dumpline.formats.recorded.layout import SETTINGS
from dumpline.graph.dataflow import Dataflow
from dumpline.graph.facts import Coverage, Facts
from dumpline.graph.step import PHASES, SCALAR, Call, CallId, Input, StepGraph, Value
from dumpline.model.rows import Row
from dumpline.model.tensors import STATE_ROLES


def begin_graph(
    coverage: Coverage, rows: Sequence[Row], facts: Sequence[Facts], graphs: Mapping[str, Dataflow]
) -> StepGraph:
    calls: dict[CallId, Call] = {}
    for row, stated in zip(rows, facts, strict=True):
        call_id = row["graph"], row["node"], row["occurrence"]
        if (call := calls.get(call_id)) is None:
            call = calls[call_id] = Call(*call_id, row["key"], row["op_type"], row["role"], stated)
        call.rows.append(row)
        if stated.kind == "parameter":
            call.as_read = row["side"] == "input" or row["role"] not in STATE_ROLES
            call.given = row["role"] in ("input", "constant") and not stated.buffer
        elif row["side"] == "output":
            call.role = row["role"]
    for call in calls.values():
        _add_numbers(call)
        dataflow = graphs.get(call.graph)
        if dataflow and (node := dataflow.graph.locate(call.node, call.occurrence)[0]) is not None:
            describe(call, dataflow, node)
    if all(call.kind == "file" for call in calls.values()):  # they have no recorded order
        dumped = sorted(calls.values(), key=lambda call: PHASES[call.role])
    else:
        dumped = sorted(calls.values(), key=lambda call: call.rows[-1]["order"])
    for position, call in enumerate(dumped):
        call.position = position
    return StepGraph(coverage, dumped)


def describe(call: Call, dataflow: Dataflow, node: int) -> None:
    graph = dataflow.graph
    call.graph_node, call.role = graph.names[node], dataflow.roles[node]
    call.stack, call.attributes = graph.stacks[node], graph.attributes[node]


def _add_numbers(call: Call) -> None:
    """The arguments that are plain numbers, and an update's settings."""
    if not any('"scalars"' in details or '"lr"' in details for row in call.rows if (details := row["details"])):
        return
    numbers = call.details.get("scalars") or {name: call.details.get(name) for name in SETTINGS}
    for place, (name, number) in enumerate(numbers.items() if isinstance(numbers, dict) else enumerate(numbers)):
        call.arguments[place, SCALAR] = Input(place, Value(name if name in SETTINGS else "", "constant"), None, number)
