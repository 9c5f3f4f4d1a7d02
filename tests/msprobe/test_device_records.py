"""The records that msprobe writes for static graphs, for the task `nan_check`, and with no statistics."""

import math

import pytest

from tests.formats.dumps import causes, rows_of
from tests.msprobe.probes import forward, nan, tensor, write

CELLS = {"level": "L0", "framework": "mindspore"}
UNKNOWN = dict.fromkeys(("Max", "Min", "Mean", "Norm"))


def bare(shape=(2, 3), **more):
    return {"type": "torch.Tensor", "dtype": "torch.float32", "shape": list(shape), "requires_grad": False} | more


def micro_batch(turn, last):
    """As its cells began."""
    x, hidden = tensor(10 * turn + 1), tensor(10 * turn + 2)
    return {
        f"Cell.net.Net.forward.{turn}": forward([x], [last]),
        f"Cell.net.layers.0.Block.forward.{turn}": forward([x], [last]),
        f"Cell.net.layers.0.a.Dense.forward.{turn}": forward([x], [hidden]),
        f"Cell.net.layers.0.b.Gate.forward.{turn}": forward([hidden], [last]),
    }


def first_parents(records):
    """The writer gives each cell the first call of its parent."""
    parents = {"Net": None, "Block": "Cell.net.Net.{}.0"}
    named = {name: name.split(".")[-3:-1] for name in records}
    found = {name: parents.get(kind, "Cell.net.layers.0.Block.{}.0") for name, (kind, _) in named.items()}
    return {name: parent and parent.format(named[name][1]) for name, parent in found.items()}


def nodes(run):
    return [each.node for each in run.verdict.findings]


@pytest.mark.parametrize("turn", [0, 1])
def test_a_static_graphs_fault_is_at_the_innermost_cell_of_its_micro_batch(job, analyze, turn):
    records = {}
    for each in range(2):
        records |= micro_batch(each, nan() if each == turn else tensor(10 * each + 3))
    write(job / "step0/rank0", records, first_parents(records), **CELLS)
    run = analyze(job)
    assert (nodes(run), run.verdict.problems) == ([f"Cell.net.layers.0.b.Gate.forward.{turn}"], [])


def test_a_static_graphs_backward_records_have_inputs_and_come_before_their_children(job, analyze):
    records = micro_batch(0, tensor(3)) | {
        "Cell.net.Net.backward.0": forward([tensor(0.5)], [nan()]),
        "Cell.net.layers.0.Block.backward.0": forward([tensor(0.5)], [nan()]),
        "Cell.net.layers.0.b.Gate.backward.0": forward([tensor(0.5)], [nan()]),
        "Cell.net.layers.0.a.Dense.backward.0": forward([nan()], [nan()]),
    }
    write(job / "step0/rank0", records, first_parents(records), **CELLS)
    run = analyze(job)
    assert (nodes(run), len(rows_of(run)), run.verdict.problems) == (["Cell.net.layers.0.b.Gate.backward.0"], 16, [])


def test_cells_that_are_listed_as_they_ended_keep_their_order(job, analyze):
    names = [name for turn in range(2) for name in reversed(micro_batch(turn, None))]
    write(job / "step0/rank0", {name: forward([], [tensor()]) for name in names}, **CELLS)
    assert [row["node"] for row in rows_of(analyze(job))] == names


def test_a_nan_counts_in_a_tensor_whose_type_msprobe_could_not_name(job, analyze):
    write(job / "step0/rank0", {"Cell.a.Gate.forward.0": forward([tensor()], [nan(dtype="None")])}, **CELLS)
    assert nodes(analyze(job)) == ["Cell.a.Gate.forward.0"]


def flagged(job, *steps):
    for step, flags in enumerate(steps):
        records = {f"Torch.mul.{at}.forward": forward([bare()], [bare()], is_nan=flag) for at, flag in enumerate(flags)}
        write(job / f"step{step}/rank0", records, task="nan_check")


def test_the_first_flag_of_nan_check_is_the_fault(job, analyze):
    flagged(job, (0, 0, 0), (0, 32, 1))
    verdict = analyze(job).verdict
    (finding,) = verdict.findings
    assert (finding.step, finding.node, finding.source) == (1, "Torch.mul.1.forward", "/job/model.py:2")
    assert (finding.evidence["also"], verdict.problems) == (["Torch.mul.2.forward"], [])


def test_with_no_flag_up_a_caveat_says_that_no_values_were_checked(job, analyze):
    flagged(job, (0, 0))
    verdict = analyze(job).verdict
    assert verdict.status == "healthy"
    assert "no values were checked" in verdict.caveats[0]


def test_a_flag_that_msprobe_could_not_read_is_a_problem(job, analyze):
    flagged(job, (0, None))
    (problem,) = analyze(job).verdict.problems
    assert "lacks the flag is_nan for 1 calls, such as 'Torch.mul.1.forward'" in problem.reason


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (tensor(dtype="torch.float8_e4m3fn", **UNKNOWN), "8-bit"),
        (tensor(dtype="torch_npu.HiFloat8Tensor", **UNKNOWN), "8-bit"),
        (tensor(**UNKNOWN), "FRACTAL_NZ"),
        (tensor(data_name="Torch.mm.0.forward.input.0.pt", **UNKNOWN), "FRACTAL_NZ"),
        (bare(md5="0x00000000000000ff"), "summary_mode xor"),
    ],
)
def test_a_float_tensor_with_no_statistics_is_one_problem_that_says_why(job, analyze, given, cause):
    file = write(job / "step0/rank0", {"Torch.mm.0.forward": forward([given], [tensor()])})
    run = analyze(job)
    assert (run.verdict.status, len(run.verdict.problems), len(rows_of(run))) == ("incomplete", 1, 2)
    assert cause in causes(run)[str(file)]


def test_a_quantized_weight_in_the_nz_layout_needs_no_file(job, analyze):
    weight = tensor(dtype="torch.int8", data_name="Torch.mm.0.forward.input.0.pt", **UNKNOWN)
    write(job / "step0/rank0", {"Torch.mm.0.forward": forward([weight], [tensor()])}, task="tensor")
    assert analyze(job).verdict.status == "healthy"


def test_xor_checksums_keep_all_their_bits_and_a_scalar_keeps_its_value(job, analyze):
    given = [bare(md5="0xfedcba9876543211"), bare((), md5=-2.0)]
    write(job / "step0/rank0", {"Torch.mul.0.forward": forward(given, [bare((), md5=math.nan)])})
    run = analyze(job)
    whole, scalar, loss = rows_of(run)
    assert (whole["fingerprint"], scalar["min"], scalar["l2"], loss["has_nan"]) == ("fedcba9876543211", -2, 2, True)
    assert run.verdict.status == "fault"
