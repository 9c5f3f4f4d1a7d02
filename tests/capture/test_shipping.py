"""Shipping from a child process, and the Dumper in a process that only launches the job."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

import dumpline
from dumpline.capture.origins import origin_of
from dumpline.capture.shipping import Shipper, Target
from tests import shell
from tests.cluster import wait_for
from tests.formats.dumps import Rank
from tests.servers import free_port

VARIABLES = ("MINDSPORE_DUMP_CONFIG", "MS_DEV_SAVE_GRAPHS", "MS_DEV_SAVE_GRAPHS_PATH")


@pytest.fixture
def dump():
    with tempfile.TemporaryDirectory() as folder:  # MindSpore refuses a dot in the path
        yield Path(folder) / "job"


def test_the_dumper_sets_the_environment_and_ships_every_rank(dump, tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLES[0], str(shell.ROOT / "configs/dump/sync.json"))
    before = [os.environ.get(name) for name in VARIABLES]
    with dumpline.Dumper(dump, store=tmp_path, save_graphs=True):
        file, level, graphs = (os.environ[name] for name in VARIABLES)
        common = json.loads(Path(file).read_text())["common_dump_settings"]
        assert (common["path"], common["iteration"], level, graphs) == (str(dump), "0-2", "1", f"{dump}_graphs")
        for rank in range(2):
            Rank(dump, rank).settings().train(range(3))
    verdict = dumpline.open_run("job", store=tmp_path).verdict
    assert (verdict.status, verdict.finished, verdict.ranks, verdict.steps) == ("healthy", True, [0, 1], [0, 1, 2])
    assert [os.environ.get(name) for name in VARIABLES] == before
    assert not Path(file).exists()


def test_the_dumper_warns_of_an_empty_dump(dump, caplog):
    dumpline.Dumper(dump, config=dumpline.DumpConfig.preset(iteration="3-1"), ship=False).start().close()
    assert "matches nothing" in caplog.text
    assert "Nothing was dumped" in caplog.text


def test_the_dumper_refuses_what_mindspore_would(dump):
    with pytest.raises(ValueError, match="has a dot"):
        dumpline.Dumper(f"{dump}.1").start()
    with pytest.raises(ValueError, match="a path to dump into"):
        dumpline.Dumper()
    assert VARIABLES[0] not in os.environ
    assert list(dump.parent.iterdir()) == []


def test_a_broker_that_is_down_costs_one_warning_and_a_bounded_wait(dump, tmp_path, caplog):
    Rank(dump).settings().train(range(2))
    target = Target("job", str(tmp_path), f"redis://127.0.0.1:{free_port()}/0")
    shipper = Shipper(dump, origin_of(str(dump), 0, 1, 0, resumes=False), target, "job").start()
    wait_for(lambda: caplog.records, "the warning")
    assert "Not every step was shipped" in shipper.close(0.3)
    (record,) = caplog.records
    assert "Training goes on" in record.getMessage()


def test_a_killed_job_still_has_its_steps_shipped(dump, tmp_path):
    code = "import dumpline, sys; dumpline.Dumper(sys.argv[1], store=sys.argv[2]).start(); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": os.environ | {"TMPDIR": str(dump.parent)}}
    with subprocess.Popen([sys.executable, "-c", code, dump, tmp_path], **pipes) as job:
        job.stdout.readline()
        Rank(dump).settings().train(range(3))
        job.kill()
    wait_for(lambda: [each for each in dumpline.runs(store=tmp_path) if each.finished], "the end")
    assert dumpline.open_run("job", store=tmp_path).verdict.steps == [0, 1, 2]


def shippers_of(store):
    return {key.name.partition("-")[0] for key in store.glob("data/*/alive/*")}


def test_the_ranks_of_a_host_share_one_shipper_which_outlasts_the_rank_that_started_it(tmp_path, monkeypatch, caplog):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    options = {"path": tmp_path / "job", "ranks": 4, "store": (store := tmp_path / "store")}
    first, *others = [dumpline.Recorder(rank=rank, **options).start() for rank in range(4)]
    for recorder in (first, *others):
        recorder.log("out", 1.0)
        recorder.step()
    wait_for(lambda: [run for run in dumpline.runs(store=store) if run.ranks == [0, 1, 2, 3]], "the first step")
    [shipper] = shippers_of(store)
    first.close()
    for recorder in others:
        recorder.log("out", float("nan"))
        recorder.step()
    wait_for(lambda: caplog.text.count("Fault at"), "the fault in the log")
    assert shippers_of(store) == {shipper}
    for recorder in others:
        recorder.close()
    assert caplog.text.count("Fault at") == 1
    verdict = dumpline.open_run("job", store=store).verdict
    assert (verdict.finished, verdict.steps, verdict.tensors) == (True, [0, 1], 7)
    wait_for(lambda: not any(scratch.iterdir()), "the shipper to tidy up")


def test_a_shipper_that_is_killed_is_replaced(tmp_path):
    with dumpline.Recorder(path=tmp_path / "job", store=(store := tmp_path / "store")) as recorder:
        recorder.log("out", 1.0)
        recorder.step()
        wait_for(lambda: shippers_of(store), "the shipper")
        recorder._shipper._child.kill()
        recorder.log("out", 2.0)
    verdict = dumpline.open_run("job", store=store).verdict
    assert (verdict.status, verdict.steps) == ("healthy", [0, 1])


def test_capture_loads_no_framework_and_no_library_that_a_job_may_pin():
    code = "import dumpline, sys; dumpline.Dumper, dumpline.set_dump, dumpline.DumpConfig; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "mindspore", "pyarrow", "google.protobuf"} & set(loaded)


def test_set_dump_leaves_the_config_s_slow_library_unloaded():
    code = "import dumpline, sys; dumpline.set_dump; print('pydantic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize("target", [None, "fc", object, time.sleep])
def test_set_dump_refuses_any_other_target(target):
    with pytest.raises(ValueError, match="PyTorch Module, or a MindSpore Cell or Primitive"):
        dumpline.set_dump(target)
