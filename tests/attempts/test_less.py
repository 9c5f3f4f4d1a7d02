"""Each way in which less could replace more."""

import errno
import random
import shutil

import numpy as np
import pytest

import dumpline
from dumpline import DumpConfig
from dumpline.blobs.source import LocalSource
from dumpline.model.jobs import Job
from dumpline.stages.context import Context
from dumpline.stages.dead_letters import bury
from dumpline.submit.jobs import pending_jobs
from tests.attempts.jobs import Plain, rows, stamped, told, values
from tests.formats.dumps import Rank, floats
from tests.shell import EXAMPLE
from tests.stages.world import World, unnamed
from tests.watchpoints.job import write_watchpoints
from tests.workers.rig import result_of


@pytest.fixture
def dump(tmp_path):
    return Plain(tmp_path / "dump").run(range(4), bad=(1, 1))


def by_age(folder):
    return sorted((each for each in folder.rglob("*") if each.is_file()), key=lambda each: each.stat().st_mtime_ns)


def test_a_clean_up_by_age_changes_nothing_wherever_it_cuts(job, analyze):
    before = result_of(analyze(job.run(range(4), bad=(1, 1))))
    for file in [each for each in by_age(job.path) if each.suffix not in (".json", ".csv")][:-1]:
        file.unlink()
        assert result_of(analyze()) == before, file


def test_a_real_dump_that_loses_its_graph_and_half_a_step_changes_nothing(tmp_path, analyze):
    before = result_of(analyze(dump := shutil.copytree(EXAMPLE, tmp_path / "dump")))
    for folder in ("graphs", "Sensors/0/0"):
        shutil.rmtree(dump / "rank_0" / folder)
    for file in sorted(dump.glob("rank_0/Sensors/0/2/*"))[::2]:
        file.unlink()
    assert result_of(analyze()) == before
    assert analyze().graph().node("Standardize/RealDiv").type == "RealDiv"


def test_a_file_that_comes_to_a_step_that_was_cut_is_added(dump, analyze):
    before = rows(analyze())
    (dump / "rank_1/step_1/b.npy").unlink()
    np.save(dump / "rank_1/step_1/late.npy", late := values(False))
    run = analyze()
    assert sorted(rows(run)) == sorted([*before, (1, 1, "late", dumpline.stats(late).fingerprint)])
    assert (told(run), run.value("late", step=1, rank=1).read().tolist()) == ([("fault", 0, 1, 1)], late.tolist())
    assert dumpline.verify("dump", store=run._store.blobs.url).problems == []


@pytest.mark.parametrize("pattern", ["rank_1/step_1/b.npy", "rank_*/step_[01]/*", "rank_0/*/*", "*/*/*"])
def test_files_that_are_touched_or_copied_back_are_no_restart(dump, analyze, pattern):
    before = result_of(analyze())
    for file in sorted(dump.glob(pattern)):
        stamped(file)
    assert result_of(analyze()) == before


def test_a_file_that_is_damaged_after_it_was_measured_is_a_problem_and_its_row_stays(dump, analyze):
    before = rows(analyze())
    (file := dump / "rank_0/step_2/a.npy").write_bytes(file.read_bytes()[:-3])
    assert (rows(run := analyze()), [each.path for each in run.verdict.problems]) == (before, [str(file)])


def test_a_repaired_file_is_no_restart(dump, analyze):
    whole = (file := dump / "rank_0/step_2/a.npy").read_bytes()
    file.write_bytes(b"noise")
    assert analyze().verdict.problems
    file.write_bytes(whole)
    assert (analyze().verdict.problems, len(analyze().verdict.attempts), len(rows(analyze()))) == ([], 1, 24)


def test_steps_keep_their_numbers_when_the_epoch_before_them_is_deleted(tmp_path, analyze):
    def write(epoch):
        for step in range(2):
            (folder := tmp_path / f"dump/epoch_{epoch}/step_{step}").mkdir(parents=True)
            np.save(folder / "x.npy", floats(epoch, step))

    for epoch in (0, 1):
        write(epoch)
    analyze()
    shutil.rmtree(tmp_path / "dump/epoch_0")
    write(2)
    found = [(row["step"], round(2 * row["mean"])) for row in analyze().tensors().to_pylist()]
    assert found == [(0, 0), (1, 1), (2, 1), (3, 2), (4, 2), (5, 3)]


@pytest.mark.parametrize("narrow", [{"iteration": "0-1"}, {"kernels": ["sqrt"]}, {"input_output": 1}])
def test_a_narrower_config_takes_nothing_away_and_a_wider_one_adds(analyze, tmp_path, narrow):
    whole = result_of(analyze(EXAMPLE))
    assert result_of(analyze(EXAMPLE, config=DumpConfig.preset(**narrow))) == whole
    analyze(EXAMPLE, config=DumpConfig.preset(**narrow), store=tmp_path / "other")
    assert result_of(analyze(EXAMPLE, store=tmp_path / "other")) == whole


def test_two_configs_give_the_rows_of_both(analyze, tmp_path):
    for kernel in ("sqrt", "realdiv", "sqrt"):
        run = analyze(EXAMPLE, config=DumpConfig.preset(kernels=[kernel]))
    both = analyze(EXAMPLE, config=DumpConfig.preset(kernels=["sqrt", "realdiv"]), store=tmp_path / "other")
    assert (sorted(rows(run)), told(run)) == (sorted(rows(both)), told(both))


@pytest.mark.parametrize("then", ["all gone", "the others gone", "written over"])
def test_a_retry_keeps_the_rows_of_files_that_have_gone_or_changed(dump, monkeypatch, then):
    read, locked = LocalSource.read, dump / "rank_1/step_1/c.npy"

    def refusing(self, path, limit):
        if path == str(locked):
            raise PermissionError(errno.EACCES, "Permission denied")
        return read(self, path, limit)

    with monkeypatch.context() as patch:
        patch.setattr(LocalSource, "read", refusing)
        world = World(dump).settle()
    before = set(rows(world.run()))
    assert len(before) == 23
    for name in {"all gone": "abc", "the others gone": "ab"}.get(then, ""):
        (locked.parent / f"{name}.npy").unlink()
    if then == "written over":
        np.save(locked.parent / "b.npy", values(False))
    world.add(pending_jobs(world.store().blobs, world.keys))
    world.work()
    after, verdict = set(rows(world.run())), world.run().verdict
    assert (before <= after, len(after), verdict.status) == (True, 23 if then == "all gone" else 24, "fault")
    assert [each.path for each in verdict.problems] == ([str(locked)] if then == "all gone" else [])


def test_any_job_that_runs_again_after_the_dump_has_gone_changes_nothing(tmp_path):
    world = World(dump := shutil.copytree(EXAMPLE, tmp_path / "dump")).settle()
    before = world.result()
    next(dump.rglob("*.pb")).chmod(0o600)
    next(dump.rglob("*.pb")).write_bytes(b"another job's")
    shutil.rmtree(dump / "rank_0/Sensors")
    world.add(list(world.done))
    world.work()
    assert (world.result(), unnamed(world)) == (before, set())
    assert world.run().graph().node("Standardize/RealDiv").type == "RealDiv"


def test_a_merge_that_is_given_up_keeps_the_rows_and_is_tried_again(dump):
    world = World(dump).settle()
    before = rows(world.run())
    np.save(dump / "rank_0/step_3/late.npy", values(False))
    world.offer()
    while not (doomed := [job for job in world.waiting if job.stage == "merge"]):
        world.work(1)
    world.waiting.remove(doomed[0])
    world.add([*bury(Context(world.store()), doomed[0], "out of memory"), Job(world.entry.id, "commit")])
    world.work()
    assert rows(world.run()) == before
    assert [each.reason.endswith("out of memory") for each in world.run().verdict.problems] == [True]
    assert (world.settle().result(), unnamed(world)) == (World(dump).settle().result(), set())


def test_a_late_step_takes_no_hit_from_the_next_one_whose_files_have_gone(tmp_path, analyze):
    def write(step, value):
        (folder := tmp_path / f"dump/step_{step}").mkdir(parents=True)
        np.save(folder / "fc.weight.npy", floats(value, 1))

    for step in (0, 2):
        write(step, 5)
    still = write_watchpoints(tmp_path / "w.json", [{"name": "still", "condition": "weight_not_changed"}])
    before = analyze(watchpoints=still).hits().to_pylist()
    shutil.rmtree(tmp_path / "dump/step_2")
    write(1, 7)
    assert analyze().hits().to_pylist() == before != []


def test_a_graph_that_a_restart_writes_over_stays_with_its_steps(tmp_path, analyze):
    rank = Rank(dump := shutil.copytree(EXAMPLE, tmp_path / "dump"))
    before = result_of(analyze())
    next(dump.rglob("*.pb")).unlink()
    rank.graph()
    assert result_of(analyze()) == before
    assert analyze().graph().node("Standardize/RealDiv").type == "RealDiv"


def test_a_step_that_was_uploaded_keeps_its_values_when_it_is_read_again_in_place(dump, analyze):
    before = analyze(upload=True).value("b", step=1, rank=1).read()
    stamped(dump / "rank_1/step_1/a.npy")
    run = analyze(upload=False)
    shutil.rmtree(dump)
    np.testing.assert_array_equal(run.value("b", step=1, rank=1).read(), before)


@pytest.mark.parametrize("kept", ["rank_*/step_0", "rank_0"])
def test_a_part_of_the_dump_that_is_copied_back_is_no_restart(dump, analyze, kept):
    before = result_of(analyze())
    for file in sorted(dump.rglob("*.npy")):
        stamped(file) if any(folder in file.parents for folder in dump.glob(kept)) else file.unlink()
    assert result_of(analyze()) == before


def test_a_restarted_dump_that_is_copied_back_in_any_order_changes_nothing(job, analyze):
    analyze(job.run(range(4), bad=(1, 3)))
    before = result_of(analyze(job.run(range(2, 6), bad=(0, 5))))
    files = sorted(each for each in job.path.rglob("*") if each.is_file())
    for file in random.Random(0).sample(files, len(files)):
        stamped(file)
    assert result_of(analyze()) == before


def test_a_restart_s_steps_count_in_whatever_order_they_were_copied(tmp_path, analyze):
    job = Plain(tmp_path / "dump")
    analyze(job.run(range(6)))
    job.run(range(3, 8), bad=(1, 5))
    for step in (7, 5, 6, 3, 4):
        for file in sorted(job.path.glob(f"*/step_{step}/*")):
            stamped(file)
    assert (told(run := analyze()), run.verdict.steps) == ([("fault", 1, 1, 5)], list(range(8)))
