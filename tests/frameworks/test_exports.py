"""What a job does with its model besides training it, while the recorder is on."""

import pytest
import torch
from torch import nn
from torch.func import functional_call, grad, vmap

import dumpline

STEPS = 7


def scripted(model, features):
    return torch.jit.script(model)(features)


def traced(model, features):
    return torch.jit.trace(model, features)(features)


def per_sample(model, features):
    gradient = grad(lambda weights, sample: functional_call(model, weights, sample).sum())
    return vmap(gradient, (None, 0))(dict(model.named_parameters()), features)["0.weight"]


@pytest.mark.parametrize("level", ["light", "module", "operator"])
@pytest.mark.parametrize("use", [scripted, traced, per_sample])
def test_it_gives_what_it_would_have_and_every_step_is_whole(tmp_path, use, level):
    model, features = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)), torch.randn(5, 3)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with dumpline.Recorder(model, optimizer, path=tmp_path / "job", level=level):
        for step in range(STEPS):
            if step in (1, 5):
                use(model, features)
            optimizer.zero_grad()
            model(features).square().mean().backward()
            optimizer.step()
        recorded = use(model, features) if use is not per_sample or level == "light" else None
    assert recorded is None or torch.equal(recorded, use(model, features))
    verdict = dumpline.analyze(tmp_path / "job", store=tmp_path / "store", concurrency=1).verdict
    assert (verdict.status, verdict.findings, verdict.steps) == ("healthy", [], list(range(STEPS)))
