"""One rank's step as calls, each with what it read and what it wrote."""

import json
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from dumpline.diagnosis.flow import PHASES, Row
from dumpline.formats.recorded.layout import SETTINGS
from dumpline.model.tensors import STATE_ROLES

Name = tuple[str, str, int]
"""A call's graph, node and occurrence."""

SCALAR = -1
"""Stands for the place in a tuple of an argument that is a plain number."""


@dataclass(eq=False, slots=True)
class Input:
    row: Row | None = None
    """Its values as they were read, if any record shows them."""
    origin: "Call | None" = None
    """The operator or parameter that it came from, if that was dumped."""
    name: str = ""
    role: str = ""
    literal: Any = None
    """A constant's value, where the dump states it."""


@dataclass(eq=False, slots=True)
class Call:
    """One run of an operator, or a parameter or constant, which has only an output."""

    graph: str
    node: str
    occurrence: int
    key: str
    op_type: str
    role: str
    parameter: bool
    position: int = 0
    stack: str = ""
    attributes: str = "{}"
    rows: list[Row] = field(default_factory=list)
    inputs: dict[tuple[int, int], Input] = field(default_factory=dict)
    """By slot, and by place in a tuple."""
    outputs: dict[tuple[str, int], Row] = field(default_factory=dict)
    """By side and slot: an input that was saved after the operator changed it is an output."""
    leftovers: set[tuple[str, int]] = field(default_factory=set)
    """The outputs that may hold whatever was in memory."""
    as_read: bool = False
    """Whether it is a parameter whose row shows it as it was read, and not as the step left it."""
    given: bool = False
    """Whether it is one that training doesn't compute, such as the data."""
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


def calls_of(rows: list[Row]) -> list[Call]:
    """In the order in which they ended, with no edges yet."""
    calls: dict[Name, Call] = {}
    for row in rows:
        name = row["graph"], row["node"], row["occurrence"]
        if name not in calls:
            calls[name] = Call(*name, row["key"], row["op_type"], row["role"], row["op_type"] == "Parameter")
        _add(calls[name], row)
    if any(call.op_type for call in calls.values()):
        listed = sorted(calls.values(), key=lambda call: call.rows[-1]["order"])
    else:  # files with no recorded order
        listed = sorted(calls.values(), key=lambda call: PHASES[call.role])
    for position, call in enumerate(listed):
        call.position = position
    return listed


def _add(call: Call, row: Row) -> None:
    call.rows.append(row)
    details = row["details"] or ""
    if call.parameter:
        call.outputs["output", row["slot"]] = row
        call.as_read = row["side"] == "input" or row["role"] not in STATE_ROLES
        call.given = row["role"] in ("input", "constant") and '"buffer"' not in details
    elif row["side"] == "output":
        call.outputs["output", row["slot"]], call.role = row, row["role"]
    else:
        call.inputs[row["slot"], 0] = Input(row)
    if '"scalars"' in details or '"lr"' in details:
        told = json.loads(details)
        scalars = told.get("scalars") or {name: told.get(name) for name in SETTINGS}
        for place, (name, number) in enumerate(scalars.items() if isinstance(scalars, dict) else enumerate(scalars)):
            call.inputs[place, SCALAR] = Input(name=name if name in SETTINGS else "", role="constant", literal=number)
