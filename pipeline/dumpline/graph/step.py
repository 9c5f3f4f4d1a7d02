"""One rank's step as calls, and the values that pass between them."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from dumpline.graph.facts import Coverage, Facts, Kind
from dumpline.model.operators import Trait
from dumpline.model.rows import Row, non_finite_in

PHASES = {"constant": 0, "input": 0, "activation": 1, "gradient": 2, "optimizer": 3, "weight": 3}
"""The order of roles within a training step."""
SCALAR = -1
"""Stands for the element of an argument that is a plain number."""

Fate = Literal["", "result", "state", "unseen", "spared"]
"""How a value leaves its step.
 `unseen`: the dump doesn't show. `spared`: the same, but the gradients stayed finite."""
CallId = tuple[str, str, int]
"""A call's graph, node and occurrence."""


@dataclass(eq=False, slots=True)
class Value:
    name: str
    role: str
    slot: int = 0
    call: "Call | None" = None
    """The call that made it or, for any version of a parameter, that parameter."""
    computed: bool = False
    """True if a call of this step produces it."""
    fate: Fate = ""
    row: Row | None = None
    non_finite: int | None = None
    """The kinds of non-finite value in it as bits, or None if the dump doesn't show."""
    written_at: int | None = None
    """For what a call wrote in place, the slot of that input."""
    is_argument: bool = False
    """True if it is known only as an argument of the call whose name it has."""
    follows: "Value | None" = None
    """What it was before it passed to this graph, or through code that was not recorded."""
    non_finite_before: int | None = None
    """For a weight, its `non_finite` at the previous dumped step."""
    after: "Value | None" = None
    """For one that no recorded call produced, the last finite output of its size. In a loop, the last iteration's."""
    final_row: Row | None = None
    """For a weight that the dump doesn't show as it was read, how the step left it."""
    micro_batch: int = 0
    own_occurrence: int | None = None
    """That of its node, where a graph says. Its row may be that of a reader in another."""

    @property
    def occurrence(self) -> int:
        if self.own_occurrence is not None:
            return self.own_occurrence
        return self.row["occurrence"] if self.row else 0

    @property
    def facts(self) -> Facts:
        return self.call.facts if self.call else _NO_FACTS

    @property
    def uninitialised(self) -> bool:
        """True if it may hold whatever was in memory."""
        return bool(self.call and self.written_at is None and self.slot in self.call.uninitialised)

    def show(self, row: Row) -> "Value":
        self.row, self.non_finite = row, non_finite_in(row)
        return self


@dataclass(eq=False, slots=True)
class Input:
    slot: int
    value: Value
    record: Row | None = None
    """The reader's own row for it."""
    literal: Any = None
    """A constant's value, where the dump states it."""

    @property
    def name(self) -> str:
        """That of the node or setting that it comes from. Empty if that is unknown."""
        call = self.value.call
        return call.graph_node or call.node if call else "" if self.record else self.value.name

    @property
    def role(self) -> str:
        return self.value.role if self.value.call or not self.record else ""

    @property
    def origin(self) -> "Call | None":
        """The call or parameter that it came from, if that was dumped."""
        call = self.value.call
        return call if call and call.rows else None

    @property
    def row(self) -> Row | None:
        """Its values as they were read, if any record shows them."""
        origin, value = self.origin, self.value
        if self.record or not origin:
            return self.record or value.row
        if origin.is_parameter and not origin.as_read:  # its own row shows it as the step left it
            return None if value.row is origin.rows[-1] and value.written_at is None else value.row
        return value.row or origin.results.get(("output", value.slot))


@dataclass(eq=False)
class Call:
    """One run of an operator, module, collective or update; or a parameter or constant, which has only an output."""

    graph: str
    node: str
    occurrence: int
    key: str
    op_type: str
    role: str
    facts: Facts
    stack: str = ""
    attributes: str = "{}"
    graph_node: str = ""
    """Its name in the stored graph, if that has it."""
    rows: list[Row] = field(default_factory=list)
    """Its own, which are none if it was not dumped."""
    position: int = 0
    """Among the step's dumped calls."""
    arguments: dict[tuple[int, int], Input] = field(default_factory=dict)
    """What it was called with, by slot and by element of a tuple."""
    inputs: list[Input] = field(default_factory=list)
    """What its outputs depend on. That leaves out some arguments, and adds what a backward call has saved."""
    outputs: list[Value] = field(default_factory=list)
    uninitialised: set[int] = field(default_factory=set)
    """The output slots that may hold whatever was in memory."""
    wired: bool = True
    """False if no graph gave its edges, so that it may have read more than `inputs`."""
    forward: "Call | None" = None
    """For a backward call, its forward one, where the dump says."""
    original: "Call | None" = None
    """The earlier call whose work it does again in the backward pass."""
    as_read: bool = False
    """True for a parameter whose row shows it as it was read, and not as the step left it."""
    given: bool = False
    """True for a parameter that training doesn't compute, such as the data."""

    @property
    def id(self) -> CallId:
        return self.graph, self.node, self.occurrence

    @property
    def kind(self) -> Kind:
        return self.facts.kind

    @property
    def is_parameter(self) -> bool:
        return self.facts.kind == "parameter"

    @property
    def traits(self) -> frozenset[Trait]:
        return self.facts.operator.traits

    @property
    def read(self) -> list[Value]:
        return [given.value for given in self.inputs]

    @property
    def blind(self) -> bool:
        """True if it read something of which there is neither an edge nor a record."""
        if self.wired:
            return False
        shown = sum(1 for value in self.read if value.row or value.non_finite == 0)
        return not shown or shown <= max(given.slot for given in self.inputs)

    @cached_property
    def details(self) -> dict[str, Any]:
        """What the dump says of its first output beside the statistics."""
        return details_of(next((row for row in self.rows if row["side"] == "output"), None))

    @cached_property
    def results(self) -> dict[tuple[str, int], Row]:
        """The rows that show what it wrote, by side and slot. An input that it changed in place is among them."""
        if self.kind == "parameter":
            return {("output", row["slot"]): row for row in self.rows}
        found = {("output", row["slot"]): row for row in self.rows if row["side"] == "output"}
        shown_by_readers = not found
        for value in self.outputs:
            if value.row and value.written_at is not None:
                found["input", value.written_at] = value.row
            elif value.row and shown_by_readers:
                found["output", value.slot] = value.row
        return found

    def is_uninitialised(self, result: tuple[str, int]) -> bool:
        return result[0] == "output" and result[1] in self.uninitialised

    def take(self, given: Input) -> None:
        self.arguments[given.slot, 0] = given
        self.inputs.append(given)


@dataclass(eq=False)
class StepGraph:
    coverage: Coverage
    dumped: list[Call] = field(default_factory=list)
    """The calls and parameters that have rows, in the order in which they ended."""
    calls: list[Call] = field(default_factory=list)
    """Those that make values, dumped or not. Each comes after those that it reads from."""
    sources: list[Value] = field(default_factory=list)
    """Parameters and constants, as the step began."""
    micro_batches: int = 1

    @cached_property
    def by_id(self) -> dict[CallId, Call]:
        return {call.id: call for call in self.dumped}

    @cached_property
    def readers(self) -> dict[Call, list[Call]]:
        """For each call or parameter, the calls that take its values as arguments."""
        readers: dict[Call, list[Call]] = {}
        for call in dict.fromkeys([*self.calls, *self.dumped]):
            for given in call.arguments.values():
                if given.value.call:
                    readers.setdefault(given.value.call, []).append(call)
        return readers

    @cached_property
    def updates(self) -> dict[str, Call]:
        """For each weight, the last call of an optimizer that writes it."""
        writers = (call for call in self.calls if call.role == "optimizer")
        return {value.name: call for call in writers for value in call.outputs if value.written_at is not None}

    def call_of(self, row: Row) -> Call:
        return self.by_id[row["graph"], row["node"], row["occurrence"]]


def details_of(row: Row | None) -> dict[str, Any]:
    details: dict[str, Any] = json.loads(row["details"] or "{}") if row else {}
    return details


_NO_FACTS = Facts("file")
