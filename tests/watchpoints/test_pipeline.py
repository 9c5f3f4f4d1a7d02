"""Watchpoints on a stored run: from the start or afterwards, in any order, on both engines."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

import dumpline
from dumpline.api.checking import read_watchpoints
from dumpline.model.jobs import Job
from dumpline.stages.commit import commit
from dumpline.stages.context import Context
from dumpline.submit.watchpoints import Watchlist, change_watchpoints
from tests.cluster import Cluster
from tests.limits import shrink_index
from tests.stages.test_order import arrive_in_any_order
from tests.stages.world import Connection, World, unnamed
from tests.watchpoints.job import PLACES, WATCHPOINTS, places, result, tensors, write_job, write_watchpoints


def test_each_kind_of_watchpoint_hits_where_its_fault_was_planted(watched):
    run = watched[2]
    assert places(run.hits()) == PLACES
    before, after = (np.float64(tensors(0, step)["fc.weight"]) for step in (3, 5))
    jump = run.hits(watchpoint="jump", rank=0).to_pylist()[0]
    assert (jump["previous_step"], jump["threshold"]) == (3, 0.5)
    assert jump["actual"] == pytest.approx(np.abs(after - before).mean() / np.abs(before).mean())


def test_hits_join_the_verdict_at_their_severity_once_for_each_watchpoint(watched):
    verdict = watched[2].verdict
    found = [(each.evidence["watchpoint"], each.severity, each.step) for each in verdict.findings]
    assert (verdict.status, verdict.problems) == ("fault", [])
    assert found == [
        ("large", "fault", 6),
        ("jump", "warning", 5),
        ("odd", "warning", 6),
        ("spike", "warning", 6),
        ("still", "note", 1),
        ("tiny", "note", 2),
    ]
    assert verdict.findings[4].evidence["spread"] == {"hits": 18, "ranks": [0, 1, 2], "last_step": 7}


def test_checking_afterwards_one_at_a_time_gives_the_same(watched, tmp_path):
    dump, _, clean = watched
    assert dumpline.analyze(dump, store=tmp_path).verdict.status == "healthy"
    for each in WATCHPOINTS:
        run = dumpline.check("job", write_watchpoints(tmp_path / "one.json", [each]), store=tmp_path)
    assert result(run) == result(clean)


@pytest.mark.parametrize("seed", range(6))
def test_steps_and_jobs_in_any_order_give_the_same(watched, monkeypatch, seed):
    shrink_index(monkeypatch, 6)
    monkeypatch.setattr("dumpline.submit.outbox.BATCH_SECONDS", float("inf"))
    dump, file, clean = watched
    world = World(dump, seed)
    change_watchpoints(Connection(world), world.keys, read_watchpoints(file))
    world.add([Job(world.keys.run, "commit")])
    arrive_in_any_order(world)
    assert result(world.settle().run()) == result(clean)
    assert unnamed(world) == set()


def test_a_commit_plans_few_pages_and_a_change_of_mind_does_not_stall_it(watched, monkeypatch):
    shrink_index(monkeypatch, 3)
    monkeypatch.setattr("dumpline.stages.paging.UNCHECKED_PAGES", 2)
    dump, file, clean = watched
    world, wanted = World(dump).settle(), read_watchpoints(file)
    context, job = Context(world.store()), Job(world.keys.run, "commit")
    change_watchpoints(Connection(world), world.keys, wanted)
    planned = []
    for _ in range(3):  # no check is made meanwhile
        commit(context, job)
        planned.append(sum(ref.tally.to_check > 0 for ref in world.snapshot().manifest.pages))
    assert planned == [1, 2, 2] and world.run().verdict.status == "incomplete"

    change_watchpoints(Connection(world), world.keys, Watchlist(), [each.name for each in wanted.watchpoints])
    change_watchpoints(Connection(world), world.keys, wanted)
    world.add([job])
    world.work()
    assert result(world.run()) == result(clean)
    assert unnamed(world) == set()


def test_workers_give_the_same_from_uploaded_files_before_and_after(watched, redis_url, s3_url, tmp_path):
    dump, file, clean = watched
    first = write_watchpoints(tmp_path / "first.json", WATCHPOINTS[::2])
    with Cluster(tmp_path, broker=redis_url, store=s3_url) as cluster:
        cluster.start_worker(concurrency=2)
        cluster.dumpline("analyze", dump, "--watchpoints", first, status=1)
        cluster.dumpline("check", "job", "--watchpoints", file, status=1)
    assert result(dumpline.open_run("job", store=s3_url)) == result(clean)


@pytest.mark.parametrize(
    "container",
    [
        lambda arrays, stem: np.savez(f"{stem}.npz", **arrays),
        lambda arrays, stem: np.savez_compressed(f"{stem}.npz", **arrays),
        lambda arrays, stem: save_file(arrays, f"{stem}.safetensors"),
    ],
    ids=["npz", "compressed", "safetensors"],
)
def test_values_are_read_again_from_files_that_hold_many(watched, tmp_path, container):
    run = dumpline.analyze(write_job(tmp_path / "job", container), watchpoints=watched[1], store=tmp_path / "store")
    assert places(run.hits()) == PLACES


def test_changing_and_removing_leave_only_the_current_hits(watched, tmp_path):
    dump, file, _ = watched
    dumpline.analyze(dump, watchpoints=file, store=tmp_path)
    looser = write_watchpoints(tmp_path / "looser.json", [WATCHPOINTS[0] | {"max_gt": 1000}])
    run = dumpline.check("job", looser, remove=["still", "spike"], store=tmp_path)
    assert places(run.hits()) == {name: PLACES[name] for name in ("jump", "odd", "tiny")}
    assert [(each.name, each.hits) for each in run.watchpoints()] == [
        ("jump", 3),
        ("large", 0),
        ("odd", 1),
        ("tiny", 1),
    ]
    assert run.verdict.status == "healthy"

    run = dumpline.check("job", remove=["jump", "large", "odd", "tiny"], store=tmp_path)
    assert (run.watchpoints(), run.verdict.findings) == ([], [])
    assert not [*tmp_path.glob("data/*/hits/*/*"), *tmp_path.glob("data/*/index/memory-*")]
    with pytest.raises(dumpline.BadArgument, match="jump"):
        dumpline.check("job", remove="jump", store=tmp_path)


def test_stored_statistics_answer_with_the_dump_gone_and_lost_values_are_a_problem(watched, tmp_path):
    dump, store = shutil.copytree(watched[0], tmp_path / "job"), tmp_path / "store"
    dumpline.analyze(dump, store=store)
    dump.rename(tmp_path / "away")
    run = dumpline.check("job", write_watchpoints(tmp_path / "a.json", WATCHPOINTS[3:5]), store=store)
    assert (places(run.hits()), run.verdict.status) == ({"odd": PLACES["odd"], "spike": PLACES["spike"]}, "healthy")

    jump = write_watchpoints(tmp_path / "b.json", WATCHPOINTS[1:2])
    verdict = dumpline.check("job", jump, store=store).verdict
    assert verdict.status == "incomplete"
    assert "fc.weight.npy" in verdict.problems[0].path and "'jump'" in verdict.problems[0].reason

    (tmp_path / "away").rename(dump)
    run = dumpline.check("job", jump, store=store)
    assert (places(run.hits())["jump"], run.verdict.status) == (PLACES["jump"], "healthy")


@pytest.mark.parametrize("values", [np.float32([9] * 4), np.float32([9] * 3), np.int32([9] * 4)], ids=str)
def test_a_file_that_changed_since_it_was_measured_is_not_trusted(watched, tmp_path, values):
    dump = shutil.copytree(watched[0], tmp_path / "job")
    dumpline.analyze(dump, store=tmp_path / "store")
    np.save(dump / "rank_0/step_1/fc.weight.npy", values)
    run = dumpline.check("job", write_watchpoints(tmp_path / "a.json", WATCHPOINTS[1:2]), store=tmp_path / "store")
    assert places(run.hits()) == {"jump": PLACES["jump"]}
    assert "is needed by watchpoint 'jump'" in run.verdict.problems[0].reason


def test_a_step_that_arrives_late_closes_the_gap(watched, tmp_path):
    dump = shutil.copytree(watched[0], tmp_path / "job")
    dumpline.analyze(dump, watchpoints=watched[1], store=tmp_path / "store")
    for rank in range(3):
        shutil.copytree(dump / f"rank_{rank}/step_5", dump / f"rank_{rank}/step_4")
    jumps = dumpline.analyze(dump, store=tmp_path / "store").hits(watchpoint="jump").to_pylist()
    assert [(each["step"], each["previous_step"]) for each in jumps] == [(4, 3)] * 3


def test_a_watchpoint_that_selects_nothing_is_said_to_unless_it_is_only_recommended(watched, tmp_path):
    dumpline.analyze(watched[0], watchpoints="recommended", store=tmp_path)
    typo = [{"name": "typo", "condition": "weight_overflow", "select": {"glob": "*.wieght"}}]
    caveats = dumpline.check("job", write_watchpoints(tmp_path / "a.json", typo), store=tmp_path).verdict.caveats
    assert [each for each in caveats if "selects" in each] == [
        "Watchpoint 'typo' selects no tensor. It asks for glob *.wieght; role weight; side output."
    ]


def test_history_is_not_lost_when_a_release_changes_a_watchpoints_digest(tmp_path, monkeypatch):
    def add(step, value):
        (tmp_path / f"job/step_{step}").mkdir(parents=True)
        np.save(tmp_path / f"job/step_{step}/hidden.npy", np.float32([value]))

    add(0, 1)
    add(1, 1)
    file = write_watchpoints(tmp_path / "a.json", [WATCHPOINTS[3]])
    dumpline.analyze(tmp_path / "job", watchpoints=file, store=tmp_path / "store", concurrency=1)
    monkeypatch.setattr("dumpline.watchpoints.watchpoint.Watchpoint.digest", "later")
    add(2, 100)
    run = dumpline.analyze(tmp_path / "job", store=tmp_path / "store", concurrency=1)
    assert places(run.hits()) == {"spike": [(2, 0, "hidden")]}


def test_values_are_read_again_in_the_order_and_type_that_were_measured(tmp_path):
    before = np.arange(1, 17, dtype=np.float32).reshape(4, 4)
    for step, values in enumerate([before.astype(">f4"), np.asfortranarray(before * 2), before * 3]):
        (tmp_path / f"job/step_{step}").mkdir(parents=True)
        np.save(tmp_path / f"job/step_{step}/fc.weight.npy", values)
    file = write_watchpoints(tmp_path / "a.json", [{"condition": "weight_change_too_large"}])
    run = dumpline.analyze(tmp_path / "job", watchpoints=file, store=tmp_path / "store", concurrency=1)
    assert run.hits()["actual"].to_pylist() == pytest.approx([1, 0.5])
