"""Arrival order, duplicates and crashes never change the result."""

import itertools

import numpy as np
import pytest

from dumpline.model.jobs import Job
from dumpline.stages.commit import commit
from dumpline.stages.context import Context
from tests.diagnosis import training
from tests.stages.world import Crash, World, unnamed


def arrive_in_any_order(world):
    ranks = world.scan()
    arrivals = [(rank, step) for rank in ranks for step in rank.steps]
    arrivals += world.random.sample(arrivals, 4)
    world.random.shuffle(arrivals)
    for rank, step in arrivals:
        world.offer_step(rank, step, world.random.choice([[rank.rank], range(len(ranks))]))
        world.work(world.random.randrange(5))


@pytest.mark.parametrize("seed", range(4))
def test_jobs_in_any_order_and_repeated_give_the_clean_result(eventful, small_pages, seed):
    dump, clean = eventful
    world = World(dump, seed).settle()
    assert len(world.done) > len(set(world.done))
    assert world.result() == clean
    assert unnamed(world) == set()


@pytest.mark.parametrize("seed", range(8))
def test_steps_and_ranks_in_any_order_and_repeated_give_the_clean_result(eventful, small_pages, seed):
    dump, clean = eventful
    world = World(dump, seed)
    arrive_in_any_order(world)
    assert world.settle().result() == clean
    assert unnamed(world) == set()


@pytest.mark.parametrize("keeps_ledger", [True, False])
def test_a_crash_before_any_one_write_gives_the_clean_result(tmp_path, keeps_ledger):
    dump = training.train(
        tmp_path / "dump", training.logarithm, k=2, ranks=2, steps=2, plant=training.put(-1, step=1), kernels={"Log"}
    )
    world, writes = World(dump), []
    world.before_write = writes.append
    clean = world.settle().result()
    assert [(each.rank, each.step) for each in clean[0].findings] == [(0, 1)]
    assert {key.split("/")[2] for key in writes} >= {"graphs", "segments", "agreements", "index", "manifest.json"}

    for survived in range(len(writes)):
        world, count = World(dump), itertools.count()

        def crash_once(key, count=count, survived=survived):
            if next(count) == survived:
                raise Crash

        world.before_write = crash_once
        with pytest.raises(Crash):
            world.settle()
        assert world.run().verdict.status != "healthy"
        if not (keeps_ledger and world.waiting):
            world.waiting.clear()
            world.offer()
        world.work()
        assert world.result() == clean, f"after a crash before writing {writes[survived]}"


@pytest.mark.parametrize("seed", range(4))
def test_many_crashes_among_shuffled_jobs_give_the_clean_result(eventful, small_pages, seed):
    dump, clean = eventful
    world, crashes = World(dump, seed), []

    def crash_at_times(key):
        if len(crashes) < 12 and world.random.random() < 0.05:
            crashes.append(key)
            raise Crash

    world.before_write = crash_at_times
    while True:
        try:
            world.settle()
            break
        except Crash:
            if world.random.random() < 0.5:
                world.waiting.clear()
    assert len(crashes) > 3
    assert world.result() == clean


def test_of_two_writers_of_the_manifest_the_later_begins_again(write):
    write(0)
    world = World(write.dump).settle()
    write(1, np.nan)
    world.offer()

    def overtake(key):
        if key == world.keys.manifest:
            world.before_write = lambda key: None
            world.work()

    world.before_write = overtake
    commit(Context(world.store()), Job(world.entry.id, "commit"))
    assert not world.waiting
    assert world.result() == World(write.dump).settle().result()
    assert world.run().verdict.status == "fault"
    assert unnamed(world) == set()


def test_notes_that_come_again_after_newer_ones_change_nothing(write):
    write(0, np.nan)
    world = World(write.dump)
    world.offer()
    old = {key: data for key, data in world.objects.items() if key.startswith(world.keys.announcements)}
    world.work()
    write(0)
    newer = world.settle().result()
    world.objects |= old
    world.add([Job(world.entry.id, "commit")])
    world.work()
    assert newer[0].status == "healthy"
    assert world.result() == newer
    assert unnamed(world) == set()


def test_a_run_is_never_healthy_while_a_result_is_still_to_come(write):
    for step in range(3):
        write(step)
    world = World(write.dump, seed=0)
    world.offer()
    while len({job for job in world.done if not job.serial}) < 1 + 3:  # the batch, and each step's close
        assert world.run().verdict.status == "incomplete"
        world.work(1)
    world.work()
    assert world.run().verdict.status == "healthy"
