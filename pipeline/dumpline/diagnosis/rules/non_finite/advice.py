"""What to try about a fault, and what rerun would settle a doubt."""

from dumpline.diagnosis.rules.non_finite.origins import Origin
from dumpline.diagnosis.rules.non_finite.reasons import Reason, is_unrecorded_cast
from dumpline.graph.facts import Rerun
from dumpline.graph.step import Call, StepGraph, details_of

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
    value = origin.value
    if origin.how == "born" and origin.call:
        return _for_birth(origin, origin.call, reason)
    if origin.how == "input" and "no_grad" not in details_of(value.row):
        if origin.has_unseen_past:
            return "Check what made it: the data, arithmetic on it, or a network outside the recorder's model"
        return "Check that sample and what prepared it, and drop or mend it before it reaches the model"
    if origin.how == "state" and value.role == "constant" and value.facts.running_statistic:
        return "Look for a call under no_grad that is in training mode, such as validation without model.eval()"
    if origin.how == "masked":
        return "Leave one position of each row unmasked, or mask with the dtype's lowest finite value"
    return _NARROW if origin.how == "gap" and is_unrecorded_cast(value) else None


def for_transient(rerun: Rerun) -> str:
    """For a fault that a rerun did not repeat."""
    first = f"Look first at {' and '.join(rerun.lacked)}, then" if rerun.lacked else "Look"
    return f"{first} at state that the call itself changes. If there is none, suspect the hardware or a race"


def to_settle(origin: Origin, graph: StepGraph, step: int, previous: int | None) -> str | None:
    """None if the dump already names the operator and shows all that it read."""
    call = origin.call
    if origin.how == "state":
        return _for_state(origin, graph, step, previous)
    if origin.how == "input" and (module := details_of(origin.value.row).get("no_grad")):
        return f"Record step {step} with that call of {module} outside no_grad, and detach its result"
    if origin.how in ("input", "constant") or not call:
        return None
    if origin.how == "received":
        return f"Dump step {step} on every rank"
    if origin.how == "gap" or not origin.certain or call.kind == "module":
        return graph.coverage.advise_detail(step, step)
    return None


def _for_birth(origin: Origin, call: Call, reason: Reason | None) -> str | None:
    is_half = origin.value.row and origin.value.row["dtype"] == "float16"
    if call.role == "optimizer" and is_half and not (reason and reason.why == "argument"):
        return _MASTER
    if not reason:
        return None
    if origin.only_in_gradients:
        return "Dropping its result afterwards doesn't protect the gradient. Replace the bad values in its input"
    if call.role == "gradient" and reason.why in ("division", "domain"):
        return "The forward call has no finite slope at that input. Add an epsilon to it, or clamp it"
    return _NARROW if reason.dtype == "float16" else _FOR_REASON[reason.why]


def _for_state(origin: Origin, graph: StepGraph, step: int, previous: int | None) -> str | None:
    coverage = graph.coverage
    if previous is None or origin.value.non_finite_before:
        first = step if previous is None else previous
        return coverage.advise_detail(0, first) if first else None
    if coverage.whole_step and previous == step - 1 and all(call.kind != "module" for call in graph.calls):
        return "Look for code that writes to it through .data, or between two steps"
    return coverage.advise_detail(previous if coverage.weights_as_read else previous + 1, step)
