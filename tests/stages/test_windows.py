"""Light steps travel in windows, and a run's index stays small however many there are."""

import math
from dataclasses import replace

import pytest

import dumpline
from dumpline.errors import BadArgument
from dumpline.model.verdict import LIGHT_CAVEAT
from dumpline.results.volumes import all_index_keys
from tests.light import LightRank, loss_of
from tests.limits import shrink_index
from tests.stages.world import Crash, World, unnamed
from tests.watchpoints.job import write_watchpoints

RANKS, STEPS = 3, 40


@pytest.fixture
def job(tmp_path):
    """It is killed after step 29, and resumed from step 20. Steps 0 and 32 have a tensor."""
    for rank in range(RANKS):
        LightRank(tmp_path / "job", rank, RANKS).detail(0).train(range(1, 30))
        again = LightRank(tmp_path / "job", rank, RANKS, attempt=1, first_step=20)
        again.train(range(20, 32)).detail(32).train(range(33, STEPS)).close()
    return tmp_path / "job"


def losses(table):
    return [(row["step"], row["rank"], row["loss"]) for row in table.to_pylist()]


def assert_whole(run):
    assert (run.verdict.status, run.verdict.steps, run.verdict.tensors) == ("healthy", list(range(STEPS)), 2 * RANKS)
    assert LIGHT_CAVEAT in run.verdict.caveats
    places = [(step, rank) for step in range(STEPS) for rank in range(RANKS)]
    expected = [(step, rank, None if step in (0, 32) else loss_of(step, rank, step >= 20)) for step, rank in places]
    assert losses(run.curves()) == expected
    assert losses(run.curves(rank=1)) == expected[1::RANKS]
    assert losses(run.curves(attempt=0))[-1] == (29, 2, loss_of(29, 2))
    across = {
        row["step"]: (row["loss_low"], row["loss"], row["loss_high"]) for row in run.curves(points=99).to_pylist()
    }
    own = {step: [loss_of(step, rank, step >= 20) for rank in range(RANKS)] for step in range(1, STEPS) if step != 32}
    assert across == {step: pytest.approx(three) for step, three in own.items()}


def test_light_steps_need_no_job_and_follow_a_restart(job):
    world = World(job).settle()
    assert_whole(world.run())
    assert sum(one.stage == "measure" for one in world.done) == 2


@pytest.mark.parametrize("seed", range(6))
def test_windows_in_any_order_repeated_and_with_crashes_give_the_clean_result(job, monkeypatch, seed):
    shrink_index(monkeypatch, 3)
    monkeypatch.setattr("dumpline.stages.commit.MAX_LIGHT_STEPS", 10)
    world, crashes = World(job, seed), []
    starts = world.scan()
    for _ in range(12):
        rank, first = world.random.randrange(RANKS), world.random.randrange(STEPS)
        own = [found for found in starts if found.rank == rank]
        some = [[replace(window, steps=[(first, first + 5)]) for window in found.windows] for found in own]
        world._producer().add(
            [replace(f, windows=w) for f, w in zip(own, some, strict=True)], range(RANKS), ended=False
        )
        world.work(world.random.randrange(4))

    def crash_at_times(key):
        if seed % 2 and len(crashes) < 10 and world.random.random() < 0.05:
            crashes.append(key)
            raise Crash

    world.before_write = crash_at_times
    while True:
        try:
            world.settle()
            break
        except Crash:
            world.waiting.clear()
    assert_whole(world.run())
    assert all_index_keys(world.snapshot().blobs, world.snapshot().manifest) <= world.objects.keys()
    assert crashes or unnamed(world) == set()


def test_a_producer_that_dies_among_its_windows_leaves_the_run_incomplete(tmp_path, monkeypatch):
    for module in ("light", "producer"):
        monkeypatch.setattr(f"dumpline.submit.{module}.WINDOW_ROWS", 4)
    LightRank(tmp_path / "job", 0, 1).train(range(20)).close()
    world, windows = World(tmp_path / "job"), []

    def crash_at_the_third(key):
        windows.extend([key] * ("window" in key))
        if len(windows) == 3:
            world.before_write = lambda key: None
            raise Crash

    world.before_write = crash_at_the_third
    with pytest.raises(Crash):
        world.offer()
    world.work()
    assert (world.run().verdict.status, world.run().verdict.steps) == ("incomplete", list(range(8)))
    assert world.settle().run().verdict.status == "healthy"


def test_a_window_that_has_gone_changes_nothing_and_one_that_never_came_is_missed(job):
    world = World(job).settle()
    (job / "rank_1/restart_1/window_0.bin").unlink()
    assert_whole(world.settle().run())
    assert any("of which no file is there" in one.reason for one in World(job).settle().run().verdict.problems)


def test_open_ranks_are_one_problem(tmp_path):
    for rank in range(12):
        LightRank(tmp_path / "job", rank, 12).train(range(3))
    [problem] = World(tmp_path / "job").settle().run().verdict.problems
    assert problem.reason.startswith("was not closed after step 2.") and "ranks 1-11" in problem.reason


def test_a_sharded_norm_is_known_once_all_ranks_have_come(tmp_path):
    LightRank(tmp_path / "job", 0, 2).train([0, 1], grad_norm=12.0, shard_norm=3.0)
    LightRank(tmp_path / "job", 1, 2).train([0], grad_norm=12.0, shard_norm=4.0)
    run = World(tmp_path / "job").settle().run()
    assert run.curves()["grad_norm"].to_pylist() == [13, 13, None]
    assert run.curves(points=6)["grad_norm"].to_pylist() == [13, None]


def test_the_manifest_and_the_cost_of_a_step_stay_small_and_a_thinned_curve_keeps_its_spikes(tmp_path, monkeypatch):
    monkeypatch.setattr("dumpline.stages.paging.PAGE_STEPS", 2)
    monkeypatch.setattr("dumpline.stages.index_writer.VOLUME_PAGES", 4)
    rank, world, sizes, reads = LightRank(tmp_path / "job", 0, 1), World(tmp_path / "job"), [], []
    for first, last in ((0, 50), (50, 52), (52, 600), (600, 602)):
        for step in range(first, last):
            rank.train([step], **{"loss": {77: 9.0, 301: math.nan}[step]} if step in (77, 301) else {})
        world._producer().add(world.scan(), [0], ended=False)
        world.reads.clear()
        world.work()
        sizes.append(len(world.objects[world.keys.manifest]))
        reads.append(len(world.reads))
    assert len(world.snapshot().pages) == 301 and sizes[3] < 2 * sizes[1] and reads[3] <= reads[1]
    assert world.run().curves()["step"].to_pylist() == list(range(602))
    world.reads.clear()
    steps = world.run().curves(points=20)["step"].to_pylist()
    assert {0, 77, 301, 601} <= set(steps) and len(steps) <= 20 and len(world.reads) <= 4
    with pytest.raises(BadArgument, match="takes no rank"):
        world.run().curves(rank=0, points=20)


def test_a_run_with_volumes_is_checked_copied_and_verified(job, tmp_path, monkeypatch):
    shrink_index(monkeypatch, 3)
    run = dumpline.analyze(job, store=tmp_path / "store", concurrency=1)
    run.copy(tmp_path / "copy")
    assert_whole(dumpline.open_run("job", store=tmp_path / "copy"))
    large = {"name": "large", "condition": "tensor_too_large", "max_gt": 0.5}
    dumpline.check("job", write_watchpoints(tmp_path / "w.json", [large]), store=tmp_path / "store", concurrency=1)
    assert sorted(set(run.hits()["step"].to_pylist())) == [0, 32]

    for checkpoint in (tmp_path / "store").rglob("checkpoint-*"):
        checkpoint.write_bytes(b"noise")
    assert dumpline.verify("job", store=tmp_path / "store", repair=True).repaired
    assert dumpline.verify("job", store=tmp_path / "store").problems == []
    (lost := min((tmp_path / "copy").rglob("sheet-*"))).unlink()
    assert any(lost.name in one.path for one in dumpline.verify("job", store=tmp_path / "copy").problems)
