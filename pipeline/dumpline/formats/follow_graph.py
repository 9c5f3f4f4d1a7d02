"""Giving a step's calls the edges of the graphs that were dumped with it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

from dumpline.formats.dumped_calls import describe
from dumpline.graph.dataflow import Dataflow
from dumpline.graph.facts import Facts
from dumpline.graph.model import CONSTANT, OPERATOR, TensorType
from dumpline.graph.step import Call, Input, StepGraph, Value
from dumpline.model.rows import Row, content_of, non_finite_in
from dumpline.model.tensors import NEG_INF, STATE_ROLES, is_float


@dataclass(frozen=True, slots=True)
class Earlier:
    """The previous dumped step of the same rank."""

    parameters: Mapping[str, Row] = field(default_factory=dict)
    """The weights, optimizer state and buffers, by name."""
    is_adjacent: bool = False
    """True if no step ran in between."""


@dataclass(slots=True)
class _Handed:
    """The non-finite results of the graphs that have run so far in this step."""

    by_content: dict[object, Value] = field(default_factory=dict)
    by_type: dict[TensorType, Value] = field(default_factory=dict)
    weights: dict[str, Value] = field(default_factory=dict)


class GraphPass(ABC):
    """One pass through one graph. A format's subclass says how its dump treats what is changed in place."""

    def __init__(
        self, step: StepGraph, name: str, dataflow: Dataflow, iteration: int, final: Mapping[int, Row]
    ) -> None:
        """`final` has the parameters as this pass left them."""
        self.step, self._name, self.dataflow, self.graph = step, name, dataflow, dataflow.graph
        self._iteration, self.final = iteration, final
        self.values: dict[tuple[int, int], Value] = {}
        self._starts: dict[int, Value] = {}
        self._last_writers = {target: node for node, slots in dataflow.updates.items() for target in slots.values()}

    @abstractmethod
    def facts_of(self, node: int) -> Facts:
        """For a node that has no rows."""

    @abstractmethod
    def finish_call(self, call: Call, node: int) -> None:
        """Adds what only this format knows, once the call has its edges."""

    def written_by(self, call: Call, node: int) -> Mapping[int, int]:
        """The parameters that the call changes in place, by input slot."""
        return self.dataflow.updates.get(node, {})

    def is_overwritten(self, call: Call, row: Row) -> bool:
        """True if an input's row shows the call's output, and not what was read."""
        return False

    def made_from(self, node: int, value: Value) -> Value | None:
        """The earlier value of this step from which unseen code made a non-finite input."""
        return None

    def wire(self, earlier: Earlier, handed: _Handed) -> None:
        graph = self.graph
        for node in range(len(graph)):
            if graph.kinds[node] != OPERATOR:
                self._starts[node] = self.values[node, 0] = self._new_value(self._call_at(node), node, 0)
            elif self.dataflow.computes(node):
                self._add_call(node)
        for node, value in self._starts.items():
            self._settle(node, value, earlier)
            self._hand_over(node, value, handed)
            self.step.sources.append(value)
        for node, slot in self.dataflow.results:
            if (result := self.values.get((node, slot))) and not result.fate:
                result.fate = "result"
                if result.row and result.non_finite:
                    handed.by_content[content_of(result.row)] = result
                    handed.by_type.update(dict.fromkeys(graph.outputs[node][slot : slot + 1], result))

    def follow(self, last: "GraphPass") -> None:
        """What a loop hands on is not dumped, but after an iteration that was all finite it is finite too."""
        outputs = {place: value for place, value in last.values.items() if value.computed}
        if any(value.non_finite != 0 for value in outputs.values()):
            return
        for value in self._starts.values():
            if value.non_finite is None and not value.follows:
                value.non_finite = 0
        for place, value in self.values.items():
            value.after = outputs.get(place)

    def _call_at(self, node: int) -> Call:
        graph = self.graph
        name, occurrence = graph.row_name(node)
        occurrence = occurrence or self._iteration * (graph.kinds[node] == OPERATOR)
        if call := self.step.by_id.get((self._name, name, occurrence)):
            return call
        call = Call(self._name, name, occurrence, graph.row_key(node), graph.op_types[node], "", self.facts_of(node))
        describe(call, self.dataflow, node)
        return call

    def _new_value(self, call: Call, node: int, slot: int) -> Value:
        # What a loop computes only once has rows only in its first iteration.
        maker = call if call.rows or not self._iteration else self.step.by_id.get((self._name, call.node, 0), call)
        value = Value(call.node, call.role, slot, maker, own_occurrence=call.occurrence)
        types = self.graph.outputs[node]
        if slot < len(types) and types[slot].dtype and not is_float(types[slot].dtype):
            value.non_finite = 0
        return value

    def _add_call(self, node: int) -> None:
        call = self._call_at(node)
        rows = {(row["side"], row["slot"]): row for row in call.rows}
        slot = 0
        while slot < max(1, len(self.graph.outputs[node])) or ("output", slot) in rows:
            value = self.values[node, slot] = self._new_value(call, node, slot)
            value.computed = True
            call.outputs.append(value.show(rows["output", slot]) if ("output", slot) in rows else value)
            slot += 1
        written = self.written_by(call, node)
        for slot in range(len(self.graph.inputs[node])):
            self._read(call, node, slot, None if slot in written else rows.get(("input", slot)))
        for slot, parameter in written.items():
            self._write(call, node, slot, parameter, rows.get(("input", slot)))
        self.step.calls.append(call)
        self.finish_call(call, node)

    def _read(self, call: Call, node: int, slot: int, row: Row | None) -> None:
        graph = self.graph
        sources = [source for source in self.dataflow.sources(graph.inputs[node][slot]) if source in self.values]
        if row and len(sources) < 2:
            inputs = [Input(slot, self._as_read(self.values[sources[0]] if sources else None, row, call), row)]
        else:
            inputs = [Input(slot, self.values[source]) for source in sources]
        for given, (source, _) in zip(inputs, sources, strict=False):
            if graph.kinds[source] == CONSTANT:
                given.literal = graph.attributes_of(source).get("value")
        if row and len({source for source, _ in sources}) == 1 < len(sources):  # one row stands for the whole tuple
            call.arguments[slot, 0] = Input(slot, inputs[0].value, row)
        else:
            call.arguments |= {(slot, element): given for element, given in enumerate(inputs)}
        call.inputs += inputs

    def _write(self, call: Call, node: int, slot: int, parameter: int, row: Row | None) -> None:
        target = self._call_at(parameter)
        # A dump with no graph can show only what was written there, so the argument has no row to hold against that.
        call.arguments[slot, 0] = Input(slot, self._new_value(target, parameter, 0))
        value = self.values[parameter, 0] = self._new_value(target, parameter, 0)
        value.computed, value.written_at = True, slot
        value.fate = "state" if value.role in STATE_ROLES else "result"
        final = self.final.get(parameter)
        if row := row or (final if self._last_writers[parameter] == node else None):
            value.show(row)
        elif final and non_finite_in(final) == 0:
            value.non_finite = 0
        call.outputs.append(value)

    def _as_read(self, value: Value | None, row: Row, reader: Call) -> Value:
        """The value as its reader's own record shows it."""
        if value is None:
            return Value(reader.node, "activation").show(row)
        if value.row is None:
            value.show(row)
        if non_finite_in(row) in (value.non_finite, None) or self.is_overwritten(reader, row):
            return value
        role = "activation" if value.computed else value.role
        differing = Value(value.name, role, 0, value.call, own_occurrence=value.own_occurrence).show(row)
        differing.non_finite_before = value.non_finite
        return differing

    def _settle(self, node: int, value: Value, earlier: Earlier) -> None:
        """Finds what a parameter or constant held as the step began, where no reader's record shows it."""
        final, before = self.final.get(node), earlier.parameters.get(value.name)
        if before and value.role in STATE_ROLES:
            value.non_finite_before = non_finite_in(before)
        if value.row:
            if final and value.role == "input" and non_finite_in(final) == value.non_finite:
                value.show(final)  # only a batch's own record says which of its rows is bad
        elif final and self.values[node, 0] is value:
            value.show(final)
        elif before and value.role in STATE_ROLES and (earlier.is_adjacent or value.non_finite_before):
            value.show(before)
        elif (final and non_finite_in(final) == 0) or self._is_stated(node):
            value.non_finite = 0  # no update turns NaN back into a number
        elif value.role == "weight":
            value.final_row = final
        if before and value.role == "constant" and value.non_finite != NEG_INF:  # a buffer, and no mask
            value.non_finite_before = non_finite_in(before)

    def _is_stated(self, node: int) -> bool:
        graph = self.graph
        return graph.kinds[node] == CONSTANT and isinstance(graph.attributes_of(node).get("value"), float | list)

    def _hand_over(self, node: int, value: Value, handed: _Handed) -> None:
        types = self.graph.outputs[node]
        if value.role == "input" and value.non_finite is None and types:
            value.follows = handed.by_type.get(types[0])
        elif value.row and value.non_finite:
            value.follows = handed.by_content.get(content_of(value.row)) or self.made_from(node, value)
        if value.role in STATE_ROLES:
            value.follows = handed.weights.get(value.name, value.follows)
            if (left := self.values[node, 0]).non_finite:
                handed.weights[value.name] = left


def follow_graphs(
    step: StepGraph, graphs: Mapping[str, Dataflow], earlier: Earlier, pass_type: type[GraphPass]
) -> list[Call]:
    """Returns the dumped calls that the graphs don't account for."""
    iterations: dict[tuple[str, int], None] = {}
    final: dict[str, dict[int, Row]] = {}
    for call in sorted(step.dumped, key=lambda call: call.rows[0]["order"]):
        graph = graphs[call.graph].graph if call.graph_node else None
        node, iteration = graph.locate(call.node, call.occurrence) if graph else (None, 0)
        if graph and node is not None and graph.kinds[node] == OPERATOR:
            iterations[call.graph, iteration] = None
        elif node is not None:
            final.setdefault(call.graph, {})[node] = call.rows[-1]

    handed, passes = _Handed(), dict[str, GraphPass]()
    for name, iteration in iterations:
        # Parameters are dumped once, at the end, so they say nothing of a loop's earlier iterations.
        left = {} if (name, 1) in iterations else final.get(name, {})
        if len(iterations) > 1:
            left = {node: row for node, row in left.items() if not _may_be_newer(row, node, graphs[name], earlier)}
        this = pass_type(step, name, graphs[name], iteration, left)
        this.wire(earlier, handed)
        if name in passes:
            this.follow(passes[name])
        passes[name] = this
    return _unaccounted(step)


def _may_be_newer(row: Row, node: int, dataflow: Dataflow, earlier: Earlier) -> bool:
    """True if another graph may have made the weight non-finite after this one read it."""
    before = earlier.parameters.get(row["node"])
    if row["role"] not in STATE_ROLES or not non_finite_in(row) or not before or non_finite_in(before):
        return False
    return not any(node in slots.values() for slots in dataflow.updates.values())


def _unaccounted(step: StepGraph) -> list[Call]:
    values = [*step.sources, *(value for call in step.calls for value in (*call.outputs, *call.read))]
    wired, shown_rows = set(step.calls), {id(value.row) for value in values}
    shown = {content_of(value.row) for value in values if value.row and value.non_finite}

    def is_shown(row: Row) -> bool:
        return id(row) in shown_rows or bool(non_finite_in(row) and content_of(row) in shown)

    return [call for call in step.dumped if call not in wired and not all(map(is_shown, call.rows))]
