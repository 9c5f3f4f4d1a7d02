"""Curves of dumps that have no totals, and every face that shows curves."""

import csv
import io
import json
import math
import shutil

import numpy as np
import pytest

import dumpline
from dumpline.cli.plots import plot
from tests.light import LightRank, loss_of
from tests.server.rig import served
from tests.shell import EXAMPLE, strict_json
from tests.sweeps.dumps import command, write_job


def analyzed(path):
    return dumpline.analyze(path, concurrency=1)


def loaded(dump, step, pattern):
    return [np.load(file).astype(np.float64) for file in dump.glob(f"rank_0/*/*/{step}/{pattern}")]


@pytest.mark.parametrize("in_parts", [False, True])
def test_a_mindspore_dump_gives_the_numbers_in_its_files(corpus, monkeypatch, in_parts):
    if in_parts:
        monkeypatch.setattr("dumpline.formats.parts.PART_TENSORS", 7)
    dump = corpus / "mindspore/healthy"
    rows = analyzed(dump).curves().to_pylist()
    assert [row["step"] for row in rows] == [0, 1, 2, 3]
    for row in rows:
        [loss] = [one for one in loaded(dump, row["step"], "SparseSoftmax*.output.0.*") if one.size == 1]
        norm = math.hypot(*map(np.linalg.norm, loaded(dump, row["step"], "ApplyMomentum.*.input.3.*")))
        assert [row[name] for name in ("loss", "grad_norm", "lr")] == pytest.approx([loss.item(), norm, 0.01])
        assert row["seconds"] is None


def test_a_loss_that_is_not_finite_shows_and_a_missing_gradient_gives_no_norm(tmp_path):
    dump = shutil.copytree(EXAMPLE, tmp_path / "job")
    for file in dump.glob("rank_0/*/*/1/BiasAddGrad.*"):
        file.unlink()
    first, second, third, _ = analyzed(dump).curves().to_pylist()
    assert first["grad_norm"] > 0 and first["lr"] == pytest.approx(0.1)
    assert second["grad_norm"] is None and second["loss"] > 0
    assert math.isnan(third["loss"]) and math.isnan(third["grad_norm"])
    shutil.rmtree(dump / "rank_0/graphs")
    row = dumpline.analyze(dump, replace=True).curves().to_pylist()[0]
    assert (row["loss"], row["grad_norm"], row["lr"]) == (first["loss"], None, first["lr"])


def test_an_msprobe_dump_gives_the_numbers_in_its_records(corpus):
    dump = corpus / "msprobe/healthy-statistics-mix"
    rows = analyzed(dump).curves().to_pylist()
    assert rows
    for row in rows:
        [file] = dump.glob(f"step{row['step']}/rank{row['rank']}/dump.json")
        records = json.loads(file.read_text())["data"]
        norms = [one["Norm"] for name in records if "parameters_grad" in name for [one] in records[name].values()]
        assert row["loss"] == records["Functional.cross_entropy.0.forward"]["output"][0]["Max"]
        assert (row["grad_norm"], row["lr"]) == (pytest.approx(math.hypot(*norms)), None)
    assert set(analyzed(corpus / "msprobe/nan-statistics-L0").curves()["loss"].to_pylist()) == {None}


def test_the_history_of_the_loss_is_that_of_one_node():
    run = analyzed(EXAMPLE)
    rows = run.history("loss").to_pylist()
    assert {row["node"].rpartition("/")[2] for row in rows} == {"ReduceMean-op0"}
    assert [row["max"] for row in rows[:2]] == run.curves()["loss"].to_pylist()[:2]
    assert run.history("loss", rollup=True)["max_high"].to_pylist() == [row["max"] for row in rows]
    assert "ReduceMean-op0" in command("history", "sensors", "loss").stdout


def test_every_face_gives_the_same_rows_with_their_attempts(tmp_path):
    for attempt, steps in enumerate((range(6), range(4, 8))):
        for rank in range(2):
            LightRank(tmp_path / "job", rank, 2, attempt, steps[0]).train(steps).close()
    run, other = analyzed(tmp_path / "job"), analyzed(write_job(tmp_path / "other"))
    rows = run.curves().to_pylist()
    places = [(int(step >= 4), rank, step) for step in range(8) for rank in range(2)]
    assert [(row["run"], row["attempt"], row["rank"], row["step"], row["loss"]) for row in rows] == [
        ("job", attempt, rank, step, loss_of(step, rank, attempt)) for attempt, rank, step in places
    ]
    both = rows + other.curves().to_pylist()
    assert strict_json(command("curves", "job", "other", "--json").stdout) == both
    assert dumpline.sql("FROM steps ORDER BY run, step, rank").to_pylist() == both
    assert dumpline.sql("FROM steps WHERE step = 5 AND rank = 1").to_pylist() == [rows[11]]
    assert dumpline.sql("SELECT max(step) AS last FROM steps", attempt=0).to_pylist() == [{"last": 5}]
    run.export(file := io.BytesIO(), table="steps")
    assert [float(row["loss"]) for row in csv.DictReader(io.StringIO(file.getvalue().decode()))] == [
        row["loss"] for row in rows
    ]
    with served(tmp_path / "store") as client:
        assert client.all("/runs/job/curves", limit=5) == rows
        assert client.all("/runs/job/curves", rank=1, attempt=1) == rows[9::2]
        means = [(row["attempt"], row["loss"]) for row in client.all("/runs/job/curves/rollup")]
    assert means == [(attempt, pytest.approx(loss_of(step, 0.5, attempt))) for attempt, _, step in places[::2]]


def test_runs_are_plotted_side_by_side(tmp_path):
    analyzed(write_job(tmp_path / "good", steps=4))
    analyzed(write_job(tmp_path / "bad", fails_at=3, steps=4))
    lines = command("curves", "good", "bad").stdout.splitlines()
    assert lines[:3] == ["Loss", f"NaN or Inf |{'+':>64}", "         1 |="]
    assert lines[10] == f"      0.25 |{'*':>64}"
    assert lines[-4].split() == ["*", "good", "3", "1", "0.25", "0.25", "-", "0.4"]
    assert lines[-1] == "No step gives: grad_norm, seconds."
    assert "No step of rank 5 gives: loss" in command("curves", "good", "--rank", 5).stdout
    assert "no run 'god'" in command("curves", "god", status=2).stderr


def test_a_plot_takes_any_numbers():
    title, top, *rest = plot("T", [[(0, 1e-4), (1, 1.0), (2, 1e4)]], 0, 2)
    assert (title, rest[3].strip(" |"), top[-1]) == ("T (log scale)", "*", "*")
    assert plot("T", [[(0, -1.7e308), (1, 1.7e308)]], 0, 1)[1] == f"  1.7e+308 |{'*':>64}"
    assert plot("T", [[(7, 0.5)]], 7, 7)[1] == "       0.5 |*"
    assert plot("T", [[(7, math.nan)]], 7, 7)[1] == "NaN or Inf |*"
