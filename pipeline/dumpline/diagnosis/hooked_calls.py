"""The calls that hooks recorded in one step, and how they nest."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby

from dumpline.diagnosis.flow import Row, details_of
from dumpline.diagnosis.operators import OVERWRITES
from dumpline.graph.dataflow import Dataflow


@dataclass(eq=False, slots=True)
class Hooked:
    node: str
    key: str
    op_type: str
    role: str
    position: int
    """In the order in which calls ended."""
    inputs: list[Row]
    outputs: list[Row]
    parameters: list[Row]
    stack: str = ""
    parent: "Hooked | None" = None
    """The nearest recorded call that was running all through this one."""
    forward: "Hooked | None" = None
    backward: "Hooked | None" = None
    """Each other's twins. Weight gradients have a `forward`, but are not its `backward`."""
    children: int = 0

    @property
    def gives_weight_gradients(self) -> bool:
        return self.role == "gradient" and not self.inputs and "parameter" in details_of(self.outputs[0])

    def only_overwrites(self, row: Row) -> bool:
        """Whether an input is a buffer for the result."""
        argument = str(details_of(row).get("argument", row["slot"])).partition(".")[0]
        return argument == "out" or (argument == "0" and OVERWRITES.match(self.op_type))


def hooked_calls(rows: list[Row], graphs: Mapping[str, Dataflow]) -> list[Hooked]:
    """A module's parameters are the rows just before its own."""
    calls: dict[tuple[str, str], Hooked] = {}
    parameters: list[Row] = []
    for which, grouped in groupby(rows, key=lambda row: (row["graph"], row["node"])):
        own = list(grouped)
        if own[0]["op_type"] == "Parameter":
            parameters += own
            continue
        inputs, outputs = ([row for row in own if row["side"] == side] for side in ("input", "output"))
        first = (outputs or inputs)[0]
        calls[which] = Hooked(
            which[1], first["key"], first["op_type"], first["role"], len(calls), inputs, outputs, parameters
        )
        parameters = []

    def attributes(graph_name: str, name: str) -> dict[str, str]:
        graph = graphs[graph_name].graph if graph_name in graphs else None
        return graph.attributes_of(graph.positions[name]) if graph and name in graph.positions else {}

    for (graph_name, name), call in calls.items():
        found = attributes(graph_name, name)
        if graph_name in graphs:
            graph = graphs[graph_name].graph
            call.stack = graph.stacks[graph.positions[name]] if name in graph.positions else ""
        call.forward = calls.get((graph_name, found.get("forward", "")))
        if call.forward and not call.gives_weight_gradients:
            call.forward.backward = call
        parent = calls.get((graph_name, found.get("parent", "")))
        call.parent = parent if parent and parent.position > call.position else None
    for call in calls.values():
        around = call.forward
        while around and not call.parent:
            if around.backward and around.backward.position > call.position:
                call.parent = around.backward
            around = around.parent
        if call.parent:
            call.parent.children += 1
    return list(calls.values())
