"""Whether a step's non-finite values did harm, and in which calls they began."""

from dumpline.capture.tape import Call, Tape, Value
from dumpline.model.tensors import NEG_INF, RUNNING_STATISTICS


def harmed(tape: Tape) -> list[Call]:
    """The calls that left a non-finite loss, result or weight. -Inf alone in a model's output is taken for a mask."""
    spoilt = {call for call in tape.endings if call.shown and call.shown.kinds > NEG_INF}
    return [
        call
        for call in tape.calls
        if (call.result and any(each.kinds > NEG_INF * ("loss" not in call.attributes) for each in call.outputs))
        or (
            call.kind == "bookkeeping"
            and call.op_type == RUNNING_STATISTICS
            and any(each.kinds for each in call.outputs)
        )
        or (call.role == "optimizer" and not spoilt.isdisjoint(each.call for each in call.inputs))
    ]


def is_birth(value: Value, inputs: list[Value]) -> bool:
    """Whether an output holds a more telling kind of non-finite value than any input."""
    return value.kinds.bit_length() > max((each.kinds.bit_length() for each in inputs), default=0)


def offenders(ends: list[Call]) -> list[Call]:
    """The calls in which what reached `ends` began or grew worse, in order."""
    seen, waiting = set(ends), list(ends)
    while waiting:
        for value in _read(waiting.pop()):
            if (value.kinds or value.reading is None) and value.call not in seen:
                seen.add(value.call)
                waiting.append(value.call)
    found = [call for call in seen if any(is_birth(value, _read(call)) for value in call.outputs)]
    return sorted(found, key=lambda call: call.position)


def _read(call: Call) -> list[Value]:
    return [value for slot, value in enumerate(call.inputs) if call.links.get(slot) != "control"]
