"""The documented keys of a finding's evidence that only a recorded PyTorch job gives."""

import torch
from torch import nn

import dumpline
from tests.frameworks.recorded import Gate
from tests.releases.evidence import NEED_PYTORCH, lines_of


def test_a_recorded_job_gives_the_keys_that_no_other_dump_does(tmp_path):
    """The second micro-batch gets NaN from a trained part that is called as if for evaluation."""
    model = nn.ModuleDict({"maker": nn.Sequential(Gate(), nn.Linear(2, 2)).eval(), "critic": nn.Linear(2, 2)})
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with dumpline.Recorder(model, optimizer, path=tmp_path / "job"):
        for level in (1.0, -9.0):
            with torch.no_grad():
                features = model["maker"](torch.full((3, 2), level))
            model["critic"](features).sum().backward()
        optimizer.step()
    verdict = dumpline.analyze(tmp_path / "job", store=tmp_path / "store", concurrency=1).verdict
    assert NEED_PYTORCH - lines_of(verdict.findings) == set(), verdict
