"""Decide whether a step's non-finite values did harm, and find the calls in which they began."""

from dumpline.capture.step_record import RecordedNode, RecordedTensor, StepRecord
from dumpline.model.tensors import NEG_INF, RUNNING_STATISTICS


def harmed(record: StepRecord) -> list[RecordedNode]:
    """Return the calls that left a non-finite loss, result or weight. An output's -Inf is taken for a mask."""
    non_finite = {call for call in record.endings if call.shown and call.shown.kinds > NEG_INF}
    return [
        call
        for call in record.calls
        if (call.result and any(output.kinds > NEG_INF * ("loss" not in call.attributes) for output in call.outputs))
        or (
            call.kind == "bookkeeping"
            and call.op_type == RUNNING_STATISTICS
            and "detail" not in call.attributes
            and any(output.kinds for output in call.outputs)
        )
        or (call.role == "optimizer" and not non_finite.isdisjoint(source.call for source in call.inputs))
        or (call.kind == "update" and _has_sunk(call))
    ]


def _has_sunk(update: RecordedNode) -> bool:
    """True if a gradient that was not finite has left -Inf in a weight, where that is no mask."""
    weight = update.inputs[0].call.shown if update.inputs else None
    return bool(weight and weight.kinds and update.inputs[1].kinds)


def is_birth(value: RecordedTensor, inputs: list[RecordedTensor]) -> bool:
    """True if an output is worse than every input: NaN is worse than +Inf, and +Inf than -Inf."""
    return value.kinds.bit_length() > max((source.kinds.bit_length() for source in inputs), default=0)


def offenders(ends: list[RecordedNode]) -> list[RecordedNode]:
    """Return, in order, the calls in which the non-finite values that reached `ends` began or grew worse."""
    seen, waiting = set(ends), list(ends)
    while waiting:
        for value in _read(waiting.pop()):
            if (value.kinds or value.measurement is None) and value.call not in seen:
                seen.add(value.call)
                waiting.append(value.call)
    found = [call for call in seen if any(is_birth(value, _read(call)) for value in call.outputs)]
    return sorted(found, key=lambda call: call.position)


def _read(call: RecordedNode) -> list[RecordedTensor]:
    return [value for slot, value in enumerate(call.inputs) if call.links.get(slot) != "control"]
