"""One finding for each cause, in one order."""

from dumpline.diagnosis.ranking import rank_findings
from dumpline.diagnosis.registry import RULES
from dumpline.diagnosis.rule import Candidate
from dumpline.model.verdict import Finding


def found(kind, severity, step, may_be_harmless=False, **evidence):
    return Candidate(Finding(kind, severity, 0, step, f"{kind} at {step}", None, "", evidence), may_be_harmless)


def ranked(hits=(), **by_rule):
    findings = rank_findings({rule: by_rule.get(rule.name, []) for rule in RULES}, [hit.finding for hit in hits])
    return [finding.node for finding in findings]


def test_faults_come_by_step_then_doubtful_ones_then_warnings_and_notes():
    non_finite = [
        found("non_finite", "note", 0),
        found("non_finite", "fault", 3, True),
        found("non_finite", "fault", 7),
    ]
    assert ranked(
        [found("watchpoint", "warning", 0, watchpoint="w"), found("watchpoint", "fault", 6, watchpoint="f")],
        non_finite=non_finite,
        divergence=[found("divergence", "fault", 5)],
        vanishing_gradients=[found("vanishing", "warning", 1)],
    ) == [
        *("divergence at 5", "watchpoint at 6", "non_finite at 7", "non_finite at 3"),
        *("vanishing at 1", "watchpoint at 0", "non_finite at 0"),
    ]


def test_what_begins_with_a_nan_or_after_it_is_its_effect():
    assert ranked(
        non_finite=[found("non_finite", "fault", 2)],
        device_overflow=[found("non_finite", "fault", 3)],
        divergence=[found("divergence", "fault", 2)],
        vanishing_gradients=[found("vanishing", "warning", 2)],
    ) == ["non_finite at 2"]


def test_a_harmless_nan_explains_nothing():
    order = ranked(non_finite=[found("non_finite", "note", 0)], divergence=[found("divergence", "fault", 2)])
    assert order == ["divergence at 2", "non_finite at 0"]


def test_a_cause_absorbs_the_effects_that_follow_it_and_not_those_before():
    frozen = [found("frozen", "warning", step, weights=[]) for step in (1, 6)]
    assert ranked(gradient_underflow=[found("precision", "warning", 4)], frozen_weight=frozen) == [
        "frozen at 1",
        "precision at 4",
    ]
