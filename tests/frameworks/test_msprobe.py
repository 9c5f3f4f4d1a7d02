"""Jobs that really train under msprobe, and files that PyTorch really saved."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dumpline
from tests.msprobe.probes import forward, tensor, write

JOBS, MINDSPORE_JOB = (Path(__file__).with_name(name) for name in ("msprobe_jobs.py", "msprobe_mindspore_job.py"))

FAULTS = {  # rank, step, node, words of the summary, and code on the source line
    "log-statistics-L1-2": (1, 2, "Torch.log.0.forward", "minimum of -1", "torch.log(x - 1)"),
    "log-statistics-L0-1": (0, 2, "Module.squash.Squash.forward.0", "inputs were finite", "self.squash("),
    "log-statistics-mix-1-output": (0, 2, "Torch.log.0.forward", "not all of its inputs", "torch.log(x - 1)"),
    "backward-tensor-mix-2": (1, 2, "Torch.sqrt.0.backward", "forward input has a minimum of 0", "x + torch.sqrt("),
    "backward-statistics-L0-1": (0, 2, "Module.squash.Squash.backward.0", "produced NaN", "self.squash("),
    "last-statistics-mix-1": (0, 2, "Torch.sqrt.0.backward", "forward input has a minimum of 0", "return torch.sqrt("),
    "where-statistics-mix-1": (0, 2, "Torch.exp.0.forward", "maximum of 102", "torch.exp("),
    "cast-statistics-L1-1": (0, 2, "Tensor.__mul__.1.forward", "cast after Tensor.__mul__.0.forward", ".half()"),
    "data-statistics-mix-1": (0, 2, "Module.stem.Sequential.forward.1", "The model's input", "self.stem("),
    "row-statistics-mix-1": (0, 2, "Functional.softmax.0.forward", "Is a whole row masked?", "self.softmax("),
    "row-statistics-L0-1": (0, 2, "Module.attend.softmax.Softmax.forward.0", "whole row masked?", "self.softmax("),
    "update-statistics-mix-1": (0, 3, "stem.0.weight", "optimizer's update", "self.stem("),
    "inside-statistics-L1-1": (0, 2, "Tensor.mul_.0.forward", "argument 1 is -Infinity", "optimizer.step()"),
    "drift-statistics-mix-3": (2, 2, "module.head.weight", "differs on rank 2 from ranks 0-1", None),
    "unsynchronised-md5-L0-2": (1, 1, "module.head.bias", "either side may be the wrong one", None),
}
QUIET = ["none-md5-mix-2", "dropped-statistics-L1-1", "buffer-statistics-L1-1", "checkpoint-statistics-mix-1"]
QUIET += ["none-statistics-mix-1-output", "none-statistics-mix-1-input-forward"]
INCOMPLETE = {
    "killed-tensor-L0-1": "holds no records",
    "long-statistics-L1-1": "ends after 1,000 records",
    "raises-statistics-L1-1": "began and did not end",
}


@pytest.fixture(scope="module")
def verdict_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("msprobe")
    subprocess.run([sys.executable, JOBS, folder, *FAULTS, *QUIET, *INCOMPLETE], check=True, stdout=subprocess.DEVNULL)
    return lambda case: dumpline.analyze(folder / case, store=folder / "store").verdict


def code_at(source):
    file, _, line = source.rpartition(":")
    return Path(file).read_text().splitlines()[int(line) - 1]


@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_has_one_finding_at_its_cause(verdict_of, case):
    *place, words, code = FAULTS[case]
    verdict = verdict_of(case)
    (finding,) = [each for each in verdict.findings if each.severity == "fault"]
    assert [finding.rank, finding.step, finding.node] == place
    assert words in finding.summary
    assert code is None or code in code_at(finding.source)
    assert not verdict.problems


@pytest.mark.parametrize("case", QUIET)
def test_masks_dropped_values_and_recomputation_are_no_fault(verdict_of, case):
    verdict = verdict_of(case)
    assert (verdict.status, {each.severity for each in verdict.findings}) == ("healthy", {"note"})


@pytest.mark.parametrize("case", INCOMPLETE)
def test_a_job_that_died_in_a_step_is_incomplete(verdict_of, case):
    verdict = verdict_of(case)
    assert verdict.status == "incomplete"
    assert any(INCOMPLETE[case] in each.reason and "/step2/" in each.path for each in verdict.problems)


def test_a_mindspore_job_s_fault_is_named(tmp_path):
    subprocess.run([sys.executable, MINDSPORE_JOB, tmp_path], check=True, cwd=tmp_path, stdout=subprocess.DEVNULL)
    run = dumpline.analyze(tmp_path / "dump", store=tmp_path / "store")
    (finding,) = run.verdict.findings
    assert (finding.step, finding.node, list(run.verdict.problems)) == (2, "Functional.log.0.forward", [])
    assert "ops.log(" in code_at(finding.source)
    (file,) = tmp_path.glob(f"dump/step2/*/dump_tensor_data/{finding.node}.output.0.npy")
    np.testing.assert_array_equal(run.value(finding.node, step=2).read(), np.load(file))


def test_what_torch_saves_is_read_as_torch_reads_it(tmp_path):
    import torch

    values = torch.arange(24).reshape(2, 3, 4)
    kinds = "float64 float32 float16 bfloat16 float8_e4m3fn int64 int8 uint16 bool complex64"
    tensors = [values.to(getattr(torch, name)) for name in kinds.split()]
    tensors += [values[1], values.permute(2, 0, 1), values[:, :1].expand(2, 5, 4), torch.tensor(2.5)]
    tensors += [torch.nn.Parameter(torch.ones(3)), torch.arange(600_000.0)]
    records = {"Torch.split.0.forward": forward([], [tensor(data_name=f"{at}.pt") for at in range(len(tensors))])}
    folder = write(tmp_path / "dump/step0/rank0", records).with_name("dump_tensor_data")
    folder.mkdir()
    for at, each in enumerate(tensors):
        torch.save(each, folder / f"{at}.pt", pickle_protocol=2 + 2 * (at % 2))
    run = dumpline.analyze(tmp_path / "dump", store=tmp_path / "store")
    assert run.verdict.status == "healthy"
    assert run.tensors()["dtype"].to_pylist() == [str(each.dtype).removeprefix("torch.") for each in tensors]
    for at, each in enumerate(tensors):
        assert run.value(f"Torch.split.0.forward:{at}", step=0).read().tolist() == each.tolist()
