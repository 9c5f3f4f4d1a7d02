"""What the verdict says of MindSpore's own dump of a job in PyNative mode."""

import tempfile
from pathlib import Path

import pytest

import dumpline
from tests.frameworks.test_dumper import JOBS, python

RECORDER = "dumpline.Recorder(network, optimizer)"


@pytest.fixture
def train():
    def run(way):
        log = python(JOBS, "pynative", home / "job", home / "store", way, cwd=home).stderr
        return dumpline.open_run("job", store=home / "store"), log

    with tempfile.TemporaryDirectory() as folder:  # MindSpore refuses a dot in the path
        home = Path(folder)
        yield run


def test_steps_whose_update_was_skipped_are_missing(train):
    run, log = train("nan, skip, scaler")
    reasons = [problem.reason for problem in run.verdict.problems]
    assert (run.verdict.status, run.verdict.steps, len(reasons)) == ("incomplete", [0, 1, 2], 2)
    assert "has no tensors for steps 3-4" in reasons[0] and "no backward pass" in reasons[1]
    assert all(RECORDER in text for text in (*reasons, log))


def test_a_non_finite_gradient_is_told_by_its_weight_at_a_node_that_has_a_history(train):
    run, _ = train("nan")
    fault = run.verdict.findings[0]
    assert (fault.step, fault.node) == (3, "Default/Adam-op0")
    assert "16 NaN in 16 values in the gradient of 0.weight" in fault.summary
    assert RECORDER in fault.evidence["to_settle"]
    assert run.history(fault.node).num_rows


def test_layers_that_ran_eagerly_beside_a_compiled_one_are_missing(train):
    [problem] = train("piece")[0].verdict.problems
    assert "0.weight is updated, and no compiled code reads it" in problem.reason and RECORDER in problem.reason


def test_a_selection_of_what_ran_eagerly_is_missing(train):
    [problem] = train("dense")[0].verdict.problems
    assert "lacks operators that its config selects" in problem.reason and RECORDER in problem.reason


@pytest.mark.parametrize("way", ["jit", "forward"])
def test_a_job_that_compiles_all_of_its_model_is_healthy_and_gets_no_warning(train, way):
    run, log = train(way)
    assert (run.verdict.status, run.verdict.caveats, run.verdict.steps) == ("healthy", [], [0, 1, 2, 3, 4])
    assert "PyNative" not in log
