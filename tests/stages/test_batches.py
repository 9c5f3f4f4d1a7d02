"""Small steps share a job and a segment, and give the same results as if each had its own."""

import numpy as np
import pytest

from dumpline.diagnosis.reader import Reader
from dumpline.submit import batching
from dumpline.submit.jobs import pending_jobs
from tests.limits import without_batches
from tests.stages.world import World, unnamed


def stored(world, folder):
    return [key for key in world.objects if f"/{folder}/" in key]


def test_a_dump_gives_the_same_result_in_one_batch_as_step_by_step(eventful, monkeypatch):
    dump, clean = eventful
    assert len(stored(World(dump).settle(), "segments")) == 1
    without_batches(monkeypatch)
    apart = World(dump).settle()
    assert (len(stored(apart, "segments")), apart.result()) == (14, clean)


def test_steps_of_one_batch_that_hold_other_tensors_do_not_share_their_facts(write):
    write(0, ranks=[0])
    write(1, ranks=[0])
    (write.dump / "rank_0/step_1/out.npy").rename(write.dump / "rank_0/step_1/fc.weight.npy")
    snapshot = World(write.dump).settle().snapshot()
    reader = Reader(snapshot.blobs, snapshot.keys)
    assert [list(reader.step(snapshot.entry(step, 0)).weights) for step in (0, 1)] == [[], ["fc.weight"]]


@pytest.mark.parametrize(("limit", "value", "batches"), [("BATCH_STEPS", 4, 3), ("SHARED_BYTES", 2 * 2 * 136, 3)])
def test_a_batch_ends_at_its_limits(write, monkeypatch, limit, value, batches):
    monkeypatch.setattr(batching, limit, value)
    for step in range(6):
        write(step)
    world = World(write.dump).settle()
    assert (len(stored(world, "segments")), world.run().verdict.tensors) == (batches, 12)


def test_a_lost_batch_is_asked_for_again_as_one_job(write):
    for step in range(3):
        write(step)
    world = World(write.dump)
    world.offer()
    [batch] = [job for job in world.waiting if job.stage == "measure"]
    assert [job for job in pending_jobs(world.store().blobs, world.keys) if job.stage == "measure"] == [batch]


def test_a_file_that_was_out_of_reach_is_measured_alone_and_its_batch_keeps_the_rest(write):
    for step in range(2):
        write(step, np.nan)
    world, file = World(write.dump), write.dump / "rank_1/step_0/out.npy"
    world.offer()
    aside = file.rename(write.dump.parent / "aside")
    world.work()
    assert (world.run().verdict.tensors, len(world.run().verdict.problems)) == (3, 1)
    aside.rename(file)
    world.add(pending_jobs(world.store().blobs, world.keys))
    world.work()
    assert world.result() == World(write.dump).settle().result()
    assert unnamed(world) == set()


def test_a_batch_goes_with_its_last_member(write):
    write(0)
    world = World(write.dump).settle()
    [batch] = stored(world, "segments")
    for rank, stays in ((0, True), (1, False)):
        write(0, ranks=[rank])  # the same values
        assert (batch in world.settle().objects, unnamed(world)) == (stays, set())
    assert world.run().verdict.status == "healthy"
