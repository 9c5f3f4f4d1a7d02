"""Rules run apart from each other, and apart from ingestion."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pytest

from dumpline.diagnosis import registry
from dumpline.diagnosis.reader import Reader
from dumpline.diagnosis.rule import Candidate, Rule
from dumpline.diagnosis.rules.non_finite.rule import NonFinite
from dumpline.model.verdict import Finding
from dumpline.results.records import RankStep
from dumpline.stages import replay
from tests.diagnosis.rules.alone import write_steps
from tests.limits import shrink_index
from tests.stages.world import World, unnamed

STEPS = 12
calls = Counter()


@dataclass
class Large(Rule[float, RankStep, Finding]):
    """Finds the first step with a value above 8."""

    name, kinds, version = "large", ("large",), 1
    found: list[Finding] = field(default_factory=list)

    @staticmethod
    def summarize(rows):
        calls["summarize"] += 1
        return float(np.nanmax(rows.largest, initial=0))

    def update(self, step):
        calls["update"] += 1
        if not self.found and max(step.ranks[0].summaries) > 8:
            self.found = [step.explain(step.ranks[0].reference)]

    @staticmethod
    def explain(suspect, reader):
        calls["explain"] += 1
        return Finding(
            "large", "warning", suspect.rank, suspect.step, reader.step(suspect).rows.dicts[0]["node"], None, ""
        )

    def findings(self):
        return [Candidate(finding) for finding in self.found]


@pytest.fixture
def world(dump, monkeypatch):
    """A run of twelve pages, whose values pass 8 at step 9 and are NaN at step 11."""
    shrink_index(monkeypatch, 1)
    calls.clear()
    return World(write_steps(dump, lambda step, *_: {"out": np.float32([step, np.nan if step == 11 else 0])}, STEPS))


def add_rule(monkeypatch, rule=Large):
    monkeypatch.setattr(registry, "RULES", [*registry.RULES, rule])


def places(world):
    return [(finding.kind, finding.step) for finding in world.run().verdict.findings]


def test_a_rule_needs_only_its_line_in_the_registry(world, monkeypatch):
    add_rule(monkeypatch)
    assert places(world.settle()) == [("non_finite", 11), ("large", 9)]
    assert calls == {"summarize": STEPS, "update": STEPS, "explain": 1}


def test_a_new_rule_is_replayed_alone_from_stored_rows_and_a_few_pages_in_a_job(world, monkeypatch):
    world.settle().done.clear()
    add_rule(monkeypatch)
    monkeypatch.setattr(NonFinite, "update", lambda *_: calls.update(["other rule"]))
    monkeypatch.setattr(replay, "MAX_PAGES", 2)
    world.offer()
    progress = []
    while world.waiting:
        world.work(1)
        if world.done[-1].stage == "diagnose":
            progress.append(calls["update"])
        assert ("non_finite", 11) in places(world)
    assert (progress[-1], calls["other rule"]) == (STEPS, 0)
    assert max(np.diff([0, *progress])) == 2 and len(progress) < STEPS
    assert places(world) == [("non_finite", 11), ("large", 9)]
    assert {job.stage for job in world.done} == {"commit", "diagnose"}
    assert unnamed(world) == set()


def test_new_rules_share_one_reading_of_the_stored_rows(world, monkeypatch):
    @dataclass
    class Twin(Large):
        name = "twin"

    world.settle()
    add_rule(monkeypatch)
    add_rule(monkeypatch, Twin)
    read = Reader.step
    monkeypatch.setattr(Reader, "step", lambda *given: calls.update(["read"]) or read(*given))
    world.settle()
    assert (calls["summarize"], calls["read"]) == (2 * STEPS, STEPS + calls["explain"])


def test_a_new_version_drops_the_findings_of_the_old(world, monkeypatch):
    add_rule(monkeypatch)
    world.settle()
    monkeypatch.setattr(Large, "version", 2)
    monkeypatch.setattr(Large, "summarize", staticmethod(lambda rows: 2 * float(np.nanmax(rows.largest))))
    assert places(world.settle()) == [("non_finite", 11), ("large", 5)]


@pytest.mark.parametrize(
    ("function", "where"),
    [("summarize", "at step 0"), ("update", "at step 0"), ("explain", "at step 9"), ("findings", "at the end")],
)
def test_a_rule_that_raises_is_a_problem_and_the_rest_goes_on(world, monkeypatch, function, where):
    add_rule(monkeypatch)
    monkeypatch.setattr(Large, function, staticmethod(lambda *_: 1 / 0))
    verdict = world.settle().run().verdict
    assert (verdict.tensors, places(world)) == (STEPS, [("non_finite", 11)])
    [problem] = verdict.problems
    assert f"the rule large failed {where} with ZeroDivisionError" in problem.reason


def test_a_run_whose_rule_failed_is_not_healthy(dump, monkeypatch):
    monkeypatch.setattr(NonFinite, "update", lambda *_: 1 / 0)
    assert World(write_steps(dump, lambda *_: {"out": np.ones(2)}, 2)).settle().run().verdict.status == "incomplete"


def test_rows_can_be_read_before_any_rule_has_run_and_the_run_is_then_incomplete(world, monkeypatch):
    add_rule(monkeypatch)
    world.offer()
    while world.waiting:
        world.work(1)
        world.waiting = [job for job in world.waiting if job.stage != "diagnose"]
    assert (world.run().tensors().num_rows, world.run().verdict.status, calls["update"]) == (STEPS, "incomplete", 0)
    assert world.settle().run().verdict.status == "fault"


def test_a_page_that_grows_is_explained_once(dump, monkeypatch):
    add_rule(monkeypatch)
    calls.clear()
    world = World(write_steps(dump, lambda step, *_: {"out": np.float32([9 + step])}, 5))
    [rank] = world.scan()
    for step in rank.steps:
        world.offer_step(rank, step, [0])
        world.work()
    assert (places(world), calls["explain"]) == ([("large", 0)], 1)


def test_lost_checkpoints_are_made_again(world, monkeypatch):
    clean = world.settle().run().verdict
    world.objects = {key: data for key, data in world.objects.items() if "/checkpoint-" not in key}
    monkeypatch.setattr(NonFinite, "version", 0)
    assert world.settle().run().verdict == clean
