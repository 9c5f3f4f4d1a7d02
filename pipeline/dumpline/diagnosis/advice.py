"""What to try about a fault, and what rerun would settle a doubt."""

from dumpline.diagnosis.flow import Flow, details_of
from dumpline.diagnosis.reasons import Reason, is_unrecorded_cast
from dumpline.diagnosis.trace import Origin
from dumpline.diagnosis.wording import has_unseen_past
from dumpline.model.spans import describe

NEXT_STEP = "Dump step {} too. If the weights are then finite, a loss scaler skipped this update and no harm was done"

_NARROW = "Keep this part in float32 or bfloat16, or scale its values down first"
_MASTER = "Keep the weights in float32 and use autocast, or raise the optimizer's eps to 1e-4"
_FOR_REASON = {
    "argument": "Find where that argument is computed",
    "cast": _NARROW,
    "exponent": "Clamp its input, or subtract the maximum first",
    "overflow": "See where its inputs grew. If they did so step by step, lower the learning rate or clip the gradients",
    "division": "Add an epsilon to the divisor, or replace its zeros before dividing",
    "domain": "Clamp its input to the range in which it is defined, with a margin for the gradient",
    "empty": "Handle the case in which nothing is selected",
    "epsilon": _MASTER,
}


def advice_for(origin: Origin, reason: Reason | None) -> str | None:
    """None where the data points to no remedy."""
    call, half = origin.call, bool(origin.value.row and origin.value.row["dtype"] == "float16")
    if origin.how == "input" and "no_grad" not in details_of(origin.value.row):
        if has_unseen_past(origin):
            return "Check what made it: the data, arithmetic on it, or a network outside the recorder's model"
        return "Check that sample and what prepared it, and drop or mend it before it reaches the model"
    if origin.how == "state" and origin.value.role == "constant" and "running_" in origin.value.name:
        return "Look for a call under no_grad that is in training mode, such as validation without model.eval()"
    if origin.how == "masked":
        return "Leave one position of each row unmasked, or mask with the dtype's lowest finite value"
    if origin.how == "gap" and is_unrecorded_cast(origin.value):
        return _NARROW
    if origin.how != "born" or not call:
        return None
    if call.role == "optimizer" and half and not (reason and reason.why == "argument"):
        return _MASTER
    if not reason:
        return None
    if origin.through_gradient:
        return "Dropping its result afterwards doesn't protect the gradient. Replace the bad values in its input"
    if call.role == "gradient" and reason.why in ("division", "domain"):
        return "The forward call has no finite slope at that input. Add an epsilon to it, or clamp it"
    return _NARROW if half and reason.why == "overflow" else _FOR_REASON[reason.why]


def to_settle(origin: Origin, flow: Flow, step: int, previous: int | None) -> str | None:
    """None if the dump already names the operator and shows all that it read."""
    call = origin.call
    if origin.how == "state":
        if previous is None or origin.value.earlier:
            first = step if previous is None else previous
            return _rerun(flow, 0, first) if first else None
        if flow.maker == "recorder" and previous == step - 1 and not any(each.is_module for each in flow.calls):
            return "Look for code that writes to it through .data, or between two steps"
        return _rerun(flow, previous + (flow.maker != "msprobe"), step)
    if origin.how == "input" and (module := details_of(origin.value.row).get("no_grad")):
        return f"Record step {step} with that call of {module} outside no_grad, and detach its result"
    if origin.how in ("input", "constant") or not call:
        return None
    if origin.how == "received":
        return f"Dump step {step} on every rank"
    if origin.how == "gap" or not origin.certain or call.is_module:
        return _rerun(flow, step, step)
    return None


def _rerun(flow: Flow, first: int, last: int) -> str:
    steps = describe("step", [(first, last)])
    if flow.maker == "msprobe":
        return f'Record {steps} with dumpline.Recorder(level="operator"), or dump with msprobe at level "mix"'
    if flow.maker == "mindspore":
        span = f"{first}-{last}" if first < last else first
        return f'Dump with "iteration": "{span}", "dump_mode": 0 and "input_output": 0, and keep the graphs folder'
    return f'Record {steps} with dumpline.Recorder(level="operator")'
