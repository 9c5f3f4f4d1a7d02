"""A reader never sees a row twice or misses one, whatever compaction is doing."""

import itertools

import pytest

from dumpline import StoreError
from dumpline.api.checking import read_watchpoints
from dumpline.engine.runner import Runner
from dumpline.model.jobs import Job
from dumpline.stages.context import Context
from dumpline.submit.jobs import pending_jobs
from dumpline.submit.watchpoints import change_watchpoints
from tests.stages.world import Connection, Crash, World, unnamed
from tests.tiles.job import assert_lookups_agree_with_the_segments, write_job, write_step
from tests.watchpoints.job import write_watchpoints

pytestmark = pytest.mark.usefixtures("tiny_tiles")
WATCHPOINTS = [
    {"name": "high", "condition": "tensor_too_large", "max_gt": 7},
    {"name": "odd", "condition": "rank_outlier", "ratio_gt": 1.5},
]


def check(world):
    assert_lookups_agree_with_the_segments(world.run(), world.snapshot())


def work_and_check(world, most=5_000):
    """After every job that changes which tiles there are, and what they leave out."""
    for _ in range(most):
        before = [lane.tiles for lane in world.snapshot().manifest.lanes]
        world.work(1)
        if [lane.tiles for lane in world.snapshot().manifest.lanes] != before:
            check(world)
        if not world.waiting:
            return


def watch(world, tmp_path, watchpoints, remove=()):
    wanted = read_watchpoints(write_watchpoints(tmp_path / "watch.json", watchpoints))
    change_watchpoints(Connection(world), world.keys, wanted, remove)
    world.add([Job(world.keys.run, "commit")])


def assert_compact(world):
    lanes = world.snapshot().manifest.lanes
    assert {lane.kind for lane in lanes} >= {"rows", "rollup"}
    for lane in lanes:
        assert not lane.planned and not any(tile.stale for tile in lane.tiles)
        assert lane.kind == "hits" or not list(lane.gaps(lane.tiles))
    assert unnamed(world) == set()


@pytest.mark.parametrize("seed", range(2))
def test_steps_that_come_late_change_or_go_are_seen_once_at_every_moment(tmp_path, seed):
    dump = write_job(tmp_path / "job")
    world = World(dump, seed)
    watch(world, tmp_path, WATCHPOINTS)
    arrivals = [(rank, step) for rank in world.scan() for step in rank.steps]
    arrivals.sort(key=lambda each: each[1].step + world.random.choice([0, 0, 0, 0, 9]))
    for rank, step in arrivals:
        world.offer_step(rank, step, range(3))
        work_and_check(world, world.random.randrange(12))
    assert any(lane.tiles for lane in world.snapshot().manifest.lanes)

    for rank in range(3):
        write_step(dump, rank, 5)
        (dump / f"rank_{rank}/step_{world.random.choice([0, 14])}.npz").unlink()
    write_step(dump, 1, 8, seed=1)
    world.offer()
    work_and_check(world, 25)
    watch(world, tmp_path, [WATCHPOINTS[0] | {"max_gt": 8}], remove=["odd"] * (seed % 2))
    work_and_check(world)
    check(world)
    assert_compact(world)


def test_a_compaction_killed_at_any_write_leaves_lookups_right_and_nothing_behind(tmp_path):
    dump = write_job(tmp_path / "job", steps=range(2))
    world, writes = World(dump), []
    world.before_write = writes.append
    world.settle()
    moments = [at for at, key in enumerate(writes) if "/tiles/" in key]
    assert len(moments) > 20
    for moment in moments[1 :: len(moments) // 7]:
        world, count = World(dump), itertools.count()

        def crash_once(key, count=count, moment=moment):
            if next(count) == moment:
                raise Crash

        world.before_write = crash_once
        with pytest.raises(Crash):
            world.settle()
        check(world)
        world.waiting.clear()
        world.add(pending_jobs(Connection(world), world.keys))
        world.work()
        retired = tuple(world.snapshot().manifest.retired)  # which the next revision deletes
        assert not [key for key in unnamed(world) if "/tiles/" in key and not key.startswith(retired)]
        assert not any(lane.planned for lane in world.snapshot().manifest.lanes)
    check(world)


def test_a_compaction_that_is_given_up_spoils_neither_verdict_nor_lookups_and_can_be_tried_again(tmp_path, monkeypatch):
    world = World(write_job(tmp_path / "job", steps=range(3)))
    world.bury = lambda claim, cause, following: world.finish(claim, following)
    world.offer()
    with monkeypatch.context() as patch:
        patch.setattr("dumpline.stages.tile_building.build_tile", lambda *_: 1 / 0)
        runner = Runner(Context(world.store()), world, "worker", max_attempts=1)
        while runner.run_one():
            pass
    assert all(plan.failure for lane in world.snapshot().manifest.lanes for plan in lane.planned)
    assert world.run().verdict.problems == []
    check(world)
    world.add(pending_jobs(Connection(world), world.keys))
    world.work()
    assert_compact(world)


@pytest.mark.parametrize("damage", ["cut", "swapped", "missing"])
def test_a_damaged_leaf_is_named_and_gives_no_partial_result(tmp_path, damage):
    world = World(write_job(tmp_path / "job", ranks=1)).settle()
    key, other = sorted(key for key in world.objects if "/tiles/" in key and key[-9].isdigit())[:2]
    whole = world.objects.pop(key)
    if damage != "missing":
        world.objects[key] = whole[:-20] if damage == "cut" else world.objects[other]
    with pytest.raises(StoreError, match=key):
        world.run().history("head.act")
