"""The ways that non-finite values can have taken between msprobe's records.

Hooks miss views, casts and the inside of many backward calls, and at the module level all that runs between modules.
So a non-finite input is the latest value that looks the same or else comes of the latest that could explain it.
"""

from collections.abc import Hashable, Mapping
from dataclasses import replace

from dumpline.formats.msprobe.call_tree import Record
from dumpline.graph.step import Call, Input, StepGraph, Value
from dumpline.model.rows import Row, cast_overflows, non_finite_in
from dumpline.model.tensors import NAN, NEG_INF, is_float

MAX_CANDIDATES = 64
"""How far back a value that matches no other is looked for among the non-finite ones."""


def wire_records(step: StepGraph, records: list[Record], earlier: Mapping[str, Row]) -> None:
    """`earlier` holds the parameters as the previous dumped step read them."""
    _Wiring(step, records, earlier).wire()


class _Wiring:
    def __init__(self, step: StepGraph, records: list[Record], earlier: Mapping[str, Row]) -> None:
        self._step, self._records, self._earlier = step, records, earlier
        self._in_backward = False
        self._modules_only = all(record.call.kind == "module" for record in records)
        self._outputs_only = not any(record.inputs for record in records)
        self._first = records[0].outermost
        self._by_look: dict[Hashable, Value] = {}
        self._by_size: dict[int, Value] = {}
        """The latest finite output of each size."""
        self._non_finite: list[Value] = []
        self._places: dict[Value, int] = {}
        """Each one's place in `_non_finite`."""
        self._live: dict[Value, None] = {}
        """The non-finite values that no recorded call has yet turned into something else."""
        self._poles: set[Value] = set()
        self._weights: dict[tuple[str, int], Value] = {}
        self._opened: dict[Record, tuple[list[Input], int]] = {}
        self._saved: dict[Record, Call] = {}
        self._readers: dict[Hashable, list[Record]] = {}
        read = (row for record in records for row in (*record.inputs, *(call.rows[0] for call in record.parameters)))
        self._weight_sizes = {row["count"] for row in read if row["role"] == "weight"}

    def wire(self) -> None:
        for parameter in (parameter for record in self._records for parameter in record.parameters):
            self._weight(parameter.rows[0], parameter)
        before_backward_ended = 0
        for record in self._records:
            if self._in_backward and self._reads_batch(record.outermost):
                self._step.micro_batches, self._in_backward = self._step.micro_batches + 1, False
            self._in_backward |= record.role == "gradient"
            self._open(record.parent)
            if record.gives_weight_gradients:
                self._weight_gradients(record)
            elif record.children:
                self._close(record)
            else:
                self._leaf(record)
            if record.role == "gradient":
                before_backward_ended = len(self._non_finite)
        gradients = (row for record in self._records if record.role == "gradient" for row in record.call.rows)
        if all(non_finite_in(row) == 0 for row in gradients):
            for value in self._non_finite[:before_backward_ended]:
                if value.fate == "unseen" and value.row and value.row["count"] > 1:  # one value may be the loss
                    value.fate = "spared"

    def _open(self, module: Record | None) -> None:
        """A module's record comes after those of its children, but it read its inputs first."""
        waiting = []
        while module and module not in self._opened:
            waiting.append(module)
            module = module.parent
        for record in reversed(waiting):
            inputs = self._inputs(record)
            self._opened[record] = inputs, len(self._non_finite)
            for given in inputs:
                if self._may_be_mask(given.value):
                    self._live.pop(given.value, None)

    def _leaf(self, record: Record) -> None:
        call = self._saved[record] = self._add(record, record.call, self._inputs(record), record.outputs)
        if any(is_float(row["dtype"]) for row in record.outputs):
            self._consume(call.read)
        if call.kind != "module" and record.role == "activation":
            for row in record.inputs:
                self._readers.setdefault(_look(row), []).append(record)

    def _close(self, module: Record) -> None:
        self._open(module)
        inputs, start = self._opened[module]
        given = [read.value for read in inputs if read.value.non_finite]
        unexplained = []
        for row in filter(non_finite_in, module.outputs):
            source = self._source(row)
            if not source or not (source in given or self._places[source] >= start):
                within = [*given, *(value for value in self._non_finite[start:] if value in self._live)]
                source = next((value for value in reversed(within) if not self._may_be_mask(value)), None)
            if source := source or self._in_backward_of(module, module.forward, "inputs", row):
                self._by_look[_look(row)] = source
            else:
                unexplained.append(row)
        if unexplained:
            self._saved[module] = self._add_part(module, inputs, unexplained)
            return
        self._saved[module], module.call.inputs = module.call, inputs
        floats = [non_finite_in(row) for row in module.outputs if is_float(row["dtype"])]
        left = [value for value in [*given, *self._non_finite[start:]] if value.fate == "unseen"]
        if left and floats and not any(floats):  # something unrecorded, such as indexing, dropped them
            self._add_part(module, [Input(0, value) for value in left], module.outputs)
            self._consume(left)

    def _weight_gradients(self, record: Record) -> None:
        for row in filter(non_finite_in, record.outputs):
            source = self._source(row) or self._absorbed(row) or Value(record.call.node, "gradient")
            self._add_part(record, [Input(0, source)], [row]).outputs[0].fate = "result"

    def _add_part(self, record: Record, inputs: list[Input], outputs: list[Row]) -> Call:
        """A call for the part of a record's work that no other record shows."""
        return self._add(record, replace(record.call, rows=outputs, arguments={}, outputs=[]), inputs, outputs)

    def _add(self, record: Record, call: Call, inputs: list[Input], outputs: list[Row]) -> Call:
        call.forward = self._saved.get(record.forward) if record.forward else None
        call.inputs = inputs + [Input(len(inputs), value) for value in self._also_read(call, inputs, outputs)]
        of_pole = "pole" in call.traits or not self._poles.isdisjoint(given.value for given in inputs)
        for row in outputs:
            value = Value(call.node, call.role, row["slot"], record.call, computed=True).show(row)
            call.outputs.append(value)
            if not value.non_finite:
                self._by_size[row["count"]] = value
            elif value.uninitialised:
                value.non_finite = 0
            else:
                self._note(value, row).fate = "result" if call.role == "optimizer" else "unseen"
                if of_pole:
                    self._poles.add(value)
        self._step.calls.append(call)
        return call

    def _also_read(self, call: Call, inputs: list[Input], outputs: list[Row]) -> list[Value]:
        """The non-finite values that a backward call reads beside its arguments."""
        read: list[Value] = []
        if call.kind == "module" and call.role == "gradient":  # a custom backward's calls look like forward ones
            made = (self._by_look.get(_look(row)) for row in outputs)
            read += [value for value in made if value in self._live and value.role == "activation"]
        if call.forward and any(map(non_finite_in, outputs)) and not any(given.value.non_finite for given in inputs):
            saved = [*call.forward.read, *call.forward.outputs]
            read += [value for value in saved if value.non_finite and not self._may_be_mask(value)]
        return read

    def _presumed_inputs(self, record: Record) -> list[Input]:
        """Where the dump has no inputs at all, execution order stands in for them."""
        latest, traits = next(reversed(self._live), None), record.call.traits
        fits = bool(latest and latest.row and latest.row["count"] == record.outputs[0]["count"])
        source = latest if fits and ("softmax" in traits or "drops" in traits) else None
        for row in () if record.children else filter(non_finite_in, record.outputs):
            source = source or self._source(row) or self._absorbed(row)
        return [Input(0, value) for value in (Value(record.call.node, record.role), source) if value]

    def _inputs(self, record: Record) -> list[Input]:
        inputs = self._presumed_inputs(record) if self._outputs_only and record.outputs else []
        for row in record.inputs:
            if not non_finite_in(row):
                inputs.append(record.call.arguments[row["slot"], 0])
            elif not record.only_overwrites(row):
                inputs.append(Input(row["slot"], self._non_finite_input(record, row), row))
            elif known := self._by_look.get(_look(row)):
                self._consume([known])
        parameters = enumerate(record.parameters, inputs[-1].slot + 1 if inputs else 0)
        return inputs + [Input(slot, self._weight(parameter.rows[0], parameter)) for slot, parameter in parameters]

    def _non_finite_input(self, reader: Record, row: Row) -> Value:
        if row["role"] == "weight" and _look(row) not in self._by_look:
            return self._weight(row, None)
        role = "gradient" if reader.role == "gradient" else "activation"
        value = Value(reader.call.node, role, row["slot"], fate="unseen", is_argument=True).show(row)
        value.after = self._by_size.get(row["count"])
        if _look(row) not in self._by_look and value.after and cast_overflows(value.after.row, row):
            return self._note(value, row)
        if source := self._source(row):
            self._by_look[_look(row)] = source
            return source
        if self._reads_batch(reader):
            value.role, value.fate = "input", ""
            self._step.sources.append(value)
            return self._note(value, row)
        source = self._in_backward_of(reader, reader.forward, "outputs", row)
        if not source and (reader.role == "gradient" or not self._modules_only):
            source = self._absorbed(row)
        if not source and self._modules_only and reader.parent:
            source = self._add_part(reader.parent, self._opened[reader.parent][0], [row]).outputs[0]
        if self._in_backward and row["count"] in self._weight_sizes:
            value.role = "gradient"  # as DDP's all-reduce left it, for clipping or the optimizer to read
        self._by_look[_look(row)] = source or self._note(value, row)
        return source or value

    def _reads_batch(self, record: Record) -> bool:
        """The step's first call does, and so does the same call for each later micro-batch."""
        call, first = record.call, self._first.call
        again = bool(call.stack) and (call.op_type, call.stack) == (first.op_type, first.stack)
        return call.role == "activation" and not record.parent and (call is first or again)

    def _source(self, row: Row) -> Value | None:
        """What a non-finite tensor is, or was made from by calls that were not recorded."""
        same, kinds = self._by_look.get(_look(row)), non_finite_in(row)
        if same in self._live or (same and not (kinds or 0) & NAN):
            return same
        for value, _ in zip(reversed(self._live), range(MAX_CANDIDATES), strict=False):
            if same and self._places[value] < self._places[same]:
                break
            is_given_mask = self._may_be_mask(value) and (not value.computed or (value.row and value.row["max"] == 0))
            would_be_cured = kinds == NEG_INF and (value.non_finite or 0) & NAN
            if (value.non_finite == kinds or not is_given_mask) and not would_be_cured:
                return same if same and value.non_finite != kinds else value
        return same

    def _absorbed(self, row: Row) -> Value | None:
        """A value that one call dropped may still reach another, or the gradients."""
        if not (non_finite_in(row) or 0) & NAN:
            return None
        recent = (value for value in reversed(self._non_finite[-MAX_CANDIDATES:]) if not self._may_be_mask(value))
        return next((value for value in recent if row["role"] == "gradient" or (value.non_finite or 0) & NAN), None)

    def _in_backward_of(self, record: Record, forward: Record | None, side: str, row: Row) -> Value | None:
        """A gradient that no record gave came from the backward pass of a call that read its tensor."""
        if forward is None:
            return None
        looks = [_look(tensor) for tensor in getattr(forward, side) if tensor["count"] == row["count"]]
        readers = (reader for look in looks for reader in self._readers.get(look, ()) if reader is not forward)
        ended = [
            reader.backward for reader in readers if reader.backward and reader.backward.position < record.position
        ]
        # The record of a module's backward pass is whole, unlike that of a function's.
        ended = [backward for backward in ended if not backward.parent or backward.parent.position >= record.position]
        if not ended:
            return None
        doubtful = max(ended, key=lambda backward: (not _shows_gradient(backward, row), backward.position))
        return self._add_part(doubtful, [Input(0, Value(doubtful.call.node, "gradient"))], [row]).outputs[0]

    def _weight(self, row: Row, parameter: Call | None) -> Value:
        """With no `parameter`, it is known only as a function's argument."""
        which = row["node"], row["slot"]
        if which not in self._weights or self._weights[which].non_finite != non_finite_in(row):
            value = Value(row["node"], "weight", row["slot"], parameter, fate="state", is_argument=not parameter)
            self._weights[which] = value.show(row)
            if before := self._earlier.get(row["node"]):
                value.non_finite_before = non_finite_in(before)
            if value.non_finite:
                self._step.sources.append(self._note(value, row))
        # Weights that are all NaN look alike, and a module reads its own.
        self._by_look[_look(row)] = self._weights[which]
        return self._weights[which]

    def _note(self, value: Value, row: Row) -> Value:
        self._by_look[_look(row)], self._places[value], self._live[value] = value, len(self._non_finite), None
        self._non_finite.append(value)
        value.micro_batch = self._step.micro_batches - 1
        return value

    def _consume(self, values: list[Value]) -> None:
        for value in values:
            self._live.pop(value, None)
            value.fate = "" if value.fate == "unseen" else value.fate

    def _may_be_mask(self, value: Value) -> bool:
        return value.non_finite == NEG_INF and value not in self._poles


def _look(row: Row) -> Hashable:
    """Equal for a tensor, its views and its wider copies, even if they are not finite."""
    return non_finite_in(row), row["count"], row["min"], row["max"], row["nan_count"]


def _shows_gradient(backward: Record, like: Row) -> bool:
    """A hook that caught only the last part of a backward call shows what went in as what came out."""
    given = set(map(_look, backward.inputs))
    return any(row["count"] == like["count"] and _look(row) not in given for row in backward.outputs)
