"""Gradients that are stale, unused, cut off, cleared or wrongly scaled, and the jobs that only look so."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from tests.frameworks.silent.jobs import Job, Wired, adam, batch, classify, code_of, learn, network


def test_gradients_that_are_never_cleared_are_named_at_the_backward_call(job):
    model = network()
    for _ in job.steps(model, optimizer := adam(model)):
        classify(model, *batch()).backward()
        optimizer.step()
    found = job.only("stale_gradient")
    assert (found.step, found.evidence["used_at"], found.evidence["spread"]["weights"]) == (1, 0, 4)
    assert code_of(found) == "classify(model, *batch()).backward()"


def test_a_second_optimizer_that_is_never_cleared_is_named_by_its_weights(job):
    model = network()
    body, head = adam(model.body), adam(model.head)
    for _ in job.steps(model, [body, head]):
        learn(body, classify(model, *batch()))
        head.step()
    assert job.only("stale_gradient").evidence["weights"] == ["head.weight", "head.bias"]


def test_clearing_that_stops_in_a_later_step_is_seen_there(job):
    model = network()
    for step in job.steps(model, optimizer := adam(model), 14):
        if step < 11:
            optimizer.zero_grad()
        classify(model, *batch()).backward()
        optimizer.step()
    assert job.only("stale_gradient").step == 11


@pytest.mark.parametrize(
    "clear", [torch.Tensor.zero_, lambda gradient: gradient.data.zero_(), lambda gradient: gradient.mul_(0.5)]
)
def test_accumulation_and_tied_weights_are_quiet_however_gradients_are_cleared(job, clear):
    model = network(first=nn.Linear(16, 16), second=nn.Linear(16, 16))
    model.second.weight = model.first.weight
    for _ in job.steps(model, optimizer := adam(model)):
        for _ in range(7):
            classify(model, *batch()).backward()
        optimizer.step()
        for weight in model.parameters():
            clear(weight.grad)
    assert job.findings == []


@pytest.mark.parametrize("set_to_none", [True, False])
def test_a_discriminator_that_is_cleared_before_its_own_pass_is_quiet(job, set_to_none):
    model = nn.ModuleDict({"maker": nn.Linear(8, 8), "critic": network()})
    critic, maker = adam(model.critic), adam(model.maker)
    for _ in job.steps(model, [critic, maker]):
        critic.zero_grad(set_to_none)
        model.critic(model.maker(batch()[0]).detach()).square().mean().backward()
        critic.step()
        learn(maker, -model.critic(model.maker(batch()[0])).square().mean())
    assert job.findings == []


def test_a_head_that_replaced_the_optimizer_s_is_one_finding(job):
    optimizer = adam(model := network())
    model.head = nn.Linear(16, 4)
    found = job.train(model, optimizer=optimizer, count=9).only("not_optimized")
    assert (found.step, found.evidence["weights"], found.evidence["idle"]) == (0, ["head.weight", "head.bias"], 2)


def test_training_only_a_head_is_a_note(job):
    model = network()
    assert job.train(model, optimizer=adam(model.head)).only("not_optimized", "note").node == "body.weight"


def test_weights_that_join_the_optimizer_later_are_no_longer_told(job):
    model = network()
    optimizer = adam(model.head)

    def join(step):
        return step == 4 and optimizer.add_param_group({"params": model.body.parameters()})

    assert job.train(model, optimizer=optimizer, count=9, before=join).findings == []


def test_an_optimizer_that_the_recorder_was_not_given_holds_its_weights_before_it_has_run(job):
    model = network()
    later = adam(model.body)
    assert (job.train(model, optimizer=adam(model.head)).findings, len(later.state)) == ([], 0)


def test_master_weights_are_quiet(job):
    model = network().bfloat16()
    masters = [weight.detach().float().requires_grad_() for weight in model.parameters()]
    for _ in job.steps(model, optimizer := torch.optim.Adam(masters, 1e-2), 20):
        features, labels = batch()
        classify(model, features.bfloat16(), labels).backward()
        for master, weight in zip(masters, model.parameters(), strict=True):
            master.grad, weight.grad = weight.grad.float(), None
        optimizer.step()
        for master, weight in zip(masters, model.parameters(), strict=True):
            weight.data.copy_(master)
    assert job.findings == []


def test_zero_s_shards_are_quiet(job):
    from torch.distributed.optim import ZeroRedundancyOptimizer

    def program(job, rank):
        model = DistributedDataParallel(network())
        torch.manual_seed(rank)
        job.train(model, optimizer=ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=1e-2))

    assert job.on_ranks(program).findings == []


def two_layers(function, **parts):
    return Wired(function, body=nn.Linear(8, 16), head=nn.Linear(16, 4), **parts)


CUTS = {
    "detach": lambda model, x: model.head(model.body(x).detach().tanh()),
    "data": lambda model, x: model.head(model.body(x).data * 2),
    "tensor": lambda model, x: model.head(torch.tensor(model.body(x))),
    "checkpoint": lambda model, x: model.head(checkpoint(model.body, x, use_reentrant=True)),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("how", CUTS)
def test_a_layer_that_is_cut_off_is_named_with_the_line_of_the_cut(job, how):
    found = job.train(two_layers(CUTS[how])).only("no_gradient")
    assert (found.step, found.node, found.evidence["how"], found.evidence["reader"]) == (
        0,
        "body.weight",
        how,
        "head.weight",
    )
    assert code_of(found).startswith(f'"{how}"')


def test_a_last_branch_that_is_cut_off_is_seen_in_the_loss_s_prediction(job):
    model = Wired(lambda model, x: model.main(x) + model.side(x).detach(), main=nn.Linear(8, 4), side=nn.Linear(8, 4))
    assert job.train(model).only("no_gradient").evidence["reader"] == "cross_entropy"


def test_a_layer_under_no_grad_is_a_note(job):
    model = two_layers(lambda model, x: model.head(torch.no_grad()(model.body.forward)(x)))
    assert job.train(model).only("no_gradient", "note").evidence["how"] == "no_grad"


def test_a_cut_that_ends_after_some_steps_is_withdrawn(job):
    model = two_layers(lambda model, x: model.head(model.body(x).detach() if model.is_early else model.body(x)))
    assert job.train(model, count=7, before=lambda step: setattr(model, "is_early", step < 5)).findings == []


LOOK_ALIKES = {
    "teacher": lambda model, x, y: functional.kl_div(
        model.student(x).log_softmax(1), model.other(x).detach().softmax(1), reduction="batchmean"
    ),
    "stop-gradient target": lambda model, x, y: functional.mse_loss(model.student(x), model.other(x).detach()),
    "pseudo-labels": lambda model, x, y: classify(model.student, x, model.other(x).argmax(1)),
    "idle expert": lambda model, x, y: classify(model.student, x, y),
    "unused head": lambda model, x, y: (model.other(x).detach().mean(), classify(model.student, x, y))[1],
}


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_weights_that_are_meant_to_get_no_gradient_are_quiet(job, name):
    assert job.train(nn.ModuleDict({"student": network(), "other": network()}), LOOK_ALIKES[name]).findings == []


@pytest.mark.parametrize("set_to_none", [True, False])
def test_gradients_that_are_cleared_before_their_update_are_one_finding(job, set_to_none):
    model = network()
    for _ in job.steps(model, optimizer := adam(model), 17):
        classify(model, *batch()).backward()
        optimizer.zero_grad(set_to_none)
        optimizer.step()
    found = job.only("frozen")
    assert (found.step, code_of(found), "cleared" in found.summary) == (0, "optimizer.step()", True)


class OnACopy(torch.optim.Optimizer):
    def __init__(self, weights):
        super().__init__(weights, {"lr": 0.1})

    def step(self):
        for weight in self.param_groups[0]["params"]:
            (weight.data.t().contiguous() if weight.dim() == 2 else weight.data).sub_(weight.grad.t(), alpha=0.1)


def test_an_optimizer_that_writes_to_a_copy_leaves_weights_frozen_from_the_start(job):
    model = network()
    found = job.train(model, optimizer=OnACopy(model.parameters()), count=9).only("frozen")
    assert (found.step, found.evidence["weights"], found.evidence["lr"]) == (0, ["body.weight", "head.weight"], 0.1)


def test_a_rate_that_changes_nothing_is_told(job):
    model = network()
    assert "too small for float32" in job.train(model, optimizer=adam(model, 1e-13), count=9).only("frozen").summary


def test_bfloat16_weights_whose_updates_round_away_are_told_at_any_level(job):
    model = network(norm=nn.LayerNorm(16)).bfloat16()
    job.train(model, lambda model, x, y: classify(model, x.bfloat16(), y), 17, adam(model, 5e-4))
    assert job.only("precision").node == "norm.weight"


def test_a_slow_warm_up_from_zero_is_quiet(job):
    optimizer = adam(model := network(norm=nn.LayerNorm(16)))

    def warm_up(step):
        return optimizer.param_groups[0].update(lr=step * 1e-11)

    assert job.train(model, optimizer=optimizer, count=9, before=warm_up).findings == []


def test_steps_that_a_scaler_skips_freeze_nothing(job):
    model, scaler = network(), torch.amp.GradScaler("cpu", init_scale=2.0**26)
    for _ in job.steps(model, optimizer := torch.optim.Adam(model.parameters(), fused=True), 17):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = classify(model, *batch())
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    assert (job.warnings, scaler.get_scale() < 2.0**23) == ([], True)


def scaled(job, between, *, fused=False, through_scaler=True):
    model, scaler = network(), torch.amp.GradScaler("cpu")
    for _ in job.steps(model, optimizer := torch.optim.Adam(model.parameters(), fused=fused)):
        optimizer.zero_grad()
        scaler.scale(classify(model, *batch())).backward()
        between(list(model.parameters()), lambda: scaler.unscale_(optimizer))
        if through_scaler:
            scaler.step(optimizer)
            scaler.update()
        else:
            optimizer.step()
    return job


def divide(weights, by):
    for weight in weights:
        weight.grad.div_(by)


@pytest.mark.parametrize("fused", [False, True])
def test_clipping_before_unscaling_is_named_at_its_line(job, fused):
    found = scaled(job, lambda weights, _: nn.utils.clip_grad_norm_(weights, 1.0), fused=fused).only("gradient_scaling")
    assert (found.step, found.evidence["mistake"], found.evidence["actual"]) == (
        0,
        "clipped",
        pytest.approx(2.0**-16, rel=1e-3),
    )
    assert "clip_grad_norm_" in code_of(found)


def test_unscaling_twice_or_never_is_told_apart(job, tmp_path):
    twice = scaled(job, lambda weights, unscale: (unscale(), divide(weights, 65_536))).only("gradient_scaling")
    never = scaled(Job(tmp_path / "never", job.level), lambda *_: None, through_scaler=False).only("gradient_scaling")
    assert [twice.evidence["mistake"], never.evidence["mistake"]] == ["twice", "never"]


RIGHT = {
    "a tight limit after unscaling": lambda weights, unscale: (unscale(), nn.utils.clip_grad_norm_(weights, 1e-4)),
    "a scaled limit": lambda weights, _: nn.utils.clip_grad_norm_(weights, 0.01 * 65_536),
    "a number of tokens": lambda weights, _: divide(weights, 30),
    "nothing": lambda *_: None,
}


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("name", RIGHT)
def test_a_scaler_that_is_used_rightly_is_quiet(job, name, fused):
    assert scaled(job, RIGHT[name], fused=fused).findings == []


@pytest.mark.parametrize(("order", "mistake"), [("dc", None), ("cd", "clipped"), ("dd", "twice"), ("c", None)])
def test_a_static_loss_scale_of_the_job_s_own_is_followed(job, order, mistake):
    weights = list((model := network()).parameters())
    for _ in job.steps(model, optimizer := adam(model)):
        optimizer.zero_grad()
        (classify(model, *batch()) * 1024).backward()
        for letter in order:
            divide(weights, 1024) if letter == "d" else nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
    assert [found.evidence["mistake"] for found in job.findings] == [mistake] * bool(mistake)


CLIPS = {
    "own norm": lambda weights, shards: torch._foreach_mul_(
        shards, 0.01 / torch.stack([one.norm() for one in shards]).norm()
    ),
    "whole norm": lambda weights, _: nn.utils.clip_grad_norm_(weights, 0.01),
    "value": lambda _, shards: [shard.clamp_(-0.01, 0.01) for shard in shards],
}


@pytest.mark.parametrize("clip", CLIPS)
def test_only_shards_that_are_clipped_by_their_own_norm_are_told(job, clip):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    def program(job, rank):
        weights = list((model := fully_shard(network(), mesh=init_device_mesh("cpu", (2,)))).parameters())
        torch.manual_seed(rank)
        for _ in job.steps(model, optimizer := adam(model)):
            optimizer.zero_grad()
            classify(model, *batch()).backward()
            CLIPS[clip](weights, [weight.grad.to_local() for weight in weights])
            optimizer.step()

    assert [found.evidence["mistake"] for found in job.on_ranks(program).findings] == ["shards"] * (clip == "own norm")
