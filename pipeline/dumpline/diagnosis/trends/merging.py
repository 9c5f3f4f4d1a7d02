"""From what the trends show to one finding per cause."""

from dataclasses import dataclass, replace

from dumpline.diagnosis.evidence import MAX_NAMES
from dumpline.diagnosis.reasons import TOO_LARGE
from dumpline.diagnosis.trends.spells import with_spread
from dumpline.diagnosis.trends.view import is_zero
from dumpline.model.verdict import Finding

MAX_WARNINGS = 20
TOGETHER = 1
"""Weights that stop within this many steps of each other have one cause."""


@dataclass(slots=True)
class Growth:
    finding: Finding
    until: int
    """The last step of the climb, or the first after it."""
    alarming: bool
    """Whether it is a warning even if nothing overflows."""


def merged(
    diagnosed: list[Finding], growths: list[Growth], dead: list[Finding], small: list[Finding], still: list[Finding]
) -> list[Finding]:
    """`small` is of vanishing or underflowing gradients, and `still` has a finding for each weight and rank."""
    faults = [each for each in diagnosed if (each.kind, each.severity) == ("non_finite", "fault")]
    onset = None
    if fault := min(faults, key=lambda each: each.step, default=None):
        onset = fault.step
        led = [each.finding for each in growths if each.finding.step < fault.step <= each.until]
        if led and _may_explain(led[0], fault):
            onset = led[0].step
            diagnosed = [_after_growth(each, led[0]) if each is fault else each for each in diagnosed]

    warnings = [with_spread(each.finding, [each.finding.rank], each.until) for each in growths if each.alarming][:1]
    for cause in sorted(dead, key=lambda each: -each.step):
        effects = [each for each in still if each.step >= cause.step - TOGETHER and _may_be_starved(each)]
        still = [each for each in still if each not in effects]
        warnings.append(_with_effects(cause, effects))
    for cause in small:
        if not any(each.step <= cause.step for each in dead):
            warnings.append(cause)
            still = [each for each in still if each.step < cause.step]
    warnings += _grouped(still)
    warnings = [each for each in warnings if onset is None or each.step < onset]
    return diagnosed + sorted(warnings, key=lambda each: (each.step, each.rank))[:MAX_WARNINGS]


def _may_explain(growth: Finding, fault: Finding) -> bool:
    """Gradients that grow while weights and activations don't can overflow, but they move no input out of range."""
    if fault.evidence.get("origin") in ("input", "constant"):
        return False
    return growth.evidence["role"] != "gradient" or fault.evidence.get("reason") in (None, *TOO_LARGE)


def _after_growth(fault: Finding, growth: Finding) -> Finding:
    told = {"rank": growth.rank, "step": growth.step, "node": growth.node, "source": growth.source}
    told |= {name: growth.evidence[name] for name in ("layer", "role", "from", "to")}
    return replace(fault, summary=f"{fault.summary}. {growth.summary}", evidence=fault.evidence | {"growth": told})


def _may_be_starved(stall: Finding) -> bool:
    gradient = stall.evidence["gradient"]
    return not gradient or is_zero(gradient)


def _with_effects(cause: Finding, stalls: list[Finding]) -> Finding:
    names = list(dict.fromkeys([*cause.evidence["weights"], *(each.node for each in stalls)]))
    if not names:
        return cause
    spread = cause.evidence["spread"] | {"weights": max(len(names), cause.evidence["spread"]["weights"])}
    summary = f"{cause.summary}. {_listed(names[0], spread['weights'])} no longer learn{'s' * (len(names) == 1)}"
    return replace(cause, summary=summary, evidence=cause.evidence | {"weights": names[:MAX_NAMES], "spread": spread})


def _grouped(stalls: list[Finding]) -> list[Finding]:
    """All lost updates have one cause. So have all zero gradients, whose weights coast while momentum lasts."""
    groups: list[list[Finding]] = []
    for stall in sorted(stalls, key=lambda each: (each.step, each.rank)):
        alike = (
            each for each in groups if (each[0].kind, _may_be_starved(each[0])) == (stall.kind, _may_be_starved(stall))
        )
        endless = stall.kind == "precision" or (stall.evidence["gradient"] and _may_be_starved(stall))
        near = (each for each in alike if endless or stall.step - each[0].step <= TOGETHER)
        if group := next(near, None):
            group.append(stall)
        else:
            groups.append([stall])
    return [_of_weights(each) for each in groups]


def _listed(first: str, weights: int) -> str:
    return first if weights == 1 else f"{first} and {weights - 1:,} other weight{'s' * (weights > 2)}"


def _of_weights(stalls: list[Finding]) -> Finding:
    first, names = stalls[0], list(dict.fromkeys(each.node for each in stalls))
    summary = f"{first.node} {first.summary}"
    if len(names) > 1:
        summary += f". The same goes for {_listed(names[1], len(names) - 1)}"
    spread = first.evidence["spread"] | {"ranks": sorted({each.rank for each in stalls}), "weights": len(names)}
    return replace(first, summary=summary, evidence=first.evidence | {"weights": names[:MAX_NAMES], "spread": spread})
