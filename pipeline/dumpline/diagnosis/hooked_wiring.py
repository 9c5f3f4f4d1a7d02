"""Joining hooked calls into a flow.

Hooks miss views, casts and the inside of many backward calls, and at the module level all that runs between modules.
So an input is the latest value that looks the same or, failing that, comes of the latest one that could explain it.
"""

from collections.abc import Mapping

from dumpline.diagnosis.flow import Call, Flow, Row, Value, kinds_in, overflows
from dumpline.diagnosis.hooked_calls import Hooked, hooked_calls
from dumpline.diagnosis.operators import ALLOCATES, DROPS, POLES, SOFTMAX, is_module
from dumpline.graph.dataflow import Dataflow
from dumpline.model.tensors import NAN, NEG_INF, is_float

_Inputs = list[tuple[int, Value]]
MAX_CANDIDATES = 64
"""How far back a value that matches no other is looked for among the non-finite ones."""


def wire_hooked(rows: list[Row], graphs: Mapping[str, Dataflow], before: Mapping[str, Row]) -> Flow:
    """`before` holds the parameters as the previous dumped step read them."""
    return _Wiring(hooked_calls(rows, graphs), before).flow


class _Wiring:
    def __init__(self, calls: list[Hooked], before: Mapping[str, Row]) -> None:
        self.flow, self._calls, self._before = Flow(maker="msprobe"), calls, before
        self._in_backward = False
        self._modules_only = all(is_module(each.op_type) for each in calls)
        self._outputs_only = not any(each.inputs for each in calls)
        self._first = _outermost(calls[0])
        self._by_look: dict[tuple[object, ...], Value] = {}
        self._by_size: dict[int, Value] = {}
        """The latest finite output of each size."""
        self._bad: list[Value] = []
        self._places: dict[Value, int] = {}
        """The non-finite values so far, and each one's place among them."""
        self._live: dict[Value, None] = {}
        """Those that no recorded call has yet turned into something else."""
        self._poles: set[Value] = set()
        self._weights: dict[tuple[str, int], Value] = {}
        self._opened: dict[Hooked, tuple[_Inputs, int]] = {}
        self._saved: dict[Hooked, Call] = {}
        self._readers: dict[tuple[object, ...], list[Hooked]] = {}
        read = (row for each in calls for row in (*each.parameters, *each.inputs))
        self._weight_sizes = {row["count"] for row in read if row["role"] == "weight"}

        for row in (row for each in calls for row in each.parameters):
            self._weight(row)
        spared = 0
        for each in calls:
            if self._in_backward and self._reads_batch(_outermost(each)):
                self.flow.micro_batches, self._in_backward = self.flow.micro_batches + 1, False
            self._in_backward |= each.role == "gradient"
            self._open(each.parent)
            if each.gives_weight_gradients:
                self._weight_gradients(each)
            elif each.children:
                self._close(each)
            else:
                self._leaf(each)
            spared = len(self._bad) if each.role == "gradient" else spared
        gradients = (row for each in calls if each.role == "gradient" for row in (*each.inputs, *each.outputs))
        if all(kinds_in(row) == 0 for row in gradients):
            for value in self._bad[:spared]:
                if value.end == "unseen" and value.row and value.row["count"] > 1:  # one value may be the loss
                    value.end = "spared"

    def _open(self, module: Hooked | None) -> None:
        """A module's record comes after those of its children, but it read its inputs first."""
        waiting = []
        while module and module not in self._opened:
            waiting.append(module)
            module = module.parent
        for each in reversed(waiting):
            inputs = self._inputs(each)
            self._opened[each] = inputs, len(self._bad)
            for _, value in inputs:
                if value.kinds == NEG_INF and value not in self._poles:
                    self._live.pop(value, None)

    def _leaf(self, hooked: Hooked) -> None:
        call = self._call(hooked, self._inputs(hooked), hooked.outputs)
        self._saved[hooked] = call
        if any(is_float(row["dtype"]) for row in hooked.outputs):
            self._consume([value for _, value in call.inputs])
        if not is_module(hooked.op_type) and hooked.role == "activation":
            for row in hooked.inputs:
                self._readers.setdefault(_look(row), []).append(hooked)

    def _close(self, module: Hooked) -> None:
        self._open(module)
        inputs, start = self._opened[module]
        given = [value for _, value in inputs if value.kinds]
        outputs = []
        for row in filter(kinds_in, module.outputs):
            source = self._source(row)
            if not source or not (source in given or self._places[source] >= start):
                within = [*given, *(each for each in self._bad[start:] if each in self._live)]
                source = next((each for each in reversed(within) if not self._may_be_mask(each)), None)
            if source := source or self._in_backward_of(module, module.forward, "inputs", row):
                self._by_look[_look(row)] = source
            else:
                outputs.append(row)
        floats = [kinds_in(row) for row in module.outputs if is_float(row["dtype"])]
        if outputs:
            self._saved[module] = self._call(module, inputs, outputs)
            return
        self._saved[module] = Call(module.node, module.key, module.op_type, module.role, inputs=inputs)
        left = [value for value in [*given, *self._bad[start:]] if value.end == "unseen"]
        if left and floats and not any(floats):  # something unrecorded, such as indexing, dropped them
            self._call(module, [(0, value) for value in left], module.outputs)
            self._consume(left)

    def _weight_gradients(self, hooked: Hooked) -> None:
        for row in filter(kinds_in, hooked.outputs):
            source = self._source(row) or self._absorbed(row) or Value(hooked.node, "gradient")
            self._call(hooked, [(0, source)], [row]).outputs[0].end = "result"

    def _call(self, hooked: Hooked, inputs: _Inputs, outputs: list[Row]) -> Call:
        call = Call(hooked.node, hooked.key, hooked.op_type, hooked.role, hooked.stack, list(inputs))
        call.forward = self._saved.get(hooked.forward) if hooked.forward else None
        call.is_module = is_module(hooked.op_type)
        if call.is_module and hooked.role == "gradient":  # a custom backward function's calls look like forward ones
            made = (self._by_look.get(_look(row)) for row in outputs)
            call.inputs += [(len(inputs), each) for each in made if each in self._live and each.role == "activation"]
        if call.forward and any(map(kinds_in, outputs)) and not any(value.kinds for _, value in inputs):
            # A gradient is computed from what its forward call read and gave, too.
            kept = [*(value for _, value in call.forward.inputs), *call.forward.outputs]
            call.inputs += [(len(inputs), each) for each in kept if each.kinds and not self._may_be_mask(each)]
        for row in outputs:
            value = Value(hooked.node, hooked.role, row["slot"], produced=True)
            value.show(row)
            call.outputs.append(value)
            if not value.kinds:
                self._by_look[_look(row)] = self._by_size[row["count"]] = value
            elif ALLOCATES.match(hooked.op_type):
                value.kinds = 0
            else:
                self._note(value, row).end = "result" if hooked.role == "optimizer" else "unseen"
                if POLES.match(hooked.op_type) or not self._poles.isdisjoint(each for _, each in inputs):
                    self._poles.add(value)
        self.flow.calls.append(call)
        return call

    def _presumed_inputs(self, hooked: Hooked) -> _Inputs:
        """Where the dump has no inputs at all, execution order stands in for them."""
        latest, row = next(reversed(self._live), None), hooked.outputs[0]
        fits = bool(latest and latest.row and latest.row["count"] == row["count"])
        source = latest if fits and (SOFTMAX.match(hooked.op_type) or DROPS.match(hooked.op_type)) else None
        for each in () if hooked.children else filter(kinds_in, hooked.outputs):
            source = source or self._source(each) or self._absorbed(each)
        return [(0, Value(hooked.node, hooked.role)), *([(0, source)] if source else [])]

    def _inputs(self, hooked: Hooked) -> _Inputs:
        inputs = self._presumed_inputs(hooked) if self._outputs_only and hooked.outputs else []
        for row in hooked.inputs:
            if not kinds_in(row):
                known = self._by_look.get(_look(row))
                inputs.append((row["slot"], Value(known.name if known else hooked.node, row["role"], row["slot"])))
                inputs[-1][1].show(row)
            elif not hooked.only_overwrites(row):
                inputs.append((row["slot"], self._bad_input(hooked, row)))
            elif known := self._by_look.get(_look(row)):
                self._consume([known])
        after = inputs[-1][0] + 1 if inputs else 0
        return inputs + list(enumerate(map(self._weight, hooked.parameters), after))

    def _bad_input(self, reader: Hooked, row: Row) -> Value:
        if row["role"] == "weight" and _look(row) not in self._by_look:
            return self._weight(row)
        value = Value(reader.node, "gradient" if reader.role == "gradient" else "activation", row["slot"], end="unseen")
        value.show(row)
        value.after = self._by_size.get(row["count"])
        if _look(row) not in self._by_look and value.after and overflows(value.after.row, row):
            return self._note(value, row)
        if source := self._source(row):
            self._by_look[_look(row)] = source
            return source
        if self._reads_batch(reader):
            value.role, value.end = "input", ""
            self.flow.sources.append(value)
            return self._note(value, row)
        source = self._in_backward_of(reader, reader.forward, "outputs", row)
        if not source and (reader.role == "gradient" or not self._modules_only):
            source = self._absorbed(row)
        if not source and self._modules_only and reader.parent:
            source = self._call(reader.parent, self._opened[reader.parent][0], [row]).outputs[0]
        if self._in_backward and row["count"] in self._weight_sizes:
            value.role = "gradient"  # as DDP's all-reduce left it, for clipping or the optimizer to read
        self._by_look[_look(row)] = source or self._note(value, row)
        return source or value

    def _reads_batch(self, call: Hooked) -> bool:
        """The step's first call does, and so does the same call for each later micro-batch."""
        again = bool(call.stack) and (call.op_type, call.stack) == (self._first.op_type, self._first.stack)
        return call.role == "activation" and not call.parent and (call is self._first or again)

    def _source(self, row: Row) -> Value | None:
        """What a non-finite tensor is, or was made from by calls that were not recorded."""
        same, kinds = self._by_look.get(_look(row)), kinds_in(row)
        if same in self._live or (same and not (kinds or 0) & NAN):
            return same
        for each, _ in zip(reversed(self._live), range(MAX_CANDIDATES), strict=False):
            if same and self._places[each] < self._places[same]:
                break
            if (each.kinds == kinds or not self._is_mask(each)) and (kinds != NEG_INF or not (each.kinds or 0) & NAN):
                return same if same and each.kinds != kinds else each
        return same

    def _absorbed(self, row: Row) -> Value | None:
        """A value that one call dropped may still reach another, or the gradients."""
        if not (kinds_in(row) or 0) & NAN:
            return None
        wanted = (each for each in reversed(self._bad[-MAX_CANDIDATES:]) if not self._may_be_mask(each))
        return next((each for each in wanted if row["role"] == "gradient" or (each.kinds or 0) & NAN), None)

    def _in_backward_of(self, hooked: Hooked, forward: Hooked | None, side: str, row: Row) -> Value | None:
        """A gradient that no record gave came from the backward pass of a call that read its tensor."""
        if forward is None:
            return None
        looks = [_look(each) for each in getattr(forward, side) if each["count"] == row["count"]]
        readers = (each for look in looks for each in self._readers.get(look, ()) if each is not forward)
        twins = [each.backward for each in readers if each.backward and each.backward.position < hooked.position]
        # The record of a module's backward pass is whole, unlike that of a function's.
        twins = [each for each in twins if not each.parent or each.parent.position >= hooked.position]
        if not twins:
            return None
        doubtful = max(twins, key=lambda each: (not _shows_gradient(each, row), each.position))
        return self._call(doubtful, [(0, Value(doubtful.node, "gradient"))], [row]).outputs[0]

    def _weight(self, row: Row) -> Value:
        which = row["node"], row["slot"]
        if which not in self._weights or self._weights[which].kinds != kinds_in(row):
            value = self._weights[which] = Value(row["node"], "weight", row["slot"], end="state")
            value.show(row)
            value.earlier = kinds_in(self._before[row["node"]]) if row["node"] in self._before else None
            if value.kinds:
                self.flow.sources.append(self._note(value, row))
        self._by_look[_look(row)] = self._weights[which]  # spoilt weights look alike, and a module reads its own
        return self._weights[which]

    def _note(self, value: Value, row: Row) -> Value:
        self._by_look[_look(row)], self._places[value], self._live[value] = value, len(self._bad), None
        self._bad.append(value)
        value.micro_batch = self.flow.micro_batches - 1
        return value

    def _consume(self, values: list[Value]) -> None:
        for value in values:
            self._live.pop(value, None)
            value.end = "" if value.end == "unseen" else value.end

    def _may_be_mask(self, value: Value) -> bool:
        return value.kinds == NEG_INF and value not in self._poles

    def _is_mask(self, value: Value) -> bool:
        return self._may_be_mask(value) and (not value.produced or bool(value.row and value.row["max"] == 0))


def _look(row: Row) -> tuple[object, ...]:
    """Equal for a tensor, its views and its wider copies."""
    return kinds_in(row), row["count"], row["min"], row["max"], row["nan_count"]


def _outermost(call: Hooked) -> Hooked:
    while call.parent:
        call = call.parent
    return call


def _shows_gradient(backward: Hooked, like: Row) -> bool:
    """A hook that caught only the last part of a backward call shows what went in as what came out."""
    given = set(map(_look, backward.inputs))
    return any(row["count"] == like["count"] and _look(row) not in given for row in backward.outputs)
