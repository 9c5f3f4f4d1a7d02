"""The causes of one rank's non-finite values at one step."""

from collections import deque
from dataclasses import dataclass
from typing import Any

from dumpline.diagnosis.chain import chain_of
from dumpline.diagnosis.flow import PHASES, Call, Flow, Row, Value, is_read_weight, kinds_in
from dumpline.diagnosis.operators import UPDATES, is_hooked
from dumpline.diagnosis.reading import Reading
from dumpline.diagnosis.trace import Origin, trace
from dumpline.diagnosis.wiring import wire
from dumpline.diagnosis.wording import fate_of, note_of, summary_of
from dumpline.graph.stacks import user_frame
from dumpline.model.tensors import NEG_INF, STATE_ROLES
from dumpline.model.verdict import Finding
from dumpline.results.records import RankStep

MAX_CAUSES = 50
MAX_NAMES = 20
_SHOWN = ("dtype", "shape", "count", "nan_count", "pos_inf_count", "neg_inf_count", "zero_count", "min", "max", "mean")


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
    """Came from another rank or an earlier step."""
    certain: bool
    lasting: bool
    """Reached the weights, so that the rank's later steps can show nothing new."""


def causes_at(reading: Reading, entry: RankStep, previous: RankStep | None) -> list[Cause]:
    rows = reading.rows(entry)
    earlier = reading.rows(previous) if previous else []
    state = (row for row in earlier if row["role"] in STATE_ROLES)
    before = {row["node"]: row for row in state if row["op_type"] in ("Parameter", "") or is_read_weight(row)}
    adjacent = previous is not None and previous.step == entry.step - 1
    flow = wire(rows, reading.graphs(entry), before, adjacent)
    spoilt = sum(1 for row in rows if kinds_in(row))

    groups: dict[str, list[Origin]] = {}
    for origin in trace(flow, {row["node"] for row in earlier if kinds_in(row)}):
        if origin.harm or _is_worth_a_note(origin):
            groups.setdefault(_id(origin), []).append(origin)
    chosen = sorted(groups.items(), key=lambda group: not group[1][0].harm)[:MAX_CAUSES]
    return [_cause(name, origins, flow, entry, previous, spoilt) for name, origins in chosen]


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
    if call and call.role == "optimizer" and is_hooked(call.op_type):  # it makes the same calls for each weight
        return f"{origin.how}|optimizer"
    own = call and origin.how not in ("input", "constant")
    return f"{origin.how}|{call.key if call and own else origin.value.name}"


def _cause(
    name: str, origins: list[Origin], flow: Flow, entry: RankStep, previous: RankStep | None, spoilt: int
) -> Cause:
    origin = origins[0]
    value, call = origin.value, origin.call
    own = call if origin.how not in ("input", "constant", "state") else None
    summary = summary_of(origin, entry.step, previous.step if previous else None)
    evidence: dict[str, Any] = {"origin": origin.how, "certain": origin.certain, "tensor": describe(value)}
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
    if own and value.row and value.row["occurrence"]:
        evidence["occurrence"] = value.row["occurrence"]
    if origin.harm:
        weights = list(dict.fromkeys(weight for each in origins for weight in each.weights))
        operators = len({reached.node for each in origins for reached in each.operators})
        evidence["spread"] = {"tensors": spoilt, "operators": operators, "weights": len(weights)}
        evidence["weights"] = weights[:MAX_NAMES]
        evidence["chain"] = chain_of(origin, flow)
    else:
        summary = note_of(origin, len(others))
        evidence["absorbed_by"] = origin.absorbed_by.node if origin.absorbed_by else None

    frame = user_frame(call.stack) if call else None
    node = own.node if own else value.name
    only_neg_inf = origin.kinds == NEG_INF and not origin.worsened and origin.how != "masked"
    severity: Any = "fault" if origin.harm else "note"
    return Cause(
        name,
        Finding("non_finite", severity, entry.rank, entry.step, node, str(frame) if frame else None, summary, evidence),
        (PHASES[own.role] if own else 3 * value.produced, value.row["order"] if value.row else 0),
        like_mask=only_neg_inf and (origin.harm == "unseen" or not origin.certain),
        second_hand=origin.how in ("received", "state"),
        certain=origin.certain and origin.how != "gap",
        lasting=any(each.weights for each in origins) and not only_neg_inf,
    )


def describe(value: Value) -> dict[str, Any]:
    return {"node": value.name, "slot": value.slot, "role": value.role} | statistics_of(value.row)


def statistics_of(row: Row | None) -> dict[str, Any]:
    return {name: row[name] if row else None for name in (*_SHOWN, "has_nan", "has_pos_inf", "has_neg_inf")}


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
