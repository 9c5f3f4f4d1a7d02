"""Joining rows that no graph places into a flow: an input is the latest earlier output with the same values."""

from collections.abc import Mapping

from dumpline.diagnosis.flow import PHASES, Call, End, Flow, Row, Value, kinds_in, signature
from dumpline.diagnosis.operators import DROPS, SOFTMAX, UPDATES, writes_in_place
from dumpline.model.tensors import NAN, NEG_INF, POS_INF, STATE_ROLES


def infer(rows: list[Row], before: Mapping[str, Row], flow: Flow) -> None:
    """`before` holds the parameters as the previous dumped step left them."""
    if not any(row["op_type"] for row in rows):  # files with no recorded order
        rows = sorted(rows, key=lambda row: PHASES[row["role"]])
    _Inference(before, flow).add(rows)
    _spare(rows, flow)


def _spare(rows: list[Row], flow: Flow) -> None:
    """What nothing is seen to read did no harm if the gradients and weights stayed finite, unless it is the loss.

    An operator that could have dropped it must have run after it.
    """
    gradients = [row for row in rows if row["role"] == "gradient"]
    if not gradients or any(kinds_in(row) != 0 for row in rows if row["role"] in ("gradient", *STATE_ROLES)):
        return
    if any(kinds_in(row) and row["count"] == 1 and row["side"] == "output" for row in rows):
        return
    droppable = 0
    for call in (each for each in reversed(flow.calls) if not each.wired and each.role == "activation"):
        droppable |= NAN | POS_INF | NEG_INF if DROPS.match(call.op_type) else NEG_INF * SOFTMAX.match(call.op_type)
        for value in call.outputs or [value for _, value in call.inputs]:
            if value.kinds and not value.kinds & ~droppable and value.end == ("unseen" if call.outputs else ""):
                value.end = "spared"


class _Inference:
    def __init__(self, before: Mapping[str, Row], flow: Flow) -> None:
        self._before, self._flow = before, flow
        self._latest: dict[tuple[object, ...], Value] = {}
        self._parameters: dict[tuple[object, ...], Row] = {}
        """The weights and optimizer state, as the step left them."""
        self._taken: set[str] = set()

    def add(self, rows: list[Row]) -> None:
        for row in rows:
            if row["op_type"] == "Parameter" and self._was_given(row):
                value = self._latest[signature(row)] = self._value(row, end="unseen")
                self._flow.sources.append(value)
                self._taken.add(row["node"])
            elif row["op_type"] == "Parameter":
                self._parameters.setdefault(signature(row), row)
        calls: dict[tuple[str, str, int], Call] = {}
        for row in rows:
            if row["op_type"] == "Parameter" and row["node"] in self._taken:
                continue
            which = (row["graph"], row["node"], row["occurrence"])
            call = calls.setdefault(which, Call(row["node"], row["key"], row["op_type"], row["role"], wired=False))
            if row["side"] == "input":
                self._input(call, row)
            elif not (UPDATES.match(call.op_type) and (call.inputs or self._parameters)):
                state = row["role"] in STATE_ROLES and row["op_type"] in ("Parameter", "")
                self._output(call, row, end="state" if state else "unseen")
        for call in calls.values():
            _settle_update(call)
        self._flow.calls += calls.values()

    def _was_given(self, row: Row) -> bool:
        """Whether a parameter held these values all through the step. So does a mask that is kept as one."""
        earlier = self._before.get(row["node"])
        kept = kinds_in(row) == NEG_INF and (earlier is None or kinds_in(earlier) == NEG_INF)
        return row["role"] not in STATE_ROLES or kept

    def _input(self, call: Call, row: Row) -> None:
        value = self._latest.get(signature(row))
        if value is None:
            parameter = self._parameters.get(signature(row)) if kinds_in(row) else None
            if kinds_in(row) and (
                writes_in_place(call.op_type, row["slot"]) or (parameter and UPDATES.match(call.op_type))
            ):
                # Inputs are saved after the kernel has run, so this one shows what was written.
                written = self._value(parameter or row, end="state")
                written.produced = True
                call.outputs.append(written)
                call.inputs.append((row["slot"], Value(written.name, written.role)))
                self._taken.add(written.name)
                return
            if parameter and parameter["node"] in self._before and not kinds_in(self._before[parameter["node"]]):
                parameter = None  # tensors that are all NaN look alike, and this one began the step finite
            # An operator's role says nothing of its inputs'.
            value = self._latest[signature(row)] = self._value(parameter or row | {"role": "activation"}, end="")
        value.end = "" if value.end == "unseen" else value.end
        call.inputs.append((row["slot"], value))

    def _output(self, call: Call, row: Row, end: End) -> None:
        value = self._latest[signature(row)] = self._value(row, end)
        value.produced = True
        call.outputs.append(value)

    def _value(self, row: Row, end: End) -> Value:
        value = Value(row["node"], row["role"], row["slot"], end=end)
        value.show(row)
        value.earlier = kinds_in(self._before[row["node"]]) if row["node"] in self._before else None
        return value


def _settle_update(call: Call) -> None:
    """A finite input as large as what an update spoilt is its gradient. Without one, the gradient may be to blame."""
    sizes = {value.row["count"] for value in call.outputs if value.row and value.end == "state"}
    if any(value.row and value.kinds == 0 and value.row["count"] in sizes for _, value in call.inputs):
        for _, value in call.inputs:
            value.kinds = value.kinds if value.row else 0
