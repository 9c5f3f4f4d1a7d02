"""A loop that declares its own steps, micro-batches and evaluation."""

import pytest
import torch
from torch import nn

import dumpline


@pytest.mark.parametrize("level", ["light", "module", "operator"])
def test_declared_boundaries_take_the_place_of_the_recorder_s_own(tmp_path, level):
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh())
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with dumpline.Recorder(model, optimizer, path=tmp_path / "job", level=level, first_step=10) as recorder:
        for number in (10, 11, 20):
            recorder.begin_step(number)
            for _ in range(2):
                recorder.begin_micro_batch()
                optimizer.zero_grad()
                (model(torch.randn(4, 3)) * model(torch.randn(4, 3))).mean().backward()
                optimizer.step()
            recorder.step()
            recorder.begin_evaluation()
            model(torch.full((4, 3), torch.nan))
    run = dumpline.analyze(tmp_path / "job", store=tmp_path / "store", concurrency=1)
    assert (run.verdict.status, run.verdict.findings, run.verdict.steps) == ("healthy", [], [10, 11, 20])
    rows = run.tensors(step=20, match="Input/*").to_pylist()
    assert sorted(row["occurrence"] for row in rows) == [0, 0, 1, 1]
    assert recorder.fault_step is None


def test_the_micro_batches_before_a_closure_stay_in_the_step_s_loss(tmp_path):
    model, losses = nn.Linear(3, 1), []
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def learn():
        losses.append(model(torch.randn(4, 3)).square().mean())
        losses[-1].backward()

    with dumpline.Recorder(model, optimizer, path=tmp_path / "job"):
        learn()
        optimizer.step(learn)
    curves = dumpline.analyze(tmp_path / "job", store=tmp_path / "store", concurrency=1).curves()
    assert curves["loss"].to_pylist() == [pytest.approx(sum(losses).item())]
