"""A run that grows or changes after it was diagnosed."""

import shutil

import numpy as np
import pytest

from dumpline.stages.context import Context
from dumpline.stages.dead_letters import bury
from dumpline.submit.jobs import pending_jobs
from tests.limits import without_batches
from tests.stages.world import World, unnamed

pytestmark = pytest.mark.usefixtures("small_pages")


def places(world):
    return [(each.kind, each.rank, each.step) for each in world.run().verdict.findings]


def assert_as_if_new(world):
    assert world.result() == World(world.dump).settle().result()
    assert unnamed(world) == set()


def test_an_unchanged_dump_costs_no_job_and_no_write(write):
    write(0)
    world, writes = World(write.dump).settle(), []
    world.before_write, world.done = writes.append, []
    world.settle()
    assert ([job.stage for job in world.done], writes) == (["commit"], [])


def test_a_late_step_moves_the_finding_to_it(write):
    for step in (0, 1, 3, 4, 5, 6):
        write(step, np.nan if step > 4 else None)
    world = World(write.dump).settle()
    assert places(world) == [("non_finite", 0, 5)]
    write(2)
    write(2, np.nan, ranks=[1])
    assert places(world.settle()) == [("non_finite", 1, 2)]
    assert_as_if_new(world)


@pytest.mark.parametrize(("value", "kind"), [(np.nan, "non_finite"), (5, "divergence")])
def test_an_edited_step_is_the_only_one_measured_again_and_its_fault_stays_as_a_warning(write, value, kind):
    for step in range(6):
        write(step)
    world = World(write.dump).settle()
    for planted, severity in [(value, "fault"), (None, "warning")]:
        world.done.clear()
        write(1, planted, ranks=[1])
        assert places(world.settle()) == [(kind, 1, 1)]
        assert world.run().verdict.findings[0].severity == severity
        assert [str(job) for job in world.done if not job.serial] == [
            "measure rank 1, step 1",
            "merge rank 1, step 1",
            "close step 1",
        ]
        assert world.result()[1] == World(write.dump).settle().result()[1]
        assert unnamed(world) == set()
    assert [world.run().tensors(attempt=at)["count"].to_pylist() for at in (0, 1)] == [[2], [3]]


@pytest.mark.parametrize("gone", ["rank_1/step_1", "rank_1/step_1/*", "rank_*/step_1", "rank_1", "rank_1/*"])
def test_what_leaves_the_dump_changes_nothing_in_the_store(write, gone):
    for step in range(4):
        write(step)
    write(1, 5, ranks=[1])
    world = World(write.dump).settle()
    assert places(world) == [("divergence", 1, 1)]
    before = dict(world.objects)
    for path in write.dump.glob(gone):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert world.settle().objects == before


@pytest.mark.parametrize("seed", range(4))
def test_jobs_for_files_that_have_since_been_written_again_leave_the_new_attempt_alone(write, seed):
    for step in range(3):
        write(step, np.nan)
    world = World(write.dump, seed)
    world.offer()
    world.work(5)
    for step in range(3):
        write(step)
    assert world.settle().run().verdict.status == "healthy"
    assert world.result()[1] == World(write.dump).settle().result()[1]
    assert unnamed(world) == set()


def test_pages_split_between_steps_and_change_no_answer(eventful):
    dump, clean = eventful
    world = World(dump).settle()
    snapshot = world.snapshot()
    held = [list(snapshot.page(number).steps) for number in range(len(snapshot.pages))]
    assert held == [[0], [1], [2], [3], [4]]
    assert world.result() == clean
    assert world.run().tensors(step=3).to_pylist() == [row for row in clean[1] if row["step"] == 3]


@pytest.mark.parametrize("value", [None, -np.inf, np.nan])
def test_a_new_step_costs_no_more_reads_in_a_long_run_than_in_a_short_one(write, value):
    for step in range(30):
        write(step, value)
    world, costs = World(write.dump), []
    ranks = world.scan()
    for step in range(30):
        for rank in ranks:
            world.offer_step(rank, rank.steps[step], [0, 1])
        world.reads.clear()
        world.work()
        costs.append(len(world.reads))
    assert len(world.snapshot().pages) == 15 and len(world.snapshot().manifest.pages) < 6
    assert 0 < max(costs[-6:]) <= max(costs[4:10])


@pytest.mark.parametrize("stage", ["measure", "close"])
def test_a_job_that_was_given_up_is_a_problem_until_it_is_tried_again(write, stage, monkeypatch):
    without_batches(monkeypatch)
    write(0)
    world = World(write.dump)
    world.offer()
    while not (doomed := [job for job in world.waiting if job.stage == stage]):
        world.work(1)
    world.waiting.remove(doomed[0])
    world.add(bury(Context(world.store()), doomed[0], "out of memory"))
    world.work()
    verdict = world.run().verdict
    assert verdict.status == "incomplete"
    assert [each.reason.endswith("out of memory") for each in verdict.problems] == [True]
    world.add(pending_jobs(world.store().blobs, world.keys))
    world.work()
    assert world.run().verdict.status == "healthy"
    assert_as_if_new(world)


def test_a_verdict_lists_a_step_only_together_with_its_findings(write):
    write(0)
    world, seen = World(write.dump).settle(), set()
    write(1, np.nan)
    world.offer()
    while world.waiting:
        world.work(1)
        verdict = world.run().verdict
        seen.add((tuple(verdict.steps), len(verdict.findings)))
        assert not verdict.finished or len(verdict.steps) == len(world.run().history("out", rank=0))
    assert seen == {((0,), 0), ((0, 1), 1)}
