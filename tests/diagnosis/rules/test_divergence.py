"""Runs on several ranks."""

import shutil
import time

import numpy as np
import pytest

import dumpline
from tests.diagnosis import training
from tests.diagnosis.tape import SCRIPT
from tests.diagnosis.training import BACKWARD, FORWARD, LINE, named, only_fault, put, train, verdict_of
from tests.stages.world import World

WEIGHTS = ("fc1.weight", "fc2.weight")
DATA_PARALLEL = {"ranks": 3, "shards": True, "reduced": WEIGHTS}


@pytest.mark.parametrize(
    "setup",
    [{"ranks": 3}, DATA_PARALLEL, {"ranks": 3, "shards": True}],
    ids=["the same data", "data parallel", "never synchronised"],
)
def test_ranks_that_are_equal_or_differ_by_design_are_healthy(dump, way, setup):
    verdict = verdict_of(train(dump, **setup, **way))
    assert (verdict.status, verdict.ranks, verdict.findings) == ("healthy", [0, 1, 2], [])


@pytest.mark.parametrize("odd", [0, 2])
def test_the_odd_rank_of_four_is_named_at_the_first_operator_that_differs(dump, way, odd):
    fault = only_fault(verdict_of(train(dump, ranks=4, plant=put(1.001, rank=odd), **way)))
    assert (fault.kind, fault.rank, fault.step, fault.node) == ("divergence", odd, 2, named(f"{FORWARD}/Mul-op0", way))
    assert fault.evidence["other_ranks"] == [rank for rank in range(4) if rank != odd]
    assert fault.evidence["last_equal_step"] == 1
    assert "majority" not in fault.summary


def test_of_two_ranks_the_higher_is_named_and_either_may_be_wrong(dump):
    fault = only_fault(verdict_of(train(dump, ranks=2, plant=put(3, rank=0))))
    assert (fault.rank, fault.source) == (1, f"{SCRIPT}:{LINE}")
    assert "either side may be the wrong one" in fault.summary
    assert (fault.evidence["tensor"]["max"], fault.evidence["other"]["max"]) == (1, 3)


def test_a_changed_weight_is_found_among_ranks_with_different_data(dump, way):
    fault = only_fault(verdict_of(train(dump, plant=put(0.5, "fc2.weight", rank=1), **DATA_PARALLEL, **way)))
    assert (fault.kind, fault.rank, fault.step) == ("divergence", 1, 2)
    assert named("fc2.weight", way) in (fault.node, fault.evidence["producer"])


def test_a_weight_that_is_left_out_of_the_all_reduce_is_named(dump):
    fault = only_fault(verdict_of(train(dump, ranks=3, shards=True, reduced=["fc1.weight"])))
    assert (fault.kind, fault.step, fault.node) == ("divergence", 0, "fc2.weight")


def test_a_small_weight_that_adams_first_step_moves_alike_by_chance_is_no_divergence(dump, way):
    """That step is the learning rate times the gradient's sign."""

    def middle(t, h, k):
        t.state.setdefault("norm.gamma", np.float32([1, 2, 3, 4]))
        return training.scale(t, h, t.weight("norm.gamma"))

    def update(t, name, gradient):
        training.sgd(t, name, gradient)
        if name == "fc2.weight":
            first = t.state["norm.gamma"][0] == 1
            t.update(
                "Adam", "norm.gamma", gradient, lambda old, grad: old - (1 if first else grad[0]) / np.float32(100)
            )

    verdict = verdict_of(train(dump, middle, update=update, ranks=2, shards=True, **way))
    assert (verdict.status, verdict.findings) == ("healthy", [])


@pytest.mark.parametrize(("ranks", "odd"), [(2, 1), (3, 0)])
def test_a_frozen_weight_that_changes_on_one_rank_is_found_among_ranks_that_train_apart(dump, ranks, odd):
    def middle(t, h, k):
        t.state.setdefault("gate.level", np.full((4, 4), 2, np.float32))
        return training.scale(t, h, t.weight("gate.level"))

    fault = only_fault(verdict_of(train(dump, middle, plant=put(3, "gate.level", rank=odd), ranks=ranks, shards=True)))
    assert (fault.rank, fault.step, fault.evidence["producer"]) == (odd, 2, "gate.level")


def test_leftovers_that_come_to_differ_are_no_divergence(dump, way):
    train(dump, ranks=2, **way)
    for path in dump.glob("rank_1/Net/0/[23]/SGD.*.output.*"):
        np.save(path, np.full((4, 4), 7, np.float32))
    assert verdict_of(dump).findings == []


def test_leftovers_that_always_differ_do_not_hide_the_first_divergence(dump, way):
    train(dump, ranks=3, plant=put(1.001, rank=1), **way)
    for number, path in enumerate(dump.rglob("SGD.*.output.*")):
        np.save(path, np.full((4, 4), number, np.float32))
    fault = only_fault(verdict_of(dump))
    assert (fault.rank, fault.step, fault.node) == (1, 2, named(f"{FORWARD}/Mul-op0", way))


@pytest.mark.parametrize(
    ("middle", "value", "node"),
    [(training.logarithm, -1, f"{FORWARD}/Log-op0"), (training.root, 0, f"{BACKWARD}/SqrtGrad-op0")],
)
def test_nan_that_an_all_reduce_spreads_is_blamed_on_its_birth(dump, way, middle, value, node):
    fault = only_fault(verdict_of(train(dump, middle, k=2, plant=put(value, rank=2), **DATA_PARALLEL, **way)))
    assert (fault.kind, fault.rank, fault.step, fault.node) == ("non_finite", 2, 2, named(node, way))
    assert fault.evidence["spread"]["ranks"] == [0, 1, 2]


def test_a_divergence_comes_before_a_later_nan(dump):
    def plant(*place):
        put(3, step=1, rank=1)(*place)
        put(-1, step=3, rank=2)(*place)

    findings = verdict_of(train(dump, training.logarithm, k=2, ranks=3, plant=plant)).findings
    assert [(each.kind, each.rank, each.step) for each in findings] == [("divergence", 1, 1), ("non_finite", 2, 3)]


def test_a_rank_that_stops_early_makes_the_run_incomplete(dump):
    train(dump, ranks=3)
    shutil.rmtree(dump / "rank_1/Net/0/3")
    verdict = verdict_of(dump)
    assert (verdict.status, verdict.findings) == ("incomplete", [])
    assert [each.reason for each in verdict.problems] == [
        "has no tensors for rank 1 at step 3, which other ranks reached"
    ]


def test_a_rank_that_stops_early_does_not_hide_a_later_divergence(dump):
    train(dump, ranks=4, plant=put(3, step=3, rank=2))
    for step in (2, 3):
        shutil.rmtree(dump / f"rank_0/Net/0/{step}")
    fault = only_fault(verdict_of(dump))
    assert (fault.rank, fault.step, fault.evidence["other_ranks"]) == (2, 3, [1, 3])


def test_a_missing_rank_makes_the_run_incomplete(dump):
    shutil.rmtree(train(dump, ranks=3) / "rank_1")
    verdict = verdict_of(dump)
    assert (verdict.status, [each.reason for each in verdict.problems]) == ("incomplete", ["has no tensors for rank 1"])


def test_ranks_that_were_pushed_are_compared_while_another_has_not_come(dump):
    world = World(train(dump, ranks=3, plant=put(3, step=2, rank=1)))
    for rank in world.scan():
        for step in rank.steps:
            world.offer_step(rank, step, range(4))
    world.work()
    verdict = world.run().verdict
    assert (only_fault(verdict).rank, verdict.finished) == (1, False)
    assert [problem.reason for problem in verdict.problems] == ["has no tensors yet for rank 3"]


def test_a_watcher_s_ranks_are_compared_once_they_have_waited_for_the_silent_one(dump, monkeypatch):
    train(dump, ranks=3, plant=put(3, step=3, rank=1))
    store, began = dump.parent / "store", time.monotonic()
    monkeypatch.setattr("dumpline.results.tallies.PATIENCE_NS", 2 * 10**9)
    statuses = []

    def until():
        statuses.append(dumpline.open_run("live", store=store).verdict.status)
        return statuses[-1] == "fault" or time.monotonic() - began > 60

    dumpline.watch(dump, run="live", store=store, ranks=4, until=until)
    assert statuses[-1] == "fault"
