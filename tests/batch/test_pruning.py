import numpy as np
import pytest

import dumpline
from dumpline import ValuesUnavailable
from dumpline.api.stores import open_store
from dumpline.blobs.urls import open_source
from dumpline.submit.producer import Producer
from tests.stages.world import Connection, Crash, World
from tests.tiles.test_compaction import watch
from tests.watchpoints.job import write_watchpoints

STILL = {"name": "still", "condition": "weight_not_changed", "severity": "note"}


def write_dump(dump, steps=range(0, 80, 10), spoilt=40):
    for rank in range(2):
        (dump / f"rank_{rank}").mkdir(parents=True, exist_ok=True)
        for step in steps:
            values = np.float32([step, rank, np.nan if (rank, step) == (1, spoilt) else 1])
            np.savez(dump / f"rank_{rank}/step_{step}.npz", out=values, **{"fc.weight": np.float32([step + 1, 2])})
    return dump


class Uploading(World):
    def _producer(self):
        return Producer(Connection(self), self.entry, open_source(self.dump), self.dump, self.add, upload=True)


def test_statistics_and_the_steps_around_a_finding_stay(url, tmp_path):
    dump, options = write_dump(tmp_path / "job"), {"store": url, "upload": True, "concurrency": 1}
    run, blobs = dumpline.analyze(dump, **options), open_store(url).blobs

    def packs():
        return {key: len(blobs.get(key)) for key in blobs.keys("data/") if key.endswith(".pack")}

    before, answers = packs(), (run.verdict, run.tensors())
    planned = run.prune(keep=1, dry_run=True)
    assert packs() == before
    assert run.prune(keep=1) == planned
    assert (planned.pruned_steps, planned.kept_steps) == ([0, 10, 20, 60, 70], [30, 40, 50])
    assert planned.freed_bytes == sum(before.values()) - sum(packs().values())
    assert run.value("out", step=30, rank=0).read().tolist() == [30, 0, 1]
    with pytest.raises(ValuesUnavailable, match=r"step_20\.npz was pruned"):
        run.value("out", step=20).read()

    dumpline.analyze(dump, **options)
    assert (len(packs()), run.verdict, run.tensors()) == (3, *answers)
    assert (run.prune(keep=1).pruned_steps, dumpline.verify("job", store=url).problems) == ([], [])

    dumpline.check("job", write_watchpoints(tmp_path / "w.json", [STILL]), store=url, concurrency=1)
    assert ["was pruned" in each.reason for each in run.verdict.problems] == [True]
    write_dump(dump, [0], spoilt=0)
    assert dumpline.analyze(dump, **options).value("out", step=0, rank=0).read().tolist() == [0, 0, 1]
    assert sum(key.endswith(".pruned") for key in blobs.keys("data/")) == 5  # rank 1's earlier rows stay


@pytest.mark.usefixtures("packs_in_memory")
@pytest.mark.parametrize("seed", range(2))
def test_pruning_after_every_job_changes_no_result(tmp_path, seed):
    dump = write_dump(tmp_path / "job")
    clean, world = Uploading(dump), Uploading(dump, seed)
    for each in (clean, world):
        watch(each, tmp_path, [STILL])
    arrivals = sorted(((rank, step) for rank in world.scan() for step in rank.steps), key=lambda each: each[1].step)
    pruned = set()
    for arrival in [*arrivals, None]:
        world.offer_step(*arrival, range(2)) if arrival else world.offer()
        for _ in range(world.random.randrange(12) if arrival else 200):
            pruned.update(world.run().prune(keep=1).pruned_steps)
            if not world.waiting:
                break
            world.work(1)
    assert world.result() == clean.settle().result()
    assert world.run().hits(unchecked=True) == clean.run().hits(unchecked=True)
    assert (pruned, world.run().prune(keep=1).kept_steps) == ({0, 10, 20, 60}, [30, 40, 50, 70])


@pytest.mark.usefixtures("packs_in_memory")
def test_a_slow_repeat_of_a_check_cannot_spoil_its_result(tmp_path, monkeypatch):
    world = Uploading(write_dump(tmp_path / "job", range(3))).settle()
    watch(world, tmp_path, [STILL])
    get_range, answers = Connection.get_range, []

    def read_after_the_others_are_done(self, *span):
        monkeypatch.setattr(Connection, "get_range", get_range)
        slow = world.waiting[0]
        world.work()
        answers.append((world.result(), world.run().prune(keep=0).pruned_steps))
        world.add([slow])
        return get_range(self, *span)

    monkeypatch.setattr(Connection, "get_range", read_after_the_others_are_done)
    world.work()
    assert answers == [(world.result(), [0, 1])]


@pytest.mark.usefixtures("packs_in_memory")
def test_a_watchpoint_that_is_queued_keeps_every_file_and_a_killed_prune_loses_no_word(tmp_path):
    world = Uploading(write_dump(tmp_path / "job", range(3))).settle()
    watch(world, tmp_path, [STILL])
    assert world.run().prune(keep=0).pruned_steps == []
    world.work()
    deletions = []

    def crash_in_the_second_deletion(key):
        deletions.extend([key] * key.endswith(".pack"))
        if len(deletions) == 2:
            raise Crash

    world.before_write = crash_in_the_second_deletion
    with pytest.raises(Crash):
        world.run().prune(keep=0)
    world.before_write = lambda key: None
    assert deletions[0] not in world.objects and f"{deletions[0]}.pruned" in world.objects
    assert world.run().prune(keep=0).kept_steps == [2]
    assert sum(key.endswith(".pack") for key in world.objects) == 1
