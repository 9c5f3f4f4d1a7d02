"""Dumps in awkward places, and files that change while they are read."""

import os
import shutil

import numpy as np
import pytest

import dumpline
from dumpline.engine.pool import LocalPool
from dumpline.formats import payload
from tests import shell


@pytest.mark.parametrize("name", ["训练 日志 (第2次)", "a'b\"c $HOME *[1]? #%20", "-dash"])
def test_a_dump_and_a_store_may_have_any_name(tmp_path, name):
    shutil.copytree(shell.EXAMPLE, tmp_path / name / name)

    def command(*words, status=0):
        return shell.dumpline(words[0], f"--store={name}/{name}.store", *words[1:], status=status, cwd=tmp_path).stdout

    assert shell.CULPRIT in command("analyze", "--", f"{name}/{name}", status=1)
    run = dumpline.open_run(name, store=(store := tmp_path / name / f"{name}.store"))
    assert np.isnan(run.value(shell.CULPRIT, step=2).read()).sum() == 8
    assert dumpline.sql("SELECT DISTINCT run FROM tensors", store=store)[0][0].as_py() == name


def test_a_path_that_is_not_utf8_is_refused_with_the_cause(tmp_path):
    dump = shutil.copytree(shell.EXAMPLE, tmp_path / os.fsdecode("训练".encode("gbk") + b"\xff"))
    with pytest.raises(dumpline.BadArgument, match="is not UTF-8"):
        dumpline.analyze(dump, store=tmp_path / "store")


def test_nothing_is_written_into_a_dump(tmp_path):
    dump = shutil.copytree(shell.EXAMPLE, tmp_path / "dump")

    def state():
        return {path: (path.stat().st_mtime_ns, path.stat().st_ctime_ns) for path in [dump, *dump.rglob("*")]}

    for path in state():
        path.chmod(0o500 if path.is_dir() else 0o400)
    before = state()
    run = dumpline.analyze(dump, store=tmp_path / "store", watchpoints="recommended")
    assert (run.verdict.findings[0].node, run.verdict.problems, state()) == (shell.CULPRIT, [], before)


@pytest.mark.parametrize("when", ["listed", "half read"])
def test_a_file_that_shrinks_is_a_problem_until_it_is_whole_again(tmp_path, monkeypatch, when):
    (dump := tmp_path / "dump").mkdir()
    np.save(dump / "kept.npy", np.ones(3))
    np.save(file := dump / "shrinks.npy", np.ones(2_000_000))
    drain, chunks = LocalPool.drain, payload._chunks

    def shrinking(*arguments):
        for chunk in chunks(*arguments):
            yield chunk
            os.truncate(file, 3_000_000)

    with monkeypatch.context() as patch:
        if when == "listed":
            patch.setattr(LocalPool, "drain", lambda *arguments: os.truncate(file, 500) or drain(*arguments))
        patch.setattr(payload, "_chunks", shrinking)
        verdict = dumpline.analyze(dump, store=tmp_path / "store", concurrency=1).verdict
    assert (verdict.status, verdict.tensors) == ("incomplete", 1)
    assert [(each.path, "cut short" in each.reason) for each in verdict.problems] == [(str(file), True)]
    np.save(file, np.ones(2_000_000))
    assert dumpline.analyze(dump, store=tmp_path / "store", concurrency=1).verdict.status == "healthy"
