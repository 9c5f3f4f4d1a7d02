"""Which findings an ignore list turns off, and what the verdict says of them."""

from typing import get_args

import pytest

from dumpline.diagnosis.ignoring import ignored_caveat, kept_caveats, split_ignored, without_ignored
from dumpline.diagnosis.ranking import MAX_WARNINGS, rank_findings
from dumpline.diagnosis.registry import RULES
from dumpline.diagnosis.rule import Candidate
from dumpline.model.kinds import Kind
from dumpline.model.verdict import Finding
from dumpline.results.ignoring import IgnoreEntry


def finding(kind, node, step=0, severity="warning", **evidence):
    return Finding(kind, severity, 0, step, node, None, "", evidence)


def frozen(*weights, count=0):
    return finding("frozen", weights[0], weights=list(weights), spread={"weights": count or len(weights)})


def at(*globs):
    return [IgnoreEntry("frozen", (glob,)) for glob in globs]


def is_off(one, entries):
    return split_ignored([one], entries) == ([], [one])


def told(entries, **by_rule):
    kept, _ = without_ignored({rule: list(map(Candidate, by_rule.get(rule.name, []))) for rule in RULES}, entries)
    return [one.node for one in rank_findings(kept, [])]


def test_a_file_can_name_exactly_the_kinds_of_the_registry():
    kinds = sorted({kind for rule in RULES for kind in rule.kinds})
    assert list(get_args(Kind)) == kinds, "Bring model/kinds.py up to date"


@pytest.mark.parametrize(
    ("glob", "node", "fits"),
    [
        ("pooler.*", "pooler.dense.weight", True),
        ("POOLER.*", "pooler_dense_weight", True),
        ("fc?.weight", "fc1.weight", True),
        ("pooler", "pooler.weight", False),
        ("pooler.*", "bert.pooler.weight", False),
        ("fc[12].weight", "fc1.weight", False),
        pytest.param("*a" * 400 + "b", "a" * 5_000, False, id="a backtracking matcher would never end"),
    ],
)
def test_a_pattern_is_a_glob_of_the_whole_name(glob, node, fits):
    assert is_off(finding("frozen", node), at(glob)) == fits


def test_an_entry_leaves_other_kinds_alone():
    assert not is_off(finding("dead", "a"), [IgnoreEntry("frozen"), *at("*"), IgnoreEntry("dead", ("b",))])


def test_a_finding_of_several_weights_stays_until_the_entries_cover_them_all():
    both = frozen("pooler.weight", "head.weight")
    assert not is_off(both, at("pooler.*")) and not is_off(both, at("head.*"))
    assert is_off(both, at("pooler.*", "head.*"))
    assert kept_caveats([both], at("pooler.*")) == [
        "The frozen finding at pooler.weight is not turned off: it also lists head.weight, which no pattern for that "
        "kind fits."
    ]


def test_only_patterns_that_begin_with_a_star_cover_a_list_that_is_cut_off():
    cut = frozen(*(f"layers.{number}.lora_A.weight" for number in range(20)), count=64)
    assert not is_off(cut, at("layers.*")) and not is_off(cut, at("layers.*", "*.0.*"))
    assert "it has 44 more weights than it lists" in kept_caveats([cut], at("layers.*"))[0]
    assert is_off(cut, at("*.lora_A.*")) and is_off(cut, [IgnoreEntry("frozen")])
    assert "44 unlisted weights" in ignored_caveat([cut], at("*.lora_A.*"))[0]
    assert "unlisted" not in ignored_caveat([cut], [IgnoreEntry("frozen")])[0]


@pytest.mark.parametrize(
    ("rule", "cause"),
    [("gradient_underflow", finding("precision", "cause")), ("non_finite", finding("non_finite", "cause", 0, "fault"))],
)
def test_an_ignored_cause_absorbs_nothing(rule, cause):
    found = {rule: [cause], "frozen_weight": [finding("frozen", "effect", 3)]}
    assert told([], **found) == ["cause"]
    assert told([IgnoreEntry(cause.kind)], **found) == ["effect"]


def test_ignored_warnings_crowd_none_out():
    warnings = [*(finding("frozen", f"lora.{number}") for number in range(MAX_WARNINGS)), finding("frozen", "head", 9)]
    assert "head" not in told([], frozen_weight=warnings)
    assert told(at("lora.*"), frozen_weight=warnings) == ["head"]


def test_what_is_never_told_alone_is_not_counted():
    growth = Candidate(finding("exploding", "fc"), only_as_cause=True)
    assert without_ignored({RULES[0]: [growth]}, [IgnoreEntry("exploding")]) == ({RULES[0]: []}, [])


def test_the_caveat_counts_by_kind_and_severity_with_the_reasons_that_applied():
    entries = [
        IgnoreEntry("frozen", ("a*",), "By hand"),
        IgnoreEntry("frozen", ("z",), "No"),
        IgnoreEntry("non_finite"),
    ]
    masks = [finding("non_finite", "mask", 0, "note"), finding("non_finite", "log", 0, "fault")]
    assert ignored_caveat([*masks, frozen("a1"), frozen("a2")], entries) == [
        "The run's ignore list turned off 4 findings: 2 warnings of the kind frozen (By hand); 1 fault and 1 note of "
        "the kind non_finite. To turn all on again, give dumpline check a file with `ignore: []`."
    ]
    assert ignored_caveat([], entries) == []
