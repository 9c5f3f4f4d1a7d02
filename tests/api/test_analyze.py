import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import dumpline
from tests.formats.dumps import Rank, floats, npy
from tests.shell import CULPRIT, EXAMPLE
from tests.workers.rig import result_of, write_dump


def segments(store):
    return {path: path.stat().st_mtime_ns for path in store.glob("data/*/segments/*/*")}


def as_if_new(dump, tmp_path):
    return result_of(dumpline.analyze(dump, store=tmp_path / "clean"))


def test_the_example_goes_wrong_where_its_script_divides(tmp_path):
    verdict = dumpline.analyze(EXAMPLE, store=tmp_path).verdict
    (finding,) = verdict.findings
    assert (verdict.status, finding.rank, finding.step, finding.node) == ("fault", 0, 2, CULPRIT)
    line = (EXAMPLE.parent / "train.py").read_text().splitlines()[int(finding.source.rpartition(":")[2]) - 1]
    assert "self.divide(centred, spread)" in line
    assert verdict.tensors == len(list(EXAMPLE.rglob("*.npy")))


def test_a_second_analysis_of_the_same_dump_writes_nothing(tmp_path):
    def state():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*") if path.is_file()}

    first = result_of(dumpline.analyze(EXAMPLE, store=tmp_path))
    before = state()
    assert result_of(dumpline.analyze(EXAMPLE, store=tmp_path)) == first
    assert state() == before


def test_only_new_and_changed_steps_are_measured_again(tmp_path):
    rank, store = Rank(tmp_path / "dump"), tmp_path / "store"
    files = rank.train(range(4))
    assert dumpline.analyze(tmp_path / "dump", store=store).verdict.status == "healthy"
    before = segments(store)
    files[1].write_bytes(npy(floats(np.nan, 1, 2)))
    rank.train([4])

    run = dumpline.analyze(tmp_path / "dump", store=store)
    assert sorted(path.parent.name for path, _ in segments(store).items() - before.items()) == ["1", "4"]
    assert run.verdict.findings[0].step == 1
    assert run.tensors() == dumpline.analyze(tmp_path / "dump", store=tmp_path / "clean").tensors()
    assert run.tensors(attempt=0)["nan_count"].to_pylist() == [0, 0, 0]


@pytest.mark.parametrize("gone", ["rank_1/step_4", "rank_1", "rank_0"])
def test_what_has_left_the_dump_leaves_the_run_only_when_it_is_replaced(tmp_path, gone):
    dump = write_dump(tmp_path / "dump")
    whole = result_of(dumpline.analyze(dump, store=tmp_path / "store"))
    shutil.rmtree(dump / gone)
    assert result_of(dumpline.analyze(dump, store=tmp_path / "store")) == whole
    assert result_of(dumpline.analyze(dump, store=tmp_path / "store", replace=True)) == as_if_new(dump, tmp_path)


def test_two_dumps_whose_folders_share_a_name_never_mix(tmp_path):
    bad, good = write_dump(tmp_path / "a/dump"), write_dump(tmp_path / "b/dump", nan=False)
    names = [dumpline.analyze(each, store=tmp_path / "store").name for each in (bad, good, good, bad)]
    assert names[0] == names[3] == "dump" != names[1] == names[2]
    assert [each.status for each in dumpline.runs(store=tmp_path / "store")] == ["fault", "healthy"]
    with pytest.raises(dumpline.BadArgument, match=f"holds the dump at {bad}"):
        dumpline.analyze(good, run="dump", store=tmp_path / "store")


def test_every_spelling_of_a_path_means_the_same_run(tmp_path, monkeypatch):
    dump = write_dump(tmp_path / "dump")
    (tmp_path / "link").symlink_to(dump)
    monkeypatch.chdir(dump)
    paths = [".", f"{dump}/", tmp_path / "link", "rank_0/.."]
    assert {dumpline.analyze(each).name for each in paths} == {"dump"}
    assert [each.tensors for each in dumpline.runs()] == [36]


@pytest.mark.parametrize("name", ["", "../up", "a/b", ".hidden", "line\nbreak", "x" * 201])
def test_a_name_that_cannot_be_a_key_is_refused(tmp_path, name):
    with pytest.raises(dumpline.BadArgument, match="cannot name a run"):
        dumpline.analyze(EXAMPLE, run=name, store=tmp_path / "store")
    with pytest.raises(dumpline.RunNotFound):
        dumpline.open_run(name, store=tmp_path / "store")


def test_a_path_with_no_dump_makes_no_store(tmp_path):
    with pytest.raises(dumpline.DumpNotFound, match=r"statistic\.csv"):
        dumpline.analyze(tmp_path, store=tmp_path / "store")
    assert not os.listdir(tmp_path)


def test_deleting_a_run_leaves_the_dump_and_the_other_runs(tmp_path):
    dump, store = write_dump(tmp_path / "dump"), tmp_path / "store"
    kept = result_of(dumpline.analyze(EXAMPLE, store=store))
    files = {path for path in tmp_path.rglob("*") if path.is_file()}
    dumpline.analyze(dump, store=store).delete()
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == files
    assert result_of(dumpline.open_run("sensors", store=store)) == kept
    with pytest.raises(dumpline.RunNotFound, match="has no run 'dump'"):
        dumpline.open_run("dump", store=store)


def test_a_damaged_run_is_listed_and_can_be_deleted(tmp_path):
    run = dumpline.analyze(EXAMPLE, store=tmp_path)
    next(tmp_path.glob("data/*/manifest.json")).write_text("{")
    (listed,) = dumpline.runs(store=tmp_path)
    assert (listed.status, "manifest.json" in listed.error) == ("incomplete", True)
    run.delete()
    assert dumpline.runs(store=tmp_path) == []


def test_what_a_training_job_imports_brings_neither_pyarrow_nor_protobuf():
    code = (
        "import sys, dumpline; assert 'numpy' not in sys.modules; dumpline.push, dumpline.watch, dumpline.finish;"
        "import dumpline.engine.remote; print(sorted({'pyarrow', 'google.protobuf', 'celery'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_every_public_name_exists():
    assert all(getattr(dumpline, name).__doc__ for name in dumpline.__all__)
