"""From what each rule found to one finding per cause, in the verdict's order."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from dumpline.diagnosis.rule import Candidate, Rule
from dumpline.model.verdict import Finding

MAX_WARNINGS = 20
_SEVERITIES = ("fault", "warning", "note")
_OVERFLOW_WATCHPOINT = "recommend_tensor_overflow_watchpoint"
_TOO_LARGE = ("cast", "exponent", "overflow")

Found = Mapping[type[Rule[Any, Any, Any]], list[Candidate]]


def rank_findings(found: Found, hits: Sequence[Finding]) -> list[Finding]:
    """`found` is in the registry's order, and `hits` are the watchpoints' findings."""
    candidates = _after_non_finite(_without_effects(found))
    warnings = sorted((one.finding for one in candidates if one.finding.severity == "warning"), key=_when)
    others = [candidate for candidate in candidates if candidate.finding.severity != "warning"]
    if any(candidate.finding.kind == "non_finite" for candidate in others):
        # The rule has told masks from faults, where this watchpoint only points at whichever came first.
        hits = [hit for hit in hits if (hit.evidence["watchpoint"], hit.severity) != (_OVERFLOW_WATCHPOINT, "warning")]
    told = [*others, *map(Candidate, (*warnings[:MAX_WARNINGS], *hits))]
    return [candidate.finding for candidate in sorted(told, key=_importance)]


def with_abandoned(findings: Sequence[Finding], abandoned: Sequence[Finding]) -> list[Finding]:
    """The faults of abandoned steps come first among the findings of their new severity."""
    return sorted([*abandoned, *findings], key=lambda finding: _SEVERITIES.index(finding.severity))


def _when(finding: Finding) -> tuple[int, int]:
    return finding.step, finding.rank


def _importance(candidate: Candidate) -> tuple[int, bool, int]:
    """Faults come earliest first. What is equal by this keeps its order."""
    finding = candidate.finding
    step = finding.step if finding.severity == "fault" else 0
    return _SEVERITIES.index(finding.severity), candidate.may_be_harmless, step


def _without_effects(found: Found) -> list[Candidate]:
    left = {rule.name: list(candidates) for rule, candidates in found.items()}
    for rule in found:
        causes = left[rule.name]
        # Of several causes, the latest that fits explains an effect best.
        for at in sorted(range(len(causes)), key=lambda at: -causes[at].finding.step):
            for name in (name for name in rule.absorbs if name in left):
                causes[at], left[name] = _absorbed(rule, causes[at], left[name])
    return [candidate for candidates in left.values() for candidate in candidates]


def _absorbed(
    rule: type[Rule[Any, Any, Any]], cause: Candidate, effects: list[Candidate]
) -> tuple[Candidate, list[Candidate]]:
    """The cause as it is told with the effects that it explains, and the others."""
    unexplained = []
    for effect in effects:
        if _can_absorb(cause, effect) and (told := rule.absorb(cause.finding, effect.finding)):
            cause = replace(cause, finding=told)
        else:
            unexplained.append(effect)
    return cause, unexplained


def _can_absorb(cause: Candidate, effect: Candidate) -> bool:
    """What may never be told, or is told as less, would hide its effect."""
    is_weaker = cause.finding.severity == "note" != effect.finding.severity and cause.finding.kind != "non_finite"
    return not (cause.may_be_harmless or cause.only_as_cause or is_weaker)


def _after_non_finite(candidates: list[Candidate]) -> list[Candidate]:
    """A warning is an effect if it begins with the first non-finite fault or later, or with the growth before it."""
    faults = [one for one in candidates if (one.finding.kind, one.finding.severity) == ("non_finite", "fault")]
    told = [candidate for candidate in candidates if not candidate.only_as_cause]
    if not (first := min(faults, key=lambda candidate: candidate.finding.step, default=None)):
        return told
    onset = first.finding.step
    if growth := next((one.finding for one in candidates if _led_to(one, first.finding)), None):
        told[told.index(first)], onset = replace(first, finding=_after_growth(first.finding, growth)), growth.step
    return [one for one in told if one.finding.severity != "warning" or one.finding.step < onset]


def _led_to(candidate: Candidate, fault: Finding) -> bool:
    growth = candidate.finding
    if growth.kind != "exploding" or not growth.step < fault.step <= growth.evidence["spread"]["last_step"]:
        return False
    if fault.evidence.get("origin") in ("input", "constant"):
        return False
    # Gradients that grow while weights and activations don't can overflow, but they move no input out of range.
    return growth.evidence["role"] != "gradient" or fault.evidence.get("reason") in (None, *_TOO_LARGE)


def _after_growth(fault: Finding, growth: Finding) -> Finding:
    told = {"rank": growth.rank, "step": growth.step, "node": growth.node, "source": growth.source}
    told |= {name: growth.evidence[name] for name in ("layer", "role", "from", "to")}
    return replace(fault, summary=f"{fault.summary}. {growth.summary}", evidence=fault.evidence | {"growth": told})
