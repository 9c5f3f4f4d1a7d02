import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import dumpline
from benchmarks.dumps import link_step, write_dump
from tests import shell
from tests.cluster import wait_for
from tests.workers.rig import result_of


@pytest.fixture(scope="module")
def dump(tmp_path_factory):
    """Enough small files for the pool to start a child."""
    folder = tmp_path_factory.mktemp("pool")
    originals = write_dump(folder / "originals", range(1), 300, 16)
    for step in range(100):
        link_step(folder / "dump", 0, step, originals)
    return folder / "dump"


@pytest.fixture(scope="module")
def clean(dump):
    run = dumpline.analyze(dump, store=dump.parent / "clean", concurrency=1)
    return run.verdict, run.tensors()


def assert_clean(store, clean):
    run = dumpline.open_run("dump", store=store)
    assert (run.verdict, run.tensors()) == clean
    assert run.verdict.tensors == 30_000


def start(dump, store):
    """Returns once some steps are measured, with the child's id."""
    (scratch := store.with_name("scratch")).mkdir()
    arguments = shell.command("analyze", dump, "--store", store, "--concurrency", 2)
    process = subprocess.Popen(arguments, stdout=subprocess.PIPE, env=os.environ | {"TMPDIR": str(scratch)})
    wait_for(lambda: len(list(store.glob("data/*/segments/*"))) > 15, "some steps")
    return process, int(subprocess.check_output(["pgrep", "-P", str(process.pid)]))


def has_ended(process):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(process)], capture_output=True, text=True).stdout
    return state[:1] in ("", "Z")


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_an_interrupted_analysis_resumes_to_the_same_result(dump, clean, tmp_path, number, status):
    store = tmp_path / "store"
    process, child = start(dump, store)
    process.send_signal(number)
    process.communicate()
    assert process.returncode == status
    wait_for(lambda: has_ended(child), "the child to end with its parent")
    assert not os.listdir(tmp_path / "scratch")
    assert dumpline.open_run("dump", store=store).verdict.status == "incomplete"

    before = {path: path.stat().st_mtime_ns for path in store.glob("data/*/segments/*/*.parquet")}
    dumpline.analyze(dump, store=store)
    assert_clean(store, clean)
    assert sum(path.stat().st_mtime_ns != time for path, time in before.items()) <= 2  # those in hand


def test_a_killed_child_loses_no_step(dump, clean, tmp_path):
    process, child = start(dump, tmp_path / "store")
    os.kill(child, signal.SIGKILL)
    process.communicate(timeout=50)  # sooner than a lease ends
    assert process.returncode == 0
    assert_clean(tmp_path / "store", clean)


def test_two_analyses_of_one_dump_at_once_agree(dump, clean, tmp_path):
    process, _ = start(dump, tmp_path / "store")
    assert dumpline.analyze(dump, store=tmp_path / "store").verdict == clean[0]
    process.communicate()
    assert process.returncode == 0
    assert_clean(tmp_path / "store", clean)


def test_a_script_needs_no_main_guard(dump, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        f"import dumpline\nprint('once')\nprint(dumpline.analyze({str(dump)!r}, concurrency=3).verdict.tensors)"
    )
    assert subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True) == "once\n30000\n"


def test_threads_give_the_same_rows_as_one(tmp_path):
    for step in range(12):
        (folder := tmp_path / f"dump/step_{step}").mkdir(parents=True)
        np.save(folder / "large.npy", np.random.default_rng(step).standard_normal(1 << 20, np.float32))
    one, four = (dumpline.analyze(tmp_path / "dump", store=tmp_path / str(n), concurrency=n) for n in (1, 4))
    assert result_of(one) == result_of(four)
    assert four.verdict.tensors == 12


def test_a_full_disk_gives_a_clear_error_and_loses_nothing(dump, clean, tmp_path, monkeypatch):
    real = os.replace

    def filling(source, target, **options):
        if "/segments/40/" in str(target):
            raise OSError(28, os.strerror(28))
        real(source, target, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", filling)
        with pytest.raises(dumpline.Unavailable, match=r"full|No space"):
            dumpline.analyze(dump, store=tmp_path, concurrency=1)
    assert dumpline.open_run("dump", store=tmp_path).verdict.status == "incomplete"
    dumpline.analyze(dump, store=tmp_path)
    assert_clean(tmp_path, clean)
