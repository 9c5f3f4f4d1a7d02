"""How the calls of one msprobe step nest, and which backward call belongs to which forward one."""

import json
from dataclasses import dataclass

from dumpline.formats.msprobe.facts import WEIGHT_GRADIENTS
from dumpline.graph.step import Call, details_of
from dumpline.model.rows import Row


@dataclass(eq=False, slots=True)
class Record:
    call: Call
    inputs: list[Row]
    outputs: list[Row]
    parameters: list[Call]
    parent: "Record | None" = None
    """The nearest recorded call that was running all through this one."""
    forward: "Record | None" = None
    backward: "Record | None" = None
    """The two name each other. Weight gradients have a `forward`, but are not its `backward`."""
    children: int = 0

    @property
    def position(self) -> int:
        return self.call.position

    @property
    def role(self) -> str:
        return self.call.role

    @property
    def gives_weight_gradients(self) -> bool:
        return self.call.op_type.endswith(f".{WEIGHT_GRADIENTS}")

    @property
    def outermost(self) -> "Record":
        record = self
        while record.parent:
            record = record.parent
        return record

    def only_overwrites(self, row: Row) -> bool:
        """True if an input is a buffer for the result."""
        argument = str(details_of(row).get("argument", row["slot"])).partition(".")[0]
        return argument == "out" or (argument == "0" and "overwrites" in self.call.traits)


def records_of(calls: list[Call]) -> list[Record]:
    """In the order in which they ended. A module's parameters come just before it."""
    records: dict[tuple[str, str], Record] = {}
    parameters: list[Call] = []
    for call in calls:
        if call.kind == "parameter":
            parameters.append(call)
            continue
        inputs, outputs = ([row for row in call.rows if row["side"] == side] for side in ("input", "output"))
        records[call.graph, call.node] = Record(call, inputs, outputs, parameters)
        parameters = []
    for (graph, _), record in records.items():
        stated = json.loads(record.call.attributes)
        record.forward = records.get((graph, stated.get("forward", "")))
        if record.forward and not record.gives_weight_gradients:
            record.forward.backward = record
        parent = records.get((graph, stated.get("parent", "")))
        record.parent = parent if parent and parent.position > record.position else None
    for record in records.values():
        around = record.forward
        while around and not record.parent:
            if around.backward and around.backward.position > record.position:
                record.parent = around.backward
            around = around.parent
        if record.parent:
            record.parent.children += 1
    return list(records.values())
