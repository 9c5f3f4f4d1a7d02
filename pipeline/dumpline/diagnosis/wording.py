"""An origin of non-finite values in words, claiming no more than its statistics show."""

from dumpline.diagnosis.flow import Call, Value, details_of, is_read_weight
from dumpline.diagnosis.operators import POLES, is_hooked, plain_name
from dumpline.diagnosis.reasons import Reason, inputs_of, is_unrecorded_cast, reason_for, too_large
from dumpline.diagnosis.trace import Origin
from dumpline.model.spans import describe
from dumpline.model.tensors import NAN, NEG_INF, POS_INF

_KINDS = ((NAN, "nan_count", "NaN"), (POS_INF, "pos_inf_count", "+Inf"), (NEG_INF, "neg_inf_count", "-Inf"))
_RISKY = {"sqrt", "rsqrt", "pow", "exp", "acos", "asin", "atanh", "std", "softmax"}


def reason_of(origin: Origin) -> Reason | None:
    return reason_for(origin.call, origin.value, origin.certain) if origin.how == "born" and origin.call else None


def has_unseen_past(origin: Origin) -> bool:
    """Whether it began in a recorded loop's own code, which the recorder sees only where it meets the model."""
    if origin.how == "input":
        return origin.value.name.partition("(")[0] == "Input/tensor"
    return bool(origin.how == "born" and origin.call and origin.call.is_module and origin.call.node.startswith("loop/"))


def summary_of(origin: Origin, step: int, previous: int | None, micro_batch: int | None) -> str:
    """`previous` is the dumped step before this one. `micro_batch` is None where the step has only one."""
    value, call = origin.value, origin.call
    held, name = amount(value), _capital(value)
    if origin.how == "state":
        if previous is None and call and call.op_type == "Parameter":
            return f"{value.name} holds {held} after step {step}, the first dumped: from its update, or from before it"
        if call and not origin.certain and call.op_type not in ("Parameter", ""):
            when = "before the dump" if previous is None else f"after step {previous}"
            read = f"{call.op_type} read {value.name} and gave NaN or Inf, and that weight ends the step with {held}"
            return f"{read}. It was not dumped as it was read, but was probably spoilt {when}"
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
        return f"{name} holds {held}; it was finite at step {previous}, and no recorded operator spoilt it{skipped}"
    if origin.how in ("input", "constant") or call is None:
        row = details_of(value.row).get("first_bad_row")
        where = [f"micro-batch {micro_batch}"] * (micro_batch is not None) + [f"row {row}"] * (row is not None)
        if module := details_of(value.row).get("no_grad"):
            cause = f"a call of {module} under no_grad, which was not recorded, returned NaN or Inf"
            return f"{_outside(origin)} holds {held}, after {cause}"
        return f"{_outside(origin)} holds {held}" + f", first in {', '.join(where)} (counted from 0)" * bool(where)
    if not call.op_type:
        return f"{value.name} holds {held}. The dump records no operators, so this is the first such tensor by name"
    if origin.how == "gap":
        return _gap(call, value)
    if call.op_type == "Seed":
        return f"The backward pass was given a gradient with {held}, which no recorded operator produced"
    if origin.how == "received":
        return f"{call.op_type} received {held} from another rank, or overflowed in combining the ranks' values"
    made = _made(origin, call)
    if origin.mask:
        mask, kind = _name(origin.mask.value), plain_name(call.op_type)
        mask = mask if mask == origin.mask.value.name else f"in {mask}"
        if "softmax" not in kind and (call.is_module or "attention" in kind):
            return f"{made}; its inputs were finite but for the -Inf of the mask {mask}. Is a whole row masked?"
        row = " Is a whole row masked?" if "softmax" in kind or kind == "sub" else ""
        return f"{made} from the -Inf of the mask {mask}.{row}"
    reason = reason_of(origin)
    text = f"{made}; {reason.text if reason else inputs_of(call, origin.certain)}"
    if not reason and has_unseen_past(origin):
        text += ". It may also have read a tensor that has no gradient, and so was not recorded"
    if not reason and (risky := _risky(call.forward or call)):
        harmed = "whose gradient" if call.forward else "which"
        text += f". The module calls {', '.join(risky)}, {harmed} can be NaN or Inf for a finite input"
    if origin.through_gradient and origin.absorbed_by:
        text += f". {origin.absorbed_by.op_type} dropped that from the forward pass, but it reached the gradients"
    if previous is None and step and call.blind and origin.weights:
        text += ". The weights may have been spoilt before the dump"
    return text


def _risky(module: Call) -> list[str]:
    """Those of its operators that can make NaN or Inf of small finite numbers."""
    return [each for each in module.operators if POLES.match(each) or plain_name(each) in _RISKY]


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
        return "returned, and taken for a mask" if origin.returned else "taken for a mask"
    if origin.spared and not origin.absorbed_by:
        return "which reached no gradient"
    if origin.absorbed_by and origin.absorbed_by.op_type == "Loss":  # which may only have had it in reach
        return "which did not reach the loss"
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
    if origin.certain or origin.mask or reason_of(origin):
        return f"{_kind(call)} produced {amount(value)}"
    return f"The output of {_kind(call)} holds {amount(value)}"


def _kind(call: Call) -> str:
    """A recorded module's backward pass has the type `XGrad`, but is named `XBackward`."""
    is_backward = call.is_module and call.role == "gradient" and call.op_type.endswith("Grad")
    return f"{call.op_type.removesuffix('Grad')}Backward" if is_backward else call.op_type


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
    if value.after and value.row and is_unrecorded_cast(value):
        return f"{text}. A cast after {value.after.name} would: its output {too_large(value.after.row, value.row)}"
    if call.role == "optimizer" and is_hooked(call.op_type):
        return f"{text}. It is in the optimizer's state, or came with another rank's gradients"
    return text
