"""Which optimizer ends a step, when the recorder was given none, a stale one or a wrapper."""

import copy

import pytest
import torch
from torch import nn

import dumpline
from dumpline.errors import BadArgument
from tests.frameworks.recorded import Recording, batch, learn, seeded


class Lookahead(torch.optim.Optimizer):
    """Like PyTorch's `PostLocalSGDOptimizer`, it never runs `Optimizer.__init__`."""

    def __init__(self, inner):
        self.inner = inner

    def step(self):
        self.inner.step()


def updates_in(recording):
    return [sorted({row["op_type"] for row in rows if row["role"] == "optimizer"}) for rows in recording.steps.values()]


GIVEN = {
    "none": lambda model, real: None,
    "never steps": lambda model, real: torch.optim.Adam(model.parameters()),
    "of a copy": lambda model, real: torch.optim.Adam(copy.deepcopy(model).parameters()),
    "wrapper": lambda model, real: Lookahead(real),
}


@pytest.mark.parametrize("given", GIVEN)
@pytest.mark.parametrize("iteration", ["all", "1|3"])
def test_steps_follow_the_optimizer_that_really_updates_the_model(tmp_path, given, iteration):
    model, config = seeded(), dumpline.DumpConfig.preset("statistics", iteration=iteration)
    real, other = torch.optim.SGD(model.parameters(), 0.1), torch.optim.Adam(nn.Linear(2, 2).parameters())
    with dumpline.Recorder(model, GIVEN[given](model, real), path=tmp_path, config=config):
        losses = []
        for _ in range(4):
            losses += learn(model), learn(model)
            real.step()
            other.step()
    recording = Recording(tmp_path)
    assert list(recording.steps) == ([0, 1, 2, 3] if iteration == "all" else [1, 3])
    assert updates_in(recording) == [["SGD"]] * len(recording.steps)
    assert [recording.row(1, "loop/Loss-op0", occurrence=at)["min"] for at in (0, 1)] == losses[2:4]


def test_a_job_that_ends_its_own_steps_keeps_them(tmp_path):
    model = seeded()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with dumpline.Recorder(model, path=tmp_path) as recorder:
        for step in range(3):
            learn(model)
            optimizer.step()
            with torch.no_grad():
                model(batch()[0])
            recorder.log("step", step)
            recorder.step()
    recording = Recording(tmp_path)
    assert {step: recording.row(step, "step")["min"] for step in recording.steps} == {0: 0, 1: 1, 2: 2}


def test_a_step_of_two_optimizers_that_were_not_given_ends_with_the_second(tmp_path):
    parts = nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 1)])
    optimizers = torch.optim.SGD(parts[1].parameters()), torch.optim.Adam(parts[0].parameters())
    with dumpline.Recorder(parts, path=tmp_path):
        for _ in range(3):
            for optimizer in optimizers:
                parts[1](parts[0](batch()[0])).mean().backward()
                optimizer.step()
    assert updates_in(Recording(tmp_path)) == [["Adam", "SGD"]] * 3


def test_an_optimizer_of_other_weights_does_not_stand_in_for_the_given_one(tmp_path):
    parts = nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 1)])
    critic, actor = torch.optim.SGD(parts[1].parameters()), torch.optim.Adam(parts[0].parameters())
    with dumpline.Recorder(parts, actor, path=tmp_path):
        for optimizer in [critic, critic, actor] * 2:
            parts[1](parts[0](batch()[0])).mean().backward()
            optimizer.step()
    assert updates_in(Recording(tmp_path)) == [["Adam"]] * 2


def test_an_optimizer_with_no_hooks_and_none_inside_is_refused_at_once(tmp_path):
    with pytest.raises(BadArgument, match="not a Lookahead that never ran Optimizer"):
        dumpline.Recorder(seeded(), Lookahead(None), path=tmp_path)
