"""The evidence of a non-finite finding. docs/verdicts.md describes each field."""

from collections import deque
from dataclasses import dataclass, replace

from dumpline.diagnosis.evidence import MAX_NAMES, Statistics, statistics_of
from dumpline.diagnosis.rules.non_finite.chain import Link
from dumpline.diagnosis.rules.non_finite.origins import Origin
from dumpline.diagnosis.rules.non_finite.reasons import reason_of
from dumpline.graph.step import Call, StepGraph, Value, details_of
from dumpline.model.tensors import STATE_ROLES


@dataclass(frozen=True, slots=True)
class Spread:
    tensors: int
    operators: int
    weights: int


@dataclass(frozen=True, slots=True)
class Evidence:
    origin: str
    certain: bool
    tensor: Statistics
    reason: str | None = None
    micro_batch: int | None = None
    row: int | None = None
    no_grad: str | None = None
    advice: str | None = None
    to_settle: str | None = None
    operator: str | None = None
    within: str | None = None
    rerun: str | None = None
    first_reader: str | None = None
    inputs: list[Statistics] | None = None
    mask: str | None = None
    after: Statistics | None = None
    weight: str | None = None
    also: list[str] | None = None
    occurrence: int | None = None
    spread: Spread | None = None
    weights: list[str] | None = None
    chain: list[Link] | None = None


def evidence_of(origin: Origin, graph: StepGraph, certain: bool, why: str, others: list[str]) -> Evidence:
    """What faults and notes have in common."""
    value, call, details = origin.value, origin.call, details_of(origin.value.row)
    has_micro_batch = graph.micro_batches > 1 and origin.how != "state" and value.role not in STATE_ROLES
    evidence = Evidence(
        origin.how,
        certain,
        _describe(value),
        reason=why or None,
        micro_batch=details.get("micro_batch", value.micro_batch) if has_micro_batch else None,
        row=details.get("first_bad_row"),
        no_grad=details.get("no_grad") if origin.how == "input" else None,
        mask=origin.mask.value.name if origin.mask else None,
        after=_describe(value.after) if origin.how == "gap" and value.after else None,
        also=others[:MAX_NAMES] or None,
    )
    if origin.own_call:
        return _with_call(evidence, origin.own_call, origin, graph)
    return replace(evidence, first_reader=call.node if call else None, occurrence=value.occurrence or None)


def _with_call(evidence: Evidence, call: Call, origin: Origin, graph: StepGraph) -> Evidence:
    value, reason = origin.value, reason_of(origin)
    culprit, extreme = reason.culprit if reason and reason.culprit else (None, None)
    inputs = [
        _describe(given.value)
        | {"slot": given.slot, "node": None if given.value.name == call.node else given.value.name}
        | ({"extreme": extreme} if culprit and given.value.row is culprit else {})
        for given in call.inputs
        if given.value.row or given.value.non_finite is None
    ]
    weight = _weight_of(call, graph) if call.role == "gradient" else None
    occurrence = value.row["occurrence"] if value.row else value.occurrence
    return replace(evidence, operator=call.node, inputs=inputs, weight=weight, occurrence=occurrence or None)


def _describe(value: Value) -> Statistics:
    place = {"node": value.name, "slot": value.slot, "role": value.role}
    return place | ({"occurrence": value.occurrence} if value.occurrence else {}) | statistics_of(value.row)


def _weight_of(call: Call, graph: StepGraph) -> str | None:
    """The weight that a gradient operator reads or is nearest to updating. Its scope may name another layer's."""
    readers: dict[Value, list[Call]] = {}
    for reader in graph.calls:
        for value in reader.read:
            readers.setdefault(value, []).append(reader)
    waiting, seen = deque([call]), {call}
    while waiting:
        nearest = waiting.popleft()
        if weight := next(filter(_is_weight, (*nearest.outputs, *call.read)), None):
            return weight.name
        following = [reader for value in nearest.outputs for reader in readers.get(value, []) if reader not in seen]
        seen.update(following)
        waiting.extend(following)
    return None


def _is_weight(value: Value) -> bool:
    """With no graph, a single number can equal a parameter by chance."""
    by_chance = value.call and not value.call.graph_node and value.row and value.row["count"] == 1
    return value.role == "weight" and not by_chance
