"""The causes of one rank's non-finite values at one step."""

from collections import deque
from dataclasses import dataclass, field, replace
from typing import Any

from dumpline.diagnosis.advice import advice_for, to_settle
from dumpline.diagnosis.chain import chain_of
from dumpline.diagnosis.evidence import MAX_NAMES, occurrence_of, source_of, statistics_of
from dumpline.diagnosis.flow import PHASES, Call, Flow, Row, Value, details_of, is_read_weight, kinds_in
from dumpline.diagnosis.operators import DROPS, UPDATES, is_hooked
from dumpline.diagnosis.reading import Reading
from dumpline.diagnosis.reasons import TOO_LARGE, is_unrecorded_cast
from dumpline.diagnosis.scaling import Scaling, scaling_in
from dumpline.diagnosis.trace import Origin, trace
from dumpline.diagnosis.wiring import wire
from dumpline.diagnosis.wording import fate_of, has_unseen_past, note_of, reason_of, summary_of
from dumpline.model.tensors import NAN, NEG_INF, STATE_ROLES
from dumpline.model.verdict import Finding
from dumpline.results.records import RankStep

MAX_CAUSES = 50
MAX_PASSED = 8


@dataclass(frozen=True, slots=True)
class Cause:
    id: str
    """The same on every rank and at every step."""
    finding: Finding
    position: tuple[int, int]
    """Within the step: the phase, and the place in execution order."""
    like_mask: bool
    """A fault only because the dump doesn't show its -Inf being absorbed."""
    second_hand: bool
    """Came from another rank, an earlier step or a call that was not recorded."""
    certain: bool
    lasting: bool
    """Reached the weights, so that the rank's later steps can show nothing new."""
    why: str = ""
    """As in `Reason.why`."""
    scaling: Scaling | None = None
    """Set if it reached the gradients in a step whose update may have been skipped."""
    excusable: bool = False
    """Whether it is then what a loss scaler is there for."""
    curable: bool = False
    """Whether a lower loss scale could prevent it."""
    passed: list[str] = field(default_factory=list)
    """How its last activations look, so that another rank's input can be known for one of them."""


def causes_at(reading: Reading, entry: RankStep, previous: RankStep | None) -> list[Cause]:
    rows = reading.rows(entry)
    earlier = reading.rows(previous) if previous else []
    state = (row for row in earlier if row["role"] in STATE_ROLES or _is_buffer(row))
    before = {row["node"]: row for row in state if row["op_type"] in ("Parameter", "") or is_read_weight(row)}
    adjacent = previous is not None and previous.step == entry.step - 1
    flow = wire(rows, reading.graphs(entry), before, adjacent)
    spoilt = sum(1 for row in rows if kinds_in(row))

    found = trace(flow, {row["node"] for row in earlier if kinds_in(row)})
    backward = next((row["order"] for row in rows if row["role"] == "gradient"), len(rows))
    reaching = [each for each in found if _reaches_gradients(each) or _may_be_gradient(each, backward)]
    scaling = scaling_in(rows) if reaching and not any(each.weights for each in reaching) else None
    for origin in reaching if scaling else ():
        origin.harm = origin.harm or "unseen"
    groups: dict[str, list[Origin]] = {}
    # One bad sample reaches several inputs, as its views and its target do.
    batch = [each for each in found if each.harm and each.how == "input" and each.kinds != NEG_INF]
    for origin in found:
        if origin in batch:
            groups.setdefault(_id(batch[0]), batch)
        elif origin.harm or _is_worth_a_note(origin):
            groups.setdefault(_id(origin), []).append(origin)
    chosen = sorted(groups.items(), key=lambda group: not group[1][0].harm)[:MAX_CAUSES]
    causes = [(_cause(name, origins, flow, entry, previous, spoilt), origins[0]) for name, origins in chosen]
    # A comparison with NaN is false, so what it selects is empty. Indexing is not always recorded.
    first_nan = min((cause.position for cause, each in causes if each.harm and each.kinds & NAN), default=None)
    causes = [each for each in causes if not (each[0].why == "empty" and first_nan and first_nan < each[0].position)]
    return [_scaled(cause, each, scaling) if scaling and each in reaching else cause for cause, each in causes]


def _is_buffer(row: Row) -> bool:
    return row["role"] == "constant" and "buffer" in details_of(row)


def _reaches_gradients(origin: Origin) -> bool:
    if not origin.harm and (origin.spoilt or (origin.absorbed_by and DROPS.match(origin.absorbed_by.op_type))):
        return False
    calls = [*origin.operators, *filter(None, [origin.call] * (origin.how == "gap" and bool(origin.harm)))]
    return origin.value.role == "gradient" or any(call.role == "gradient" for call in calls)


def _may_be_gradient(origin: Origin, backward: int) -> bool:
    """With neither edges nor outputs, what is first read once the backward pass has begun may be its result."""
    unplaced = origin.how == "gap" and origin.call and not origin.call.wired and not origin.call.outputs
    return bool(unplaced and origin.harm and origin.value.row and origin.value.row["order"] > backward)


def _scaled(cause: Cause, origin: Origin, scaling: Scaling) -> Cause:
    """A scaler is there for gradients that are not finite, and for the odd overflow of float16 before them."""
    value, call = origin.value, origin.call
    large = cause.why in TOO_LARGE or not cause.why
    backward = value.role == "gradient" or (call is not None and call.role == "gradient")
    overflow = value.row and value.row["dtype"] == "float16" and large and (cause.why or origin.kinds & ~NAN)
    excusable = (scaling.evident or large) if backward else bool(overflow and origin.how in ("born", "gap"))
    # With no outputs, the calls that unscale the gradients seem to be given values of their own.
    excusable |= origin.how in ("gap", "received") and not backward and bool(call and not call.wired)
    return replace(cause, scaling=scaling, excusable=excusable, curable=backward and large, like_mask=False)


def _is_worth_a_note(origin: Origin) -> bool:
    leftover = origin.how == "born" and origin.call and UPDATES.match(origin.call.op_type) and origin.value.produced
    return not origin.spoilt and not leftover and bool(origin.absorbed_by or not origin.overtaken)


def _id(origin: Origin) -> str:
    """Harmless origins of one sort share an id, as do weights that were already spoilt."""
    call = origin.call
    if not origin.harm:
        return f"{origin.how}|{call.op_type if call else ''}|{origin.kinds}|{fate_of(origin)}"
    if origin.how == "state":
        return f"state|{origin.kinds == NEG_INF}"
    if call and call.role == "optimizer":  # it makes the same calls for each weight
        return f"{origin.how}|optimizer|{'' if is_hooked(call.op_type) else call.op_type}"
    own = call and origin.how not in ("input", "constant")
    return f"{origin.how}|{call.key if call and own else origin.value.name}"


def _cause(
    name: str, origins: list[Origin], flow: Flow, entry: RankStep, previous: RankStep | None, spoilt: int
) -> Cause:
    origin = origins[0]
    value, call = origin.value, origin.call
    own = call if origin.how not in ("input", "constant", "state") else None
    last, details, reason = previous.step if previous else None, details_of(value.row), reason_of(origin)
    micro_batch = details.get("micro_batch", value.micro_batch) if flow.micro_batches > 1 else None
    micro_batch = None if origin.how == "state" or value.role in STATE_ROLES else micro_batch
    summary = summary_of(origin, entry.step, last, micro_batch)
    if origin.harm == "integers":
        summary += ". It was then turned into integers, which hide it"
    why = reason.why if reason else "cast" if origin.how == "gap" and is_unrecorded_cast(value) else ""
    no_grad = details.get("no_grad") if origin.how == "input" else None
    certain = origin.certain and origin.how != "gap" and not no_grad and not has_unseen_past(origin)
    evidence: dict[str, Any] = {"origin": origin.how, "certain": certain, "tensor": describe(value)}
    told = {"reason": why or None, "micro_batch": micro_batch, "row": details.get("first_bad_row"), "no_grad": no_grad}
    if origin.harm:
        told |= {"advice": advice_for(origin, reason), "to_settle": to_settle(origin, flow, entry.step, last)}
    evidence |= {name: each for name, each in told.items() if each is not None}
    if call:
        evidence["operator" if own else "first_reader"] = call.node
    if own:
        evidence["inputs"] = [
            describe(each) | {"slot": slot, "node": None if each.name == own.node else each.name}
            for slot, each in own.inputs
            if each.row or each.kinds is None
        ]
    if origin.mask:
        evidence["mask"] = origin.mask.value.name
    if origin.how == "gap" and value.after:
        evidence["after"] = describe(value.after)
    if own and own.role == "gradient" and (weight := _weight_of(own, flow)):
        evidence["weight"] = weight
    others = list(dict.fromkeys(each.value.name for each in origins if each.value.name != value.name))
    if others:
        evidence["also"] = others[:MAX_NAMES]
    evidence |= occurrence_of(value.row["occurrence"] if own and value.row else value.occurrence)
    if origin.harm:
        state = {name: role for each in origins for name, role in each.weights.items()}
        operators = len({reached.node for each in origins for reached in each.operators if reached.op_type})
        evidence["spread"] = {"tensors": spoilt, "operators": operators, "weights": [*state.values()].count("weight")}
        evidence["weights"] = list(state)[:MAX_NAMES]
        evidence["chain"] = chain_of(origin, flow)
    else:
        summary = note_of(origin, len(others))
        evidence["absorbed_by"] = origin.absorbed_by.node if origin.absorbed_by else None

    source = source_of(call.stack) if call else None
    node = own.node if own else value.name
    only_neg_inf = origin.kinds == NEG_INF and not origin.worsened and origin.how != "masked"
    severity: Any = "fault" if origin.harm else "note"
    return Cause(
        name,
        Finding("non_finite", severity, entry.rank, entry.step, node, source, summary, evidence),
        (PHASES[own.role] if own else 3 * value.produced, value.row["order"] if value.row else 0),
        like_mask=only_neg_inf and (origin.harm == "unseen" or not origin.certain),
        second_hand=origin.how in ("received", "state") or bool(no_grad),
        certain=certain,
        lasting=any(each.weights for each in origins) and not only_neg_inf,
        why=why,
        passed=[_look(each) for each in _last_activations(origin, flow)] if origin.harm else [],
    )


def _last_activations(origin: Origin, flow: Flow) -> list[Value]:
    if origin.how == "input":
        return [origin.value]
    calls = [call for call in flow.calls if call in origin.operators and call.role == "activation"]
    return [value for call in calls[-MAX_PASSED:] for value in call.outputs if value.kinds]


def _look(value: Value) -> str:
    return repr([value.kinds, *(value.row and value.row[name] for name in ("count", "nan_count", "min", "max"))])


def describe(value: Value) -> dict[str, Any]:
    place = {"node": value.name, "slot": value.slot, "role": value.role}
    return place | occurrence_of(value.occurrence) | statistics_of(value.row)


def _weight_of(call: Call, flow: Flow) -> str | None:
    """The weight that a gradient operator reads or is nearest to updating. Its scope may name another layer's."""
    readers: dict[Value, list[Call]] = {}
    for each in flow.calls:
        for _, value in each.inputs:
            readers.setdefault(value, []).append(each)
    waiting, seen = deque([call]), {call}
    while waiting:
        nearest = waiting.popleft()
        for value in [*nearest.outputs, *(value for _, value in call.inputs)]:
            if value.role == "weight":
                return value.name
        following = [each for value in nearest.outputs for each in readers.get(value, []) if each not in seen]
        seen.update(following)
        waiting.extend(following)
    return None
