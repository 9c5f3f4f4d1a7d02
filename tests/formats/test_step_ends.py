"""Dumps whose job numbered the folders by its true steps."""

import json
import shutil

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


def problems(path, store):
    return [problem.reason for problem in dumpline.analyze(path, store=store, concurrency=1).verdict.problems]


def skip(rank, first, last, began, noted):
    notes = [{"shortage": "disk", "job_began": began, "noted": noted, "steps": [[first, last]]}]
    put(rank.path / "execution_order/dumpline_skipped_steps.json", json.dumps(notes))


def test_a_marked_step_with_no_tensors_is_a_problem(tmp_path):
    rank = Rank(tmp_path / "dump").settings()
    first, last = train(rank, 0), train(rank, 3)
    note(rank, f"0,{first}\n1,{first}\n2,{first}\n3,{last}\n4,{last}\n")
    [reason] = problems(tmp_path / "dump", tmp_path / "store")
    assert reason.startswith("has no tensors for steps 1-2, 4,") and "dumpline.Recorder" in reason


def test_steps_that_had_no_room_are_a_problem_until_a_later_start_dumps_them(tmp_path):
    rank = Rank(tmp_path / "dump").settings()
    ends = f"0,{train(rank, 0)}\n1,{(time := train(rank, 1))}\n"
    note(rank, ends)
    skip(rank, 2, 3, 0, time)
    reason = "lacks steps 2-3: the Dumper stopped dumping, since the disk was nearly full"
    assert problems(tmp_path / "dump", tmp_path / "store") == [reason]
    note(rank, ends + "".join(f"{step},{train(rank, step)}\n" for step in range(4)))
    assert problems(tmp_path / "dump", tmp_path / "store") == problems(tmp_path / "dump", tmp_path / "other") == []


def test_an_earlier_starts_steps_do_not_make_up_for_those_that_had_no_room(tmp_path):
    rank = Rank(tmp_path / "dump").settings()
    ends = "".join(f"{step},{train(rank, step)}\n" for step in range(3))
    note(rank, ends)
    assert problems(tmp_path / "dump", tmp_path / "store") == []
    for folder in rank.path.glob("*/*/[12]"):
        shutil.rmtree(folder)
    note(rank, f"{ends}0,{(time := train(rank, 0))}\n")
    skip(rank, 1, 2, time - 2, time)
    assert [reason[:15] for reason in problems(tmp_path / "dump", tmp_path / "store")] == ["lacks steps 1-2"]


def test_a_damaged_note_of_skipped_steps_is_a_problem(tmp_path):
    rank = Rank(tmp_path / "dump").settings()
    note(rank, f"0,{train(rank, 0)}\n")
    put(rank.path / "execution_order/dumpline_skipped_steps.json", '[{"shortage": "di')
    assert ["is damaged" in reason for reason in problems(tmp_path / "dump", tmp_path / "store")] == [True]
