"""MindSpore's exception dumps, and the dumps of only inputs that look like them."""

import subprocess
import sys

import numpy as np
import pytest

from tests.formats.conftest import analyze, rank, root
from tests.formats.dumps import Rank, floats

__all__ = ["analyze", "rank", "root"]

GATHER = "Default/net/Gather-op0"


def fail(rank, table=(1, 2, 3)):
    rank.enter(7).operator(GATHER, [floats(*table), np.int64([0, 10_000])])


def test_the_operator_of_an_exception_dump_is_a_fault(root, rank, analyze):
    rank.settings("Ascend", op_debug_mode=4)
    other = Rank(root, 1).settings("Ascend", op_debug_mode=4)
    other.graph((GATHER, "x", "y"), parameters=["x", "y"])
    fail(other)
    (finding,) = analyze().verdict.findings
    assert (finding.kind, finding.severity, finding.node) == ("kernel_error", "fault", GATHER)
    assert (finding.rank, finding.step, finding.evidence["arguments"][1]["max"]) == (1, 7, 10_000)
    assert "Gather failed on the device" in finding.summary
    assert "input 1 is int64[2], from 0 to 10000" in finding.summary


def test_the_command_line_tells_the_failure(root, rank, tmp_path):
    fail(rank.settings("Ascend", op_debug_mode=4))
    command = [sys.executable, "-m", "dumpline", "analyze", root, "--store", tmp_path / "store"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, "Gather failed on the device" in done.stdout) == (1, True), done.stderr


def test_a_nan_among_its_inputs_is_told_too(rank, analyze):
    fail(rank.settings("Ascend", op_debug_mode=4), (1, np.nan))
    assert {each.kind for each in analyze().verdict.findings} == {"kernel_error", "non_finite"}


def test_the_failure_is_told_even_if_its_files_are_damaged_and_the_device_is_unknown(rank, analyze):
    rank.settings("Ascend", op_debug_mode=4).tensor(GATHER, b"\x93NUM", "input")
    (rank.path / ".dump_metadata/config.json").unlink()
    verdict = analyze().verdict
    assert [(each.kind, each.node) for each in verdict.findings] == [("kernel_error", "Default_net_Gather-op0")]
    assert "is cut short" in verdict.problems[0].reason


@pytest.mark.parametrize(("device", "mode"), [("Ascend", 0), ("CPU", 4), ("GPU", 4)])
def test_a_dump_of_only_inputs_is_no_failure(rank, analyze, device, mode):
    fail(rank.settings(device, op_debug_mode=mode, input_output=1))
    assert analyze().verdict.status == "healthy"
