"""An origin of non-finite values in words, claiming no more than its statistics show."""

from dumpline.diagnosis.flow import Call, Value, is_read_weight, overflows
from dumpline.diagnosis.operators import is_hooked, is_module, plain_name
from dumpline.diagnosis.reasons import inputs_of, reason_for, too_large
from dumpline.diagnosis.trace import Origin
from dumpline.model.spans import describe
from dumpline.model.tensors import NAN, NEG_INF, POS_INF

_KINDS = ((NAN, "nan_count", "NaN"), (POS_INF, "pos_inf_count", "+Inf"), (NEG_INF, "neg_inf_count", "-Inf"))


def summary_of(origin: Origin, step: int, previous: int | None) -> str:
    """`previous` is the dumped step before this one."""
    value, call = origin.value, origin.call
    held, name = amount(value), _capital(value)
    if origin.how == "state":
        if previous is None and call and call.op_type == "Parameter":
            return f"{value.name} holds {held} after step {step}, the first dumped: from its update, or from before it"
        if previous is None or value.earlier:
            first = f"step {step}" if previous is None else f"step {previous}"
            advice = "Check its initial value" if not step else f"Dump the steps before {first}"
            return f"{name} already holds {held} at {first}, so the cause lies before the dump. {advice}"
        if value.earlier is None:
            return f"{name} holds {held}, and no recorded operator shows where that came from"
        if step == previous + 1 and value.row and is_read_weight(value.row):
            return (
                f"{name} holds {held} as step {step} begins. It was finite in step {previous}, so it came with the "
                "optimizer's update after that step, which was not recorded"
            )
        skipped = f". Dump {describe('step', [(previous + 1, step - 1)])}" if step > previous + 1 else ""
        return (
            f"{value.name} holds {held}; it was finite at step {previous}, and no recorded operator spoilt it{skipped}"
        )
    if origin.how in ("input", "constant") or call is None:
        return f"{_outside(origin)} holds {held}"
    if not call.op_type:
        return f"{value.name} holds {held}. The dump records no operators, so this is the first such tensor by name"
    if origin.how == "gap":
        return _gap(call, value)
    if origin.how == "received":
        return f"{call.op_type} received {held} from another rank, or overflowed in combining the ranks' values"
    made = _made(origin, call)
    if origin.mask:
        mask, kind = _name(origin.mask.value), plain_name(call.op_type)
        mask = mask if mask == origin.mask.value.name else f"in {mask}"
        if "softmax" not in kind and (is_module(call.op_type) or "attention" in kind):
            return f"{made}; its inputs were finite but for the -Inf of the mask {mask}. Is a whole row masked?"
        row = " Is a whole row masked?" if "softmax" in kind or kind == "sub" else ""
        return f"{made} from the -Inf of the mask {mask}.{row}"
    return f"{made}; {reason_for(call, value) or inputs_of(call, origin.certain)}"


def note_of(origin: Origin, others: int) -> str:
    """For a harmless origin, which stands for `others` too."""
    value, call = origin.value, origin.call
    if call and call.op_type and origin.how in ("born", "masked", "received"):
        what = _made(origin, call)
    elif call and origin.how == "gap":
        what = f"{call.op_type} read {amount(value)}"
    else:
        what = f"{_outside(origin) if origin.how in ('input', 'constant') else _capital(value)} holds {amount(value)}"
    return f"{what}, {fate_of(origin)}" + f", as in {others:,} more like it" * (others > 0)


def fate_of(origin: Origin) -> str:
    """Why a harmless origin is so."""
    if origin.presumed:
        return "taken for a mask"
    if origin.spared and not origin.absorbed_by:
        return "which reached no gradient"
    return f"absorbed by {origin.absorbed_by.op_type}" if origin.absorbed_by else "never used"


def amount(value: Value) -> str:
    """For example `1 NaN in 8 values`."""
    row = value.row or {}
    kinds = [
        f"{row[count]:,} {word}" if row.get(count) else word for bit, count, word in _KINDS if (value.kinds or 0) & bit
    ]
    size = row.get("count", 0)
    return f"{' and '.join(kinds)} in {size:,} value{'s' * (size != 1)}"


def _made(origin: Origin, call: Call) -> str:
    value = origin.value
    if value.end == "state" and value.name != call.node:
        return f"{call.op_type} wrote {amount(value)} of {value.name}"
    if origin.certain or origin.mask or reason_for(call, value):
        return f"{call.op_type} produced {amount(value)}"
    return f"The output of {call.op_type} holds {amount(value)}"


def _name(value: Value) -> str:
    """A hooked call's argument has no name but its call's."""
    row = value.row
    is_argument = row and row["side"] == "input" and is_hooked(row["op_type"]) and not value.produced
    return f"argument {value.slot} of {value.name}" if is_argument else value.name


def _capital(value: Value) -> str:
    return value.name if _name(value) == value.name else f"A{_name(value)[1:]}"


def _outside(origin: Origin) -> str:
    """The subject of a sentence on what an input or a constant holds."""
    if _name(origin.value) != origin.value.name:
        return f"The model's input, {_name(origin.value)},"
    return f"The {'constant' if origin.how == 'constant' else 'input'} {origin.value.name}"


def _gap(call: Call, value: Value) -> str:
    text = f"{call.op_type} read {amount(value)} that no recorded operator produced"
    if value.after and value.row and overflows(value.after.row, value.row):
        return f"{text}. A cast after {value.after.name} would: its output {too_large(value.after.row, value.row)}"
    if call.role == "optimizer" and is_hooked(call.op_type):
        return f"{text}. It is in the optimizer's state, or came with another rank's gradients"
    return text
