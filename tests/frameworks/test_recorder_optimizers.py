"""Which optimizer ends a step, when the recorder was given none, a stale one or a wrapper."""

import copy
import gc
import weakref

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


def verdict_and_rates(tmp_path):
    run = dumpline.analyze(tmp_path / "dump", store=tmp_path / "store", concurrency=1)
    return run.verdict, run.curves()["lr"].to_pylist()


PHASES = {
    "head, then all": (lambda model: [model.head], lambda model: [model]),
    "all, then head": (lambda model: [model], lambda model: [model.head]),
    "one, then two": (lambda model: [model], lambda model: [model.first, nn.ModuleList([model.block, model.head])]),
    "two, then two": (lambda model: [model.first, model.head],) * 2,
}


@pytest.mark.parametrize("level", ["light", "module"])
@pytest.mark.parametrize("is_given", [False, True])
@pytest.mark.parametrize("phases", PHASES)
def test_steps_follow_a_new_optimizer(tmp_path, phases, is_given, level):
    model, (early, late) = seeded(), PHASES[phases]
    optimizers = first = [torch.optim.Adam(part.parameters(), 0.01) for part in early(model)]
    with dumpline.Recorder(model, first if is_given else None, path=tmp_path / "dump", level=level):
        for step in range(10):
            if step == 5:
                optimizers = [torch.optim.SGD(part.parameters(), 0.02) for part in late(model)]
            model.zero_grad()
            learn(model)
            for optimizer in optimizers:
                optimizer.step()
    verdict, rates = verdict_and_rates(tmp_path)
    assert (rates, verdict.problems) == ([0.01] * 5 + [0.02] * 5, [])


@pytest.mark.parametrize(("every", "is_explicit"), [(1, False), (3, False), (3, True)])
def test_an_optimizer_that_has_been_replaced_is_not_kept_alive(tmp_path, every, is_explicit):
    model, made = seeded(), weakref.WeakSet()
    with dumpline.Recorder(model, path=tmp_path) as recorder:
        for step in range(12):
            if step % every == 0:
                made.add(optimizer := torch.optim.Adam(model.parameters()))
            learn(model)
            optimizer.step()
            if is_explicit:
                recorder.step()
        gc.collect()
        assert len(made) == 1
    assert list(Recording(tmp_path).steps) == list(range(12))


@pytest.mark.parametrize(("updates", "merged", "steps"), [(4, 4, 4), (12, 9, 7)])
def test_updates_of_other_weights_that_became_one_step_are_a_problem(tmp_path, updates, merged, steps):
    model = seeded()
    early, late = torch.optim.Adam(model.head.parameters()), torch.optim.SGD(model.first.parameters())
    with dumpline.Recorder(model, early, path=tmp_path / "dump"):
        for optimizer in [early] * 3 + [late] * updates:
            model.zero_grad()
            learn(model)
            optimizer.step()
    verdict, _ = verdict_and_rates(tmp_path)
    [problem] = verdict.problems
    assert f"holds {merged} updates by SGD" in problem.reason and len(verdict.steps) == steps


@pytest.mark.parametrize("inner", ["weights", "input"])
def test_the_optimizer_of_an_inner_loop_ends_no_step(tmp_path, inner):
    model = seeded()
    outer = torch.optim.SGD(model.parameters(), 0.01)
    with dumpline.Recorder(model, outer, path=tmp_path / "dump", level="light"):
        for _ in range(5):
            features = batch()[0].requires_grad_()
            optimizer = torch.optim.SGD([features] if inner == "input" else model.head.parameters(), 0.02)
            for _ in range(12):
                model.zero_grad()
                learn(model, features)
                optimizer.step()
            outer.step()
    verdict, rates = verdict_and_rates(tmp_path)
    assert (rates, verdict.problems) == ([0.01] * 5, [])


@pytest.mark.parametrize("level", ["light", "module"])
@pytest.mark.parametrize("is_given", [False, True])
def test_master_weights_end_steps_and_their_gradients_count_once(tmp_path, level, is_given):
    model, norms = seeded(nn.Linear, 4, 3).bfloat16(), []
    masters = [weight.detach().float().requires_grad_() for weight in model.parameters()]
    optimizer = torch.optim.SGD(masters, 0.01)
    with dumpline.Recorder(model, optimizer if is_given else None, path=tmp_path / "dump", level=level):
        for _ in range(6):
            model.zero_grad()
            learn(model, batch()[0].bfloat16())
            for master, weight in zip(masters, model.parameters(), strict=True):
                master.grad = weight.grad.float()
            norms.append(torch.cat([master.grad.flatten() for master in masters]).norm().item())
            optimizer.step()
            for master, weight in zip(masters, model.parameters(), strict=True):
                weight.data.copy_(master)
    run = dumpline.analyze(tmp_path / "dump", store=tmp_path / "store", concurrency=1)
    assert run.curves()["grad_norm"].to_pylist() == pytest.approx(norms, 1e-5)


@pytest.mark.parametrize("level", ["light", "module"])
def test_optimizers_that_run_in_the_backward_pass_make_one_step_of_it(tmp_path, level):
    model = seeded()
    for weight in model.parameters():
        own = torch.optim.Adam([weight])
        weight.register_post_accumulate_grad_hook(lambda _, own=own: own.step() or own.zero_grad())
    with dumpline.Recorder(model, path=tmp_path / "dump", level=level):
        losses = [learn(model) for _ in range(7)]
    run = dumpline.analyze(tmp_path / "dump", store=tmp_path / "store", concurrency=1)
    assert (run.verdict.status, run.curves()["loss"].to_pylist()) == ("healthy", losses)
