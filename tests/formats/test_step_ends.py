"""Dumps whose job numbered the folders by its true steps."""

import dumpline
from dumpline.blobs.source import LocalSource
from dumpline.formats.discovery import find_dump
from tests.formats.dumps import Rank, floats, put


def train(rank, step):
    """Two launches of one graph, as when gradients are accumulated, and then the optimizer's. Returns the time."""
    for graph, name in [(0, "Default/Abs-op0"), (0, "Default/Abs-op0"), (1, "Default/ApplyMomentum-op0")]:
        rank.launch(step, graph).operator(name, [floats(1)], floats(1))
        last = rank.tensor("weight", floats(step))
    return int(last.name.split(".")[4]) + 1


def note(rank, text):
    put(rank.path / "execution_order/dumpline_step_ends.csv", f"step,microseconds\n{text}")


def wholes(path):
    return [(step.step, step.whole) for rank in find_dump(LocalSource(), str(path)).scan() for step in rank.steps]


def test_the_launches_of_a_step_are_one_step(tmp_path):
    rank = Rank(tmp_path / "dump").settings()
    note(rank, "".join(f"{step},{train(rank, step)}\n" for step in (0, 1, 5)))
    run = dumpline.analyze(tmp_path / "dump", store=tmp_path / "store")
    assert (run.verdict.status, run.verdict.steps) == ("healthy", [0, 1, 5])
    assert run.tensors(step=5, match="Abs")["occurrence"].to_pylist() == [0, 0, 1, 1]


def test_the_last_step_is_whole_only_once_it_has_ended(tmp_path):
    rank = Rank(tmp_path).settings()
    first, second = train(rank, 0), train(rank, 1)
    note(rank, f"0,{first}\n1,{second}")
    assert wholes(tmp_path) == [(0, True), (1, False)]
    note(rank, f"0,{first}\n1,{second}\n")
    assert wholes(tmp_path) == [(0, True), (1, True)]


def test_a_second_job_is_not_ended_by_the_marks_of_the_first(tmp_path):
    rank = Rank(tmp_path).settings()
    note(rank, f"0,{train(rank, 0)}\n1,{train(rank, 1)}\nstep,microseconds\n")
    train(rank, 0)
    assert wholes(tmp_path) == [(0, True), (1, True), (0, False)]
