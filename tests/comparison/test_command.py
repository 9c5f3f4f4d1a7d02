"""The command, and runs whose data is not all there."""

import shutil

import pytest

import dumpline
from tests import shell
from tests.comparison.networks import SCALE_LINE, precisely, train
from tests.formats.dumps import floats, npy, put


def test_the_command_prints_the_first_difference_as_text_and_as_json(tmp_path, trained):
    a, b, store = trained("a"), trained("b", scale=float("inf")), ("--store", tmp_path / "store")
    text = shell.dumpline("compare", "a", "b", *store, status=1).stdout
    assert text.startswith("a and b: different\n")
    assert "First at rank 0, step 0: Mul reads a constant that has 0 +Inf against 1 in b" in text
    assert f"train.py:{SCALE_LINE}" in text
    assert "How the error grows" in text
    document = shell.strict_json(shell.dumpline("compare", "a", "b", *store, "--json", status=1).stdout)
    assert document == dumpline.compare(a, b).to_dict()
    assert shell.dumpline("compare", "a", "a", *store).stdout.startswith("a and a: same\n")
    assert "no run" in shell.dumpline("compare", "a", "c", *store, status=2).stderr.lower()


def test_a_file_that_could_not_be_read_is_never_the_same(tmp_path, trained, stored):
    a = trained("a")
    train(tmp_path / "b")
    damaged = next((tmp_path / "b/rank_0/Net/0/1").glob("Tanh.*"))
    damaged.write_bytes(damaged.read_bytes()[:-4])
    b = stored(tmp_path / "b")
    text = shell.dumpline("compare", "a", "b", "--store", tmp_path / "store", status=3).stdout
    assert text.startswith("a and b: incomplete\n")
    assert f"{damaged} is cut short" in text
    assert [dumpline.compare(a, b, step=step).status for step in range(3)] == ["same", "incomplete", "same"]
    assert dumpline.compare(trained("c", seed=1), b).status == "different"


def test_values_that_have_gone_leave_the_statistics(tmp_path, trained):
    a, b, c = trained("a"), trained("b", matmul=precisely), trained("c", scale=0.6)
    shutil.rmtree(tmp_path / "a")
    found = dumpline.compare(a, b)
    assert found.status == "incomplete"
    assert "is gone" in found.problems[0].reason
    assert dumpline.compare(a, b, statistics=True).status == "same"
    assert dumpline.compare(a, c).first.node.endswith("Mul-op0")


def test_steps_and_ranks_that_one_run_lacks_are_named(trained):
    a, short = trained("a", steps=5), trained("short")
    found = dumpline.compare(a, short)
    assert (found.status, found.steps) == ("same", [0, 1, 2])
    assert found.caveats == ["Only a has tensors for steps 3-4 of rank 0, which were not compared"]
    with pytest.raises(dumpline.BadArgument, match=r"a has steps 0-4 of rank 0\. short has steps 0-2 of rank 0"):
        dumpline.compare(a, short, step=4)


def test_a_rank_that_one_run_lacks_is_a_problem(tmp_path, trained, stored):
    a = trained("a", ranks=2)
    shutil.copytree(tmp_path / "a/rank_0", tmp_path / "b/rank_0")
    b = stored(tmp_path / "b")
    found = dumpline.compare(a, b)
    assert found.status == "incomplete"
    assert "has rank 1, which the other run lacks" in found.problems[0].reason
    assert dumpline.compare(a, b, rank=0).status == "same"


def test_runs_of_two_networks_are_not_the_same_for_sharing_a_tensor(tmp_path, stored):
    for name in "ab":
        for number, file in enumerate(["rate", f"{name}1", f"{name}2"]):
            put(tmp_path / name / f"{file}.npy", npy(floats(1, number * ord(name))))
    found = dumpline.compare(stored(tmp_path / "a"), stored(tmp_path / "b"))
    assert (found.status, found.pairs, len(found.unmatched)) == ("incomplete", 1, 4)
    assert "Are they dumps of one network?" in found.problems[0].reason


def test_runs_in_two_stores_can_be_compared(tmp_path, trained, s3_url):
    train(tmp_path / "b", scale=0.6)
    remote = dumpline.analyze(tmp_path / "b", store=s3_url, concurrency=1)
    assert dumpline.compare(trained("a"), remote).first.evidence["tensor"]["error"] == pytest.approx(0.2)
