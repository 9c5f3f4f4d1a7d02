"""Guessing the edges that a dump lacks: an input is the latest earlier output with the same values."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Generic, TypeVar

from dumpline.graph.step import Call, Fate, Input, StepGraph, Value
from dumpline.model.rows import Row, content_of, non_finite_in
from dumpline.model.tensors import NAN, NEG_INF, POS_INF, STATE_ROLES

T = TypeVar("T")


def view_key(count: int, low: object, high: object, norm: object) -> Hashable:
    """Equal for a tensor and its views. Empty where these statistics say too little."""
    if not (isinstance(high, float | int) and isinstance(low, float | int)) or not (high > low or count == 1):
        return ()
    return count, high, low, f"{norm:.3g}" if isinstance(norm, float) else None


class Producers(Generic[T]):
    """Which call made a tensor, in a dump that records neither edges nor views. The keys come from `view_key`."""

    def __init__(self) -> None:
        self._latest: dict[Hashable, T | None] = {}

    def add_parameter(self, key: Hashable, parameter: T) -> None:
        """Two parameters that look alike cannot be told apart."""
        self._latest[key] = None if key in self._latest else parameter

    def add_output(self, key: Hashable, output: T, *, of_module: bool) -> None:
        """A module hands on what a call inside it made."""
        if not (of_module and key in self._latest):
            self._latest[key] = output

    def find(self, key: Hashable) -> T | None:
        return self._latest.get(key) if key else None


def wire_by_value(
    graph: StepGraph, calls: list[Call], earlier: Mapping[str, Row], is_spare: Callable[[Call, int], bool]
) -> None:
    """Adds the calls that no graph places. `earlier` has the parameters as the previous dumped step left them."""
    matcher = _Matcher(graph, earlier)
    remaining = [call for call in calls if call.kind != "parameter" or not matcher.add_parameter(call)]
    for call in remaining:
        if call.node not in matcher.written:
            matcher.add_call(call)
            slots = (row["slot"] for row in call.rows if row["side"] == "output")
            call.uninitialised = {slot for slot in slots if is_spare(call, slot)}
    _mark_spared([row for call in calls for row in call.rows], graph)


def mark_recomputed(calls: Iterable[Call]) -> None:
    """Activation checkpointing runs forward calls again during the backward pass, with the same results."""
    seen: dict[Hashable, Call] = {}
    backward = math.inf
    for call in calls:
        if call.role == "gradient":
            backward = min(backward, call.position)
        elif not call.facts.is_tensor:
            first = seen.setdefault((call.op_type, *map(content_of, call.rows)), call)
            # The last of them is stopped as soon as it has read its inputs.
            seen.setdefault((call.op_type, *(content_of(row) for row in call.rows if row["side"] == "input")), call)
            if first is not call and call.position > backward:
                call.original = call.original or first


class _Matcher:
    def __init__(self, graph: StepGraph, earlier: Mapping[str, Row]) -> None:
        self._graph, self._earlier = graph, earlier
        self._latest: dict[Hashable, Value] = {}
        self._state: dict[Hashable, Call] = {}
        """The weights and optimizer state, by their content as the step left them."""
        self.written: set[str] = set()
        """The parameters that an update is seen to have made non-finite."""

    def add_parameter(self, call: Call) -> bool:
        """Returns True if it held its values all through the step, as an input does, or a mask kept as a weight."""
        row = call.rows[-1]
        earlier = self._earlier.get(call.node)
        is_kept_mask = non_finite_in(row) == NEG_INF and (earlier is None or non_finite_in(earlier) == NEG_INF)
        if row["role"] in STATE_ROLES and not is_kept_mask:
            self._state.setdefault(content_of(row), call)
            return False
        value = self._latest[content_of(row)] = self._value(row, call, "unseen")
        self._graph.sources.append(value)
        return True

    def add_call(self, call: Call) -> None:
        call.wired = False
        for row in call.rows:
            if row["side"] == "input":
                self._read(call, row)
            elif not (call.kind == "update" and (call.inputs or self._state)):
                is_state = row["role"] in STATE_ROLES and call.facts.is_tensor
                value = self._latest[content_of(row)] = self._value(row, call, "state" if is_state else "unseen")
                value.computed = True
                call.outputs.append(value)
        _settle_update(call)
        self._graph.calls.append(call)

    def _read(self, call: Call, row: Row) -> None:
        value, parameter = self._latest.get(content_of(row)), self._state.get(content_of(row))
        if self._was_written(call, row, value, parameter):
            self._write(call, row, parameter)
            return
        if value is None:
            began = self._earlier.get(parameter.node) if parameter else None
            if non_finite_in(row) and began and not non_finite_in(began):
                parameter = None  # tensors that are all NaN look alike, and this one began the step finite
            # An operator's role says nothing of its inputs'.
            shown = parameter.rows[-1] if parameter else row | {"role": "activation"}
            value = self._latest[content_of(row)] = self._value(shown, parameter, "")
        value.fate = "" if value.fate == "unseen" else value.fate
        call.take(Input(row["slot"], value, row))

    def _was_written(self, call: Call, row: Row, match: Value | None, parameter: Call | None) -> bool:
        """Inputs are saved after the kernel has run, so one that it changed in place shows what was written."""
        if call.facts.operator.writes_in_place(row["slot"]):
            return True
        if call.kind != "update":
            return False
        if non_finite_in(row):
            return match is None and parameter is not None
        # An update's inputs of its weight's size are its gradient, which some operator made, and its state.
        like_weight = row["count"] == call.rows[0]["count"] > 1 and call.rows[0]["slot"] == 0
        return like_weight and not (match and match.computed) and (parameter is not None or not self._state)

    def _write(self, call: Call, row: Row, parameter: Call | None) -> None:
        written = self._value(parameter.rows[-1] if parameter else row, parameter, "state").show(row)
        written.computed, written.written_at = True, row["slot"]
        call.outputs.append(written)
        # No update turns NaN back into a number.
        read = Value(written.name, written.role, non_finite=None if written.non_finite else written.non_finite)
        call.inputs.append(Input(row["slot"], read))
        if parameter and written.non_finite:
            self.written.add(parameter.node)

    def _value(self, row: Row, call: Call | None, fate: Fate) -> Value:
        value = Value(row["node"], row["role"], row["slot"], call, fate=fate).show(row)
        if earlier := self._earlier.get(row["node"]):
            value.non_finite_before = non_finite_in(earlier)
        return value


def _settle_update(call: Call) -> None:
    """A finite input as large as what an update made non-finite is its gradient, which is then not to blame."""
    sizes = {value.row["count"] for value in call.outputs if value.row and value.fate == "state"}
    if any(value.row and value.non_finite == 0 and value.row["count"] in sizes for value in call.read):
        for value in call.read:
            value.non_finite = value.non_finite if value.row else 0


def _mark_spared(rows: list[Row], graph: StepGraph) -> None:
    """What nothing is seen to read did no harm if the gradients and weights stayed finite, unless it is the loss.

    An operator that could have dropped it must have run after it.
    """
    learning = [row for row in rows if row["role"] in ("gradient", *STATE_ROLES)]
    if not any(row["role"] == "gradient" for row in learning) or any(non_finite_in(row) != 0 for row in learning):
        return
    if any(non_finite_in(row) and row["count"] == 1 and row["side"] == "output" for row in rows):
        return
    droppable = 0
    for call in (call for call in reversed(graph.calls) if not call.wired and call.role == "activation"):
        if "drops" in call.traits:
            droppable |= NAN | POS_INF | NEG_INF
        elif "softmax" in call.traits:
            droppable |= NEG_INF
        unread: Fate = "unseen" if call.outputs else ""
        for value in call.outputs or call.read:
            if value.non_finite and not value.non_finite & ~droppable and value.fate == unread:
                value.fate = "spared"
