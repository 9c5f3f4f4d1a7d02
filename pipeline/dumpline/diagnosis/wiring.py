"""Joining a step's rows into a flow: by the graph's edges, wherever there is a graph."""

from collections.abc import Mapping

from dumpline.diagnosis.flow import Call, Flow, Row, Value, kinds_in, signature
from dumpline.diagnosis.hooked_wiring import wire_hooked
from dumpline.diagnosis.inference import infer
from dumpline.diagnosis.operators import is_hooked
from dumpline.diagnosis.twins import pair_twins
from dumpline.graph.dataflow import Dataflow
from dumpline.graph.model import CONSTANT, OPERATOR, TensorType
from dumpline.model.tensors import NEG_INF, RUNNING_STATISTICS, STATE_ROLES, is_float

_Slots = dict[tuple[int, str, int], Row]
"""One turn's rows by node, side and slot."""
_BOOKKEEPING = ("AddN", "Assemble", "Rescale", "Seed", RUNNING_STATISTICS)
"""The types of the Recorder's nodes that are neither an operator nor a module."""


def wire(rows: list[Row], graphs: Mapping[str, Dataflow], before: Mapping[str, Row], adjacent: bool) -> Flow:
    """`before` holds the parameters as the previous dumped step left them; `adjacent`, whether it was the last step."""
    if any(map(is_hooked, {row["op_type"] for row in rows})):
        return wire_hooked(rows, graphs, before)
    turns: dict[tuple[str, int], _Slots] = {}
    final: dict[str, dict[int, Row]] = {}
    for row in rows:
        dataflow = graphs.get(row["graph"])
        node, turn = dataflow.graph.locate(row["node"], row["occurrence"]) if dataflow else (None, 0)
        if dataflow and node is not None and dataflow.graph.kinds[node] == OPERATOR:
            turns.setdefault((row["graph"], turn), {})[node, row["side"], row["slot"]] = row
        elif node is not None:
            final.setdefault(row["graph"], {})[node] = row

    flow, results = Flow(), _Results()
    if any(each.graph.roles for each in graphs.values()):
        flow.maker = "recorder"
        flow.micro_batches = 1 + max(row["occurrence"] * bool(row["graph"]) for row in rows)
    elif not any(row["op_type"] for row in rows):
        flow.maker = "plain"
    passes: dict[str, _Turn] = {}
    for (graph, turn), slots in turns.items():
        # Parameters are dumped once, at the end, so they say nothing of a loop's earlier turns.
        ending = {} if (graph, 1) in turns else final.get(graph, {})
        if len(turns) > 1:  # another graph may have updated a weight since this one read it
            ending = {node: row for node, row in ending.items() if not _may_be_newer(row, node, graphs[graph], before)}
        this = _Turn(graphs[graph], turn, slots, ending, flow)
        this.wire(before, adjacent, results)
        if graph in passes:
            this.follow(passes[graph])
        passes[graph] = this

    values = [*flow.sources, *(value for call in flow.calls for value in call.outputs)]
    values += [value for call in flow.calls for _, value in call.inputs]
    placed = {id(row) for slots in turns.values() for row in slots.values()}
    placed |= {id(value.row) for value in values}
    shown = {signature(value.row) for value in values if value.row and value.kinds}
    rest = [row for row in rows if id(row) not in placed and not (kinds_in(row) and signature(row) in shown)]
    infer(rest, before, flow)
    pair_twins(flow)
    return flow


def _may_be_newer(row: Row, node: int, dataflow: Dataflow, before: Mapping[str, Row]) -> bool:
    if row["role"] not in STATE_ROLES or not kinds_in(row) or row["node"] not in before:
        return False
    return not kinds_in(before[row["node"]]) and not any(node in each.values() for each in dataflow.updates.values())


class _Results:
    """The non-finite results of the graphs that have run so far in this step."""

    def __init__(self) -> None:
        self.by_value: dict[tuple[object, ...], Value] = {}
        self.by_type: dict[TensorType, Value] = {}
        self.by_name: dict[str, Value] = {}
        """The weights, which all graphs share."""


class _Turn:
    """One pass through one graph."""

    def __init__(self, dataflow: Dataflow, turn: int, slots: _Slots, ending: Mapping[int, Row], flow: Flow) -> None:
        self._dataflow, self._graph, self._turn = dataflow, dataflow.graph, turn
        self._slots, self._ending, self._flow = slots, ending, flow
        self._values: dict[tuple[int, int], Value] = {}
        self._starts: dict[int, Value] = {}
        self._last_writers = {each: node for node, slots in dataflow.updates.items() for each in slots.values()}

    def wire(self, before: Mapping[str, Row], adjacent: bool, results: _Results) -> None:
        graph = self._graph
        for node in range(len(graph)):
            if graph.kinds[node] != OPERATOR:
                self._starts[node] = self._values[node, 0] = self._new(node, 0)
            elif self._dataflow.computes(node):
                self._call(node)
        for node, value in self._starts.items():
            self._settle(node, value, earlier := before.get(value.name), adjacent)
            if earlier and value.role == "constant" and value.kinds != NEG_INF:  # a buffer, and no mask
                value.earlier = kinds_in(earlier)
            if value.role == "input" and value.kinds is None and graph.outputs[node]:
                value.follows = results.by_type.get(graph.outputs[node][0])
            elif value.row and value.kinds:
                value.follows = results.by_value.get(signature(value.row)) or self._made_from(node, value)
            if value.role in STATE_ROLES:
                value.follows = results.by_name.get(value.name, value.follows)
                if (left := self._values[node, 0]).kinds:
                    results.by_name[value.name] = left
            self._flow.sources.append(value)
        for node, slot in self._dataflow.results:
            if (result := self._values.get((node, slot))) and not result.end:
                result.end = "result"
                if result.row and result.kinds:
                    results.by_value[signature(result.row)] = result
                    results.by_type.update(dict.fromkeys(graph.outputs[node][slot : slot + 1], result))

    def follow(self, last: "_Turn") -> None:
        """MindSpore doesn't dump what a loop hands on, but after a turn that was all finite it is finite too."""
        outputs = {place: value for place, value in last._values.items() if value.produced}
        if any(value.kinds != 0 for value in outputs.values()):
            return
        for value in self._starts.values():
            if value.kinds is None and not value.follows:
                value.kinds = 0
        for place, value in self._values.items():
            value.after = outputs.get(place)

    def _made_from(self, node: int, value: Value) -> Value | None:
        """A recorded input that is not finite is put down to an earlier module's result that is not finite either."""
        graph = self._graph
        names = graph.attributes_of(node).get("after") if graph.roles and value.kinds != NEG_INF else None
        for name in reversed(names) if isinstance(names, list) else ():
            if (maker := graph.locate(str(name), value.occurrence)[0]) is None:
                continue
            for slot in range(len(graph.outputs[maker])):
                if (result := self._values.get((maker, slot))) and result.kinds not in (None, 0, NEG_INF):
                    return result
        return None

    def _new(self, node: int, slot: int) -> Value:
        name, occurrence = self._graph.row_name(node)
        turn = occurrence or self._turn * (self._graph.kinds[node] == OPERATOR)
        value = Value(name, self._dataflow.roles[node], slot, turn=turn)
        types = self._graph.outputs[node]
        if slot < len(types) and types[slot].dtype and not is_float(types[slot].dtype):
            value.kinds = 0
        return value

    def _call(self, node: int) -> None:
        graph, dataflow = self._graph, self._dataflow
        name = graph.row_name(node)[0]
        call = Call(name, graph.row_key(node), graph.op_types[node], dataflow.roles[node], graph.stacks[node])
        if graph.roles and call.role in ("activation", "gradient"):
            attributes = graph.attributes_of(node)
            call.is_module = not {"operator", "weight"} & attributes.keys() and call.op_type not in _BOOKKEEPING
            call.operators = tuple(listed) if isinstance(listed := attributes.get("operators"), list) else ()
        slot = 0
        while slot < max(1, len(graph.outputs[node])) or (node, "output", slot) in self._slots:
            value = self._values[node, slot] = self._new(node, slot)
            value.produced, value.end = True, "state" if call.op_type == RUNNING_STATISTICS else ""
            if row := self._slots.get((node, "output", slot)):
                value.show(row)
            call.outputs.append(value)
            slot += 1

        written = dataflow.updates.get(node, {})
        for slot, argument in enumerate(graph.inputs[node]):
            if graph.roles and (node, slot) in graph.controls:  # a module's argument that only its children read
                continue
            values = [self._values[each] for each in dataflow.sources(argument) if each in self._values]
            row = self._slots.get((node, "input", slot))
            if row and slot not in written:
                values = (
                    [self._as_read(values[0] if len(values) == 1 else None, row, call)] if len(values) < 2 else values
                )
            call.inputs += [(slot, value) for value in values]
        for slot, parameter in written.items():
            # Inputs are saved after the kernel has run, so this one shows what was written.
            value = self._values[parameter, 0] = self._new(parameter, 0)
            value.produced, value.end = True, "state" if value.role in STATE_ROLES else "result"
            ending = self._ending.get(parameter)
            is_last = self._last_writers[parameter] == node
            if row := self._slots.get((node, "input", slot)) or (ending if is_last else None):
                value.show(row)
            elif graph.roles:  # the step's end shows a later update's work, but this one's output is its change
                value.kinds = call.outputs[0].kinds
            elif ending and kinds_in(ending) == 0:
                value.kinds = 0
            call.outputs.append(value)
        self._flow.calls.append(call)

    def _as_read(self, value: Value | None, row: Row, call: Call) -> Value:
        """The value as its reader's own record shows it."""
        if value and value.row is None:
            value.show(row)
        if value and kinds_in(row) in (value.kinds, None):
            return value
        overwritten = any(each.row and signature(each.row) == signature(row) for each in call.outputs)
        if value and overwritten and not self._graph.roles:
            return value  # MindSpore saves inputs after the call, and the Recorder before it
        differing = Value(
            value.name if value else call.node, "activation" if not value or value.produced else value.role
        )
        differing.show(row)
        differing.turn = value.turn if value else None
        differing.earlier = value.kinds if value else None
        return differing

    def _settle(self, node: int, value: Value, earlier: Row | None, adjacent: bool) -> None:
        """What a parameter or constant held as the step began, where no reader's record shows it."""
        last = self._ending.get(node)
        if value.role in STATE_ROLES and earlier:
            value.earlier = kinds_in(earlier)
        if value.row and not (last and value.role == "input" and kinds_in(last) == value.kinds):
            return  # only a batch's own record says which of its rows is bad
        if last and self._values[node, 0] is value:
            value.show(last)
        elif earlier and value.role in STATE_ROLES and (adjacent or value.earlier):
            value.show(earlier)
        elif (last and kinds_in(last) == 0) or (
            self._graph.kinds[node] == CONSTANT
            and isinstance(self._graph.attributes_of(node).get("value"), float | list)
        ):  # no update turns NaN back into a number
            value.kinds = 0
        elif value.role == "weight":
            value.later = last
