"""What a finding says must be true of the job."""

import pytest
import torch
from torch import nn

import dumpline


def first_finding(tmp_path, model, level, step):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with dumpline.Recorder(model, optimizer, path=tmp_path / "dump", level=level):
        step()
        optimizer.step()
    return dumpline.analyze(tmp_path / "dump", store=tmp_path / "store", concurrency=1).verdict.findings[0]


@pytest.mark.parametrize("level", ["module", "operator"])
def test_a_weight_s_gradient_that_overflows_under_autocast_overflowed_float16(tmp_path, level):
    model = nn.Linear(4, 4, bias=False)

    def step():
        with torch.autocast("cpu", torch.float16):
            loss = (model(torch.full((8, 4), 10.0)).float() * 3e4).sum()
        loss.backward()

    found = first_finding(tmp_path, model, level, step)
    assert "overflowed float16" in found.summary
    assert "float32 or bfloat16" in found.evidence["advice"]


def test_a_guard_against_inf_that_lets_nan_through_did_not_drop_it(tmp_path):
    model = nn.Linear(4, 4)

    def step():
        scale = (model(torch.ones(2, 4)) - 100).pow(-0.5)
        scale.masked_fill(scale.isposinf(), 0).sum().backward()

    found = first_finding(tmp_path, model, "operator", step)
    assert (found.node, "dropped" in found.summary) == ("loop/pow-op0", False)
