"""The causes of one rank's non-finite values at one step."""

from dataclasses import dataclass, field, replace
from typing import Any

from dumpline.diagnosis.evidence import MAX_NAMES, source_of, to_json
from dumpline.diagnosis.reader import StepView
from dumpline.diagnosis.rules.non_finite.advice import advice_for, for_transient, to_settle
from dumpline.diagnosis.rules.non_finite.chain import chain_of
from dumpline.diagnosis.rules.non_finite.details import Details
from dumpline.diagnosis.rules.non_finite.evidence import Evidence, Spread, evidence_of
from dumpline.diagnosis.rules.non_finite.loss_scaling import Scaling, scaling_in
from dumpline.diagnosis.rules.non_finite.origins import Origin
from dumpline.diagnosis.rules.non_finite.reasons import TOO_LARGE, is_unrecorded_cast, reason_of
from dumpline.diagnosis.rules.non_finite.trace import trace
from dumpline.diagnosis.rules.non_finite.wording import fate_of, note_of, summary_of
from dumpline.graph.step import PHASES, StepGraph, Value, details_of
from dumpline.model.rows import non_finite_in
from dumpline.model.tensors import NAN, NEG_INF
from dumpline.model.verdict import Finding

MAX_CAUSES = 50
MAX_PASSED = 8


@dataclass(frozen=True, slots=True)
class Cause:
    id: str
    """The same on every rank and at every step."""
    finding: Finding
    position: tuple[int, int]
    """Within the step: the phase, and the place in execution order."""
    may_be_mask: bool
    """True if it is a fault only because the dump doesn't show its -Inf being absorbed."""
    second_hand: bool
    """True if it came from another rank, an earlier step or a call that was not recorded."""
    certain: bool
    lasting: bool
    """True if it reached the weights, so that the rank's later steps can show nothing new."""
    why: str = ""
    """As in `Reason.why`."""
    scaling: Scaling | None = None
    """Set if it reached the gradients in a step whose update may have been skipped."""
    excusable: bool = False
    """True if this overflow is normal under dynamic loss scaling."""
    curable: bool = False
    """True if a lower loss scale could prevent it."""
    mistake: tuple[str, ...] = ()
    """Equal for the calls of one line in one scope that no reason tells apart. Empty if the line is unknown."""
    passed: list[str] = field(default_factory=list)
    """How its last activations look, so that another rank's input can be known for one of them."""


def causes_in(view: StepView, previous: StepView | None) -> list[Cause]:
    graph = view.graph_after(previous) if previous else view.graph
    standing = {row["node"] for row in previous.rows.dicts if non_finite_in(row)} if previous else set()
    details = Details(trace(graph, standing))
    origins = details.own
    in_gradients = _in_gradients(origins, view)
    scaling = scaling_in(graph) if in_gradients and not any(origin.weights for origin in in_gradients) else None
    for origin in in_gradients if scaling else ():
        origin.harm = origin.harm or "unseen"
    writer = _Writer(view, graph, details, previous.step if previous else None)
    causes = {group[0]: writer.cause(name, group) for name, group in _grouped(origins)}
    return [
        _scaled(cause, details.exact(origin), scaling) if scaling and origin in in_gradients else cause
        for origin, cause in _without_emptied(causes).items()
    ]


def _grouped(origins: list[Origin]) -> list[tuple[str, list[Origin]]]:
    groups: dict[str, list[Origin]] = {}
    # One bad sample reaches several inputs, as its views and its target do.
    batch = [origin for origin in origins if origin.harm and origin.how == "input" and origin.non_finite != NEG_INF]
    for origin in origins:
        if origin in batch:
            groups.setdefault(_id(batch[0]), batch)
        elif origin.harm or _is_worth_a_note(origin):
            groups.setdefault(_id(origin), []).append(origin)
    return sorted(groups.items(), key=lambda group: not group[1][0].harm)[:MAX_CAUSES]


def _without_emptied(causes: dict[Origin, Cause]) -> dict[Origin, Cause]:
    """A comparison with NaN is false, so what it selects is empty. Indexing is not always recorded."""
    first_nan = min(
        (cause.position for origin, cause in causes.items() if origin.harm and origin.non_finite & NAN), default=None
    )
    return {
        origin: cause
        for origin, cause in causes.items()
        if not (cause.why == "empty" and first_nan and first_nan < cause.position)
    }


def _in_gradients(origins: list[Origin], view: StepView) -> list[Origin]:
    rows = view.rows.dicts
    backward = next((row["order"] for row in rows if row["role"] == "gradient"), len(rows))
    return [origin for origin in origins if _reaches_gradients(origin) or _may_be_gradient(origin, backward)]


def _reaches_gradients(origin: Origin) -> bool:
    if not origin.harm and (origin.misused or (origin.absorbed_by and "drops" in origin.absorbed_by.traits)):
        return False
    calls = [*origin.calls, *([origin.call] if origin.call and origin.how == "gap" and origin.harm else [])]
    return origin.value.role == "gradient" or any(call.role == "gradient" for call in calls)


def _may_be_gradient(origin: Origin, backward: int) -> bool:
    """With neither edges nor outputs, what is first read once the backward pass has begun may be its result."""
    unplaced = origin.how == "gap" and origin.call and not origin.call.wired and not origin.call.outputs
    return bool(unplaced and origin.harm and origin.value.row and origin.value.row["order"] > backward)


def _scaled(cause: Cause, origin: Origin, scaling: Scaling) -> Cause:
    """A scaler is there for gradients that are not finite, and for the odd overflow of float16 before them."""
    value, call = origin.value, origin.call
    is_large = cause.why in TOO_LARGE or not cause.why
    if value.role == "gradient" or (call and call.role == "gradient"):
        return replace(
            cause, scaling=scaling, excusable=scaling.evident or is_large, curable=is_large, may_be_mask=False
        )
    overflowed = value.row and value.row["dtype"] == "float16" and is_large and (cause.why or origin.non_finite & ~NAN)
    # With no outputs, the calls that unscale the gradients seem to be given values of their own.
    is_unscaling = origin.how in ("gap", "received") and call and not call.wired
    excusable = bool((overflowed and origin.how in ("born", "gap")) or is_unscaling)
    return replace(cause, scaling=scaling, excusable=excusable, may_be_mask=False)


def _is_worth_a_note(origin: Origin) -> bool:
    is_leftover = origin.how == "born" and origin.call and origin.call.kind == "update"
    return not origin.misused and not is_leftover and bool(origin.absorbed_by or not origin.overtaken)


def _id(origin: Origin) -> str:
    """Harmless origins of one sort share an id, as do weights that were already non-finite."""
    call = origin.call
    if not origin.harm:
        return f"{origin.how}|{call.op_type if call else ''}|{origin.non_finite}|{fate_of(origin)}"
    if origin.how == "state":
        return f"state|{origin.non_finite == NEG_INF}"
    if call and call.role == "optimizer":  # it makes the same calls for each weight
        return f"{origin.how}|optimizer|{call.op_type if call.kind == 'update' else ''}"
    return f"{origin.how}|{origin.own_call.key if origin.own_call else origin.value.name}"


class _Writer:
    """Puts one step's origins into findings."""

    def __init__(self, view: StepView, graph: StepGraph, details: Details, previous: int | None) -> None:
        self._view, self._graph, self._details, self._previous = view, graph, details, previous

    def cause(self, name: str, origins: list[Origin]) -> Cause:
        """Causes are told apart and ordered by the step's own nodes, since only some steps and ranks have details."""
        own = origins[0]
        origin, value, call = self._details.exact(own), own.value, own.own_call
        no_grad = origin.how == "input" and "no_grad" in details_of(value.row)
        certain = origin.certain and not (
            origin.how == "gap" or no_grad or origin.has_unseen_past or origin.may_be_received
        )
        certain &= not _may_hide_model_code(origin)
        only_neg_inf = own.non_finite == NEG_INF and not own.worsened and own.how != "masked"
        line, scope = source_of(own.call.stack) if own.call else None, _node_of(own).rpartition("-op")[0]
        return Cause(
            name,
            self._finding(origins, certain),
            (PHASES[call.role] if call else 3 * value.computed, value.row["order"] if value.row else 0),
            may_be_mask=only_neg_inf and (own.harm == "unseen" or not own.certain),
            second_hand=origin.how in ("received", "state") or no_grad,
            certain=certain,
            lasting=any(origin.weights for origin in origins) and not only_neg_inf,
            why=_why(origin),
            mistake=(line, scope, _why(own)) if line and scope else (),
            passed=list(map(_look, self._last_activations(own))),
        )

    def _finding(self, origins: list[Origin], certain: bool) -> Finding:
        own, view = origins[0], self._view
        origin = self._details.exact(own)
        why = _why(origin)
        others = list(dict.fromkeys(other.value.name for other in origins if other.value.name != own.value.name))
        is_doubtful = _rests_on_a_name(origin, why) or bool(_lack_of(own, origin))
        evidence = evidence_of(origin, self._graph, certain and not is_doubtful, why, others)
        place = view.rank, view.step, _node_of(origin), source_of(origin.call.stack) if origin.call else None
        if not origin.harm:
            absorbed_by = {"absorbed_by": origin.absorbed_by.node if origin.absorbed_by else None}
            return Finding("non_finite", "note", *place, note_of(origin, len(others)), to_json(evidence) | absorbed_by)
        if origin is not own:
            coarse = evidence_of(own, self._graph, certain, why, others)
            within = _node_of(own) if own.certain else None
            evidence = replace(evidence, within=within, weight=coarse.weight, micro_batch=coarse.micro_batch)
        summary = summary_of(origin, self._graph.coverage, view.step, self._previous, evidence.micro_batch)
        if origin.harm == "integers":
            summary += ". It was then turned into integers, which hide it"
        if lack := _lack_of(own, origin):
            summary += f". That was in a rerun, which may have gone another way than the job: {lack}"
        elif _may_hide_model_code(origin):
            summary += ". The cause may also lie in the model's code, since the loss reads more than one of its tensors"
        evidence = self._of_fault(evidence, origins)
        return Finding("non_finite", "fault", *place, *_with_rerun(summary, evidence, origin))

    def _of_fault(self, evidence: Evidence, origins: list[Origin]) -> Evidence:
        own, graph, rows = origins[0], self._graph, self._view.rows
        origin = self._details.exact(own)
        state = {name: role for one in origins for name, role in one.weights.items()}
        operators = {
            call.node for one in origins for call in one.calls if call.kind != "file" and not call.facts.detail
        }
        tensors = int(((rows.non_finite > 0) & ~rows.where(lambda facts: bool(facts.detail))).sum())
        return replace(
            evidence,
            advice=advice_for(origin, reason_of(origin)),
            to_settle=to_settle(origin, graph, self._view.step, self._previous),
            spread=Spread(tensors, len(operators), [*state.values()].count("weight")),
            weights=list(state)[:MAX_NAMES],
            chain=chain_of(own, graph, None if origin is own else origin),
        )

    def _last_activations(self, origin: Origin) -> list[Value]:
        if not origin.harm or origin.how == "input":
            return [origin.value] if origin.harm else []
        calls = [call for call in self._graph.calls if call in origin.calls and call.role == "activation"]
        return [value for call in calls[-MAX_PASSED:] for value in call.outputs if value.non_finite]


def _node_of(origin: Origin) -> str:
    return origin.own_call.node if origin.own_call else origin.value.name


def _why(origin: Origin) -> str:
    reason = reason_of(origin)
    return reason.why if reason else "cast" if origin.how == "gap" and is_unrecorded_cast(origin.value) else ""


def _with_rerun(summary: str, evidence: Evidence, origin: Origin) -> tuple[str, Any]:
    """The summary and the evidence, with what came of running the call again."""
    facts = origin.own_call.facts if origin.own_call else None
    if facts and facts.detail == "rerun":
        evidence = replace(evidence, rerun="repeated")
    elif facts and facts.rerun and facts.rerun.abandoned:
        evidence = replace(evidence, rerun=f"abandoned, because {facts.rerun.abandoned}")
    elif facts and facts.rerun:
        lacked = f", but without {' and '.join(facts.rerun.lacked)}" if facts.rerun.lacked else ""
        summary += f". The fault did not repeat when the call was run again on the same inputs and weights{lacked}"
        evidence = replace(evidence, rerun="did not repeat", advice=for_transient(facts.rerun), to_settle=None)
    return summary, to_json(evidence)


def _lack_of(own: Origin, exact: Origin) -> str:
    """For an operator that a rerun found, why that rerun was not the job's call over again."""
    rerun = own.own_call.facts.rerun if own.own_call else None
    return rerun.abandoned if rerun and exact.call and exact.call.facts.detail == "rerun" else ""


def _may_hide_model_code(origin: Origin) -> bool:
    """True for the loss's code, if a rerun of the model was needed to tell the two apart, and could not."""
    call = origin.own_call
    return bool(call and call.facts.rerun and call.facts.in_loop and call.op_type in ("Loss", "LossGrad"))


def _rests_on_a_name(origin: Origin, why: str) -> bool:
    """True if what is said of it holds only if a name means what it suggests."""
    if origin.taken_for_mask:
        return origin.value.facts.named_mask
    return bool(origin.own_call and origin.own_call.facts.guessed and (why or origin.mask))


def _look(value: Value) -> str:
    return repr([value.non_finite, *(value.row and value.row[name] for name in ("count", "nan_count", "min", "max"))])
