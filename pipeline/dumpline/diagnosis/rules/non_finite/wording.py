"""An origin of non-finite values in words, claiming no more than its statistics show."""

from dumpline.diagnosis.rules.non_finite.origins import Origin
from dumpline.diagnosis.rules.non_finite.reasons import inputs_of, is_unrecorded_cast, reason_of, too_large
from dumpline.graph.facts import Coverage
from dumpline.graph.step import Call, Value, details_of
from dumpline.model.phrases import counted
from dumpline.model.spans import describe
from dumpline.model.tensors import NAN, NEG_INF, POS_INF

_KINDS = ((NAN, "nan_count", "NaN"), (POS_INF, "pos_inf_count", "+Inf"), (NEG_INF, "neg_inf_count", "-Inf"))
_RISKY = {"sqrt", "rsqrt", "pow", "exp", "acos", "asin", "atanh", "std", "softmax"}


def summary_of(origin: Origin, coverage: Coverage, step: int, previous: int | None, micro_batch: int | None) -> str:
    """`previous` is the dumped step before this one. `micro_batch` is None where the step has only one."""
    value, call = origin.value, origin.call
    if origin.how == "state":
        return _of_first_state(origin, step, previous) or _of_state(value, coverage, step, previous)
    if origin.how in ("input", "constant") or call is None:
        return _of_input(origin, micro_batch)
    if call.kind == "file":
        held = f"{value.name} holds {_amount(value)}"
        return f"{held}. The dump records no operators, so this is the first such tensor by name"
    if origin.how == "gap":
        return _of_gap(call, value)
    if call.kind == "bookkeeping" and origin.how == "received":
        return f"The backward pass was given a gradient with {_amount(value)}, which no recorded operator produced"
    if origin.how == "received":
        return (
            f"{call.op_type} received {_amount(value)} from another rank, or overflowed in combining the ranks' values"
        )
    if origin.mask:
        return _of_mask(origin, call, origin.mask.value)
    text = _of_birth(origin, call)
    if previous is None and step and call.blind and origin.weights:
        text += ". The weights may have been non-finite before the dump"
    return text


def note_of(origin: Origin, others: int) -> str:
    """For a harmless origin, which stands for `others` too."""
    value, call = origin.value, origin.call
    if call and call.kind != "file" and origin.how in ("born", "masked", "received"):
        what = _made(origin, call)
    elif call and origin.how == "gap":
        what = f"{call.op_type} read {_amount(value)}"
    else:
        what = f"{_outside(origin) if origin.how in ('input', 'constant') else _subject(value)} holds {_amount(value)}"
    return f"{what}, {fate_of(origin)}" + (f", as in {others:,} more like it" if others else "")


def fate_of(origin: Origin) -> str:
    """Why a harmless origin is so."""
    if origin.taken_for_mask:
        return "returned, and taken for a mask" if origin.returned else "taken for a mask"
    if not origin.absorbed_by:
        return "which reached no gradient" if origin.spared else "never used"
    # The loss may only have had it in reach.
    return (
        "which did not reach the loss" if origin.absorbed_by.facts.loss else f"absorbed by {origin.absorbed_by.op_type}"
    )


def _of_first_state(origin: Origin, step: int, previous: int | None) -> str | None:
    """For a weight that is seen only as the step left it."""
    value, call, held = origin.value, origin.call, _amount(origin.value)
    if previous is None and call and call.kind == "parameter":
        return f"{value.name} holds {held} after step {step}, the first dumped: from its update, or from before it"
    if not call or origin.certain or call.facts.is_tensor:
        return None
    when = "before the dump" if previous is None else f"after step {previous}"
    read = f"{call.op_type} read {value.name} and gave NaN or Inf, and that weight ends the step with {held}"
    return f"{read}. It was not dumped as it was read, but probably became non-finite {when}"


def _of_state(value: Value, coverage: Coverage, step: int, previous: int | None) -> str:
    name, held = _subject(value), _amount(value)
    if previous is None or value.non_finite_before:
        first = f"step {step if previous is None else previous}"
        advice = f"Dump the steps before {first}" if step else "Check its initial value"
        return f"{name} already holds {held} at {first}, so the cause lies before the dump. {advice}"
    if value.non_finite_before is None:
        return f"{name} holds {held}, and no recorded operator shows where that came from"
    if step == previous + 1 and coverage.weights_as_read:
        return (
            f"{name} holds {held} as step {step} begins. It was finite in step {previous}, so it came with the "
            "optimizer's update after that step, which was not recorded"
        )
    skipped = f". Dump {describe('step', [(previous + 1, step - 1)])}" if step > previous + 1 else ""
    return f"{name} holds {held}; it was finite at step {previous}, and no recorded operator changed that{skipped}"


def _of_input(origin: Origin, micro_batch: int | None) -> str:
    details, text = details_of(origin.value.row), f"{_outside(origin)} holds {_amount(origin.value)}"
    if module := details.get("no_grad"):
        return f"{text}, after a call of {module} under no_grad, which was not recorded, returned NaN or Inf"
    places = {"micro-batch": micro_batch, "row": details.get("first_bad_row")}
    where = ", ".join(f"{noun} {number}" for noun, number in places.items() if number is not None)
    return f"{text}, first in {where} (counted from 0)" if where else text


def _of_gap(call: Call, value: Value) -> str:
    if value.facts.is_tensor and value.facts.unseen_past:
        written = [output.name for output in call.outputs if output.written_at == 0 and call.kind == "update"]
        what = f" in the gradient of {written[0]}" if written else ""
        return f"{call.op_type} was given {_amount(value)}{what}, by code that was not dumped"
    text = f"{call.op_type} read {_amount(value)} that no recorded operator produced"
    if value.after and value.row and is_unrecorded_cast(value):
        excess = too_large(value.after.row, value.row["dtype"])
        return f"{text}. A cast after {value.after.name} would: its output {excess}"
    if call.role == "optimizer" and value.is_argument:
        return f"{text}. It is in the optimizer's state, or came with another rank's gradients"
    return text


def _of_mask(origin: Origin, call: Call, mask: Value) -> str:
    made, name, operator = (
        _made(origin, call),
        f"in {_name(mask)}" if mask.is_argument else mask.name,
        call.facts.operator,
    )
    if "softmax" not in operator.name and (call.kind == "module" or "attention" in operator.name):
        return f"{made}; its inputs were finite but for the -Inf of the mask {name}. Is a whole row masked?"
    question = " Is a whole row masked?" if "softmax" in operator.name or operator.name == "sub" else ""
    return f"{made} from the -Inf of the mask {name}.{question}"


def _of_birth(origin: Origin, call: Call) -> str:
    reason = reason_of(origin)
    text = f"{_made(origin, call)}; {reason.text if reason else inputs_of(call, origin.certain)}"
    if not reason and origin.has_unseen_past:
        text += ". It may also have read a tensor that has no gradient, and so was not recorded"
    if not reason and (risky := _risky(call.forward or call)):
        harmed = "whose gradient" if call.forward else "which"
        text += f". The module calls {', '.join(risky)}, {harmed} can be NaN or Inf for a finite input"
    if origin.may_be_received:
        text += f". It may have come from another rank, through its {', '.join(call.facts.collectives)}"
    if origin.only_in_gradients and origin.absorbed_by:
        text += f". {origin.absorbed_by.op_type} dropped that from the forward pass, but it reached the gradients"
    return text


def _risky(module: Call) -> list[str]:
    """Those of its operators that can make NaN or Inf of small finite numbers."""
    return [name for name, operator in module.facts.inside if "pole" in operator.traits or operator.name in _RISKY]


def _amount(value: Value) -> str:
    """For example `1 NaN in 8 values`."""
    row = value.row or {}
    held = (kind for kind in _KINDS if (value.non_finite or 0) & kind[0])
    kinds = [f"{row[count]:,} {word}" if row.get(count) else word for _, count, word in held]
    return f"{' and '.join(kinds)} in {counted(row.get('count', 0), 'value')}"


def _made(origin: Origin, call: Call) -> str:
    value = origin.value
    if value.fate == "state" and value.name != call.node:
        return f"{call.op_type} wrote {_amount(value)} of {value.name}"
    if origin.certain or origin.mask or reason_of(origin):
        return f"{_title(call)} produced {_amount(value)}"
    return f"The output of {_title(call)} holds {_amount(value)}"


def _title(call: Call) -> str:
    """A module's backward pass can have the type `XGrad`, while its node is named `XBackward`."""
    is_backward = call.kind == "module" and call.role == "gradient" and call.op_type.endswith("Grad")
    return f"{call.op_type.removesuffix('Grad')}Backward" if is_backward else call.op_type


def _name(value: Value) -> str:
    return f"argument {value.slot} of {value.name}" if value.is_argument else value.name


def _subject(value: Value) -> str:
    return f"Argument {value.slot} of {value.name}" if value.is_argument else value.name


def _outside(origin: Origin) -> str:
    """The subject of a sentence on what an input or a constant holds."""
    if origin.value.is_argument:
        return f"The model's input, {_name(origin.value)},"
    return f"The {'constant' if origin.how == 'constant' else 'input'} {origin.value.name}"
