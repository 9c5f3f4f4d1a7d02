"""Spikes, attention logits and routers, and the healthy jobs that look like them."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

from tests.frameworks.silent.jobs import Wired, adam, batch, classify, code_of, learn, network


def wrong_labels(labels, is_bad):
    return (labels + 1) % 4 if is_bad else labels


def test_a_bad_batch_is_named_and_kept_and_the_loss_is_said_to_be_back(job):
    model, given = network(), {}
    for step in job.steps(model, optimizer := adam(model, 3e-2), 60):
        features, labels = given[step] = batch(128)
        learn(optimizer, classify(model, features, wrong_labels(labels, step == 50)))
    found = job.only("spike")
    assert (found.step, found.evidence["cause"], found.evidence["back_at"]) == (50, "batch", 51)
    assert (found.evidence["batch"], code_of(found)) == (["Batch/input", "Batch/target"], "loss.backward()")
    np.testing.assert_array_equal(job.run.value("Batch/input", step=50).read(), given[50][0])
    np.testing.assert_array_equal(job.run.value("Batch/target", step=50).read(), (given[50][1] + 1) % 4)


def test_a_bad_micro_batch_is_named_with_its_rank(job):
    def program(job, rank):
        model = DistributedDataParallel(network())
        torch.manual_seed(rank)
        for step in job.steps(model, optimizer := adam(model, 3e-2), 42):
            optimizer.zero_grad()
            for part in range(3):
                features, labels = batch(64)
                classify(model, features, wrong_labels(labels, (step, rank, part) == (41, 1, 2))).backward()
            optimizer.step()

    found = job.on_ranks(program).only("spike")
    assert (found.rank, found.step, found.evidence["cause"], found.evidence["micro_batch"]) == (1, 41, "batch", 2)
    assert job.run.value("Batch/input", step=41, rank=1).read().shape == (64, 8)


def test_a_weight_that_grows_for_four_steps_is_named_from_the_first(job):
    model = network(wide=nn.Linear(16, 512), gelu=nn.GELU(), narrow=nn.Linear(512, 16))
    for step in job.steps(model, optimizer := adam(model, 1e-3), 130):
        if 90 <= step < 94:
            model.wide.weight.data *= 2.8
        optimizer.zero_grad()
        classify(model, *batch(64)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    [found] = job.findings
    assert (found.kind in ("spike", "exploding"), found.step, found.node) == (True, 90, "wide.weight")


def test_a_learning_rate_that_leaps_is_the_cause(job):
    optimizer = adam(model := network())

    def leap(step):
        return optimizer.param_groups[0].update(lr=3.0 if step == 50 else 1e-2)

    assert (
        job.train(model, optimizer=optimizer, count=60, before=leap).only("spike").evidence["cause"] == "learning rate"
    )


def test_with_no_room_for_evidence_no_batch_is_kept(job):
    model = network()
    for step in job.steps(model, optimizer := adam(model, 3e-2), 42, evidence_bytes=0):
        features, labels = batch(128)
        learn(optimizer, classify(model, features, wrong_labels(labels, step == 40)))
    assert job.only("spike").evidence["batch"] == []


@pytest.mark.parametrize("excuse", ["rollouts", "adversary", "unfreezing"])
def test_a_jump_that_the_kind_of_job_explains_is_a_note(job, excuse):
    model = nn.ModuleDict({"own": network(), "other": network()})
    own, other = adam(model.own, 3e-2), adam(model.other, 3e-2)
    for step in job.steps(model, [other, own] if excuse == "adversary" else own, 45):
        features, labels = batch(128)
        model.own.body.bias.requires_grad_(excuse != "unfreezing" or step >= 40)
        if excuse == "rollouts":
            torch.no_grad()(model.own)(features)
        elif excuse == "adversary":
            learn(other, classify(model.other, features, labels))
        learn(own, classify(model.own, features, wrong_labels(labels, step == 41)))
    assert job.only("spike", "note").step == 41


def by_hand(module, x):
    scores = module.query(x) @ module.key(x).mT / 8**0.5
    scores = 30 * (scores / 30).tanh() if module.is_capped else scores
    return (scores + torch.full((6, 6), -1e9).triu(1)).softmax(-1) @ x


def attention(kind):
    if kind == "layer":
        return Wired(lambda module, x: module.inner(x, x, x)[0], inner=nn.MultiheadAttention(8, 2, batch_first=True))

    def fused(module, x):
        return functional.scaled_dot_product_attention(module.query(x), module.key(x), x)

    return Wired(
        fused if kind == "fused" else by_hand, query=nn.Linear(8, 8), key=nn.Linear(8, 8), is_capped=kind == "capped"
    )


def attend(job, model, factor_at):
    def grow(step):
        for name, weight in model.named_parameters():
            if name.endswith(("query.weight", "key.weight", "in_proj_weight")):
                weight.data[:16] *= factor_at(step)

    def loss_of(model, x, y):
        return (model(x[:24].view(4, 6, 8)) - 1).square().mean()

    return job.train(nn.Sequential(model, nn.LayerNorm(8)), loss_of, 45, adam(model, 1e-4), before=grow)


@pytest.mark.parametrize("kind", ["layer", "fused", "by hand"])
def test_attention_logits_that_keep_rising_are_told_from_where_they_began(job, kind):
    [found] = attend(job, attention(kind), lambda step: 1.1 if step >= 10 else 1).warnings
    assert (found.kind, found.node[:1], 10 <= found.step <= 16, found.evidence["to"] > 200) == (
        "attention_growth",
        "0",
        True,
        True,
    )


def test_capped_and_masked_logits_are_quiet(job):
    assert attend(job, attention("capped"), lambda step: 1.1 if step >= 10 else 1).warnings == []


def test_logits_that_were_large_from_the_start_are_quiet(job):
    assert attend(job, attention("by hand"), lambda step: 1 if step else 20).warnings == []


class Mixture(nn.Module):
    def __init__(self, stacked):
        super().__init__()
        self.router, self.shared, self.bias = nn.Linear(8, 8), nn.Linear(8, 4), torch.zeros(8)
        self.experts = (
            nn.Parameter(torch.randn(8, 8, 4)) if stacked else nn.ModuleList(nn.Linear(8, 4) for _ in range(8))
        )

    def forward(self, x):
        shares, chosen = (self.router(x) + self.bias).softmax(-1).topk(2)
        is_list = isinstance(self.experts, nn.ModuleList)
        each = torch.stack([expert(x) for expert in self.experts]) if is_list else x @ self.experts
        return self.shared(x) + (each[chosen, torch.arange(len(x))[:, None]] * shares[..., None]).sum(1)


def route(job, favourites_at, stacked=False, tokens=32):
    def favour(step):
        model.bias.zero_()[favourites_at(step)] = 9

    model = Mixture(stacked)
    return job.train(
        model, lambda model, x, y: classify(model, x[:tokens], y[:tokens]), 35, adam(model, 1e-3), before=favour
    )


@pytest.mark.parametrize("stacked", [False, True])
def test_a_router_that_keeps_to_two_experts_is_one_finding(job, stacked):
    found = route(job, lambda step: [3, 6] * (step >= 8), stacked).only("router_collapse")
    assert (found.step, sorted(found.evidence["favourites"]), ".topk(2)" in code_of(found)) == (8, [3, 6], True)


@pytest.mark.parametrize(
    ("favourites_at", "tokens"),
    [
        (lambda step: [], 32),
        (lambda step: [3, 6] * (step < 30), 32),
        (lambda step: [3, 6], 4),
        (lambda step: [step % 3, 4 + step % 3], 32),
    ],
    ids=["a shared expert", "early steps", "small batches", "batches of one topic"],
)
def test_routing_that_only_looks_collapsed_is_quiet(job, favourites_at, tokens):
    assert [found for found in route(job, favourites_at, tokens=tokens).warnings if found.kind != "frozen"] == []


@pytest.mark.parametrize("is_other_task", [lambda step: step in (40, 47, 48), lambda step: step // 20 % 2])
def test_a_switch_to_another_task_s_head_and_loss_is_only_a_note(job, is_other_task):
    model = nn.ModuleDict({"classes": network(), "number": nn.Linear(8, 1)})
    for step in job.steps(model, optimizer := adam(model, 3e-2), 70):
        features, labels = batch(128)
        if is_other_task(step):
            learn(optimizer, functional.mse_loss(model.number(features), 9 * features[:, :1] * features[:, 1:2]))
        else:
            learn(optimizer, classify(model.classes, features, labels))
    assert [(found.severity, "change of the loss" in found.summary) for found in job.run.verdict.findings] == [
        ("note", True)
    ]


def test_an_epoch_s_short_last_batch_is_only_a_note(job):
    model = network()
    for step in job.steps(model, optimizer := adam(model, 3e-2), 52):
        features, labels = batch(2 if step == 50 else 128)
        learn(optimizer, classify(model, features, wrong_labels(labels, step == 50)))
    assert [(found.severity, "fewer samples" in found.summary) for found in job.run.verdict.findings] == [
        ("note", True)
    ]


def test_loading_the_first_weights_again_for_another_fold_is_only_a_note(job):
    model = network()
    first = {name: weight.clone() for name, weight in model.state_dict().items()}
    for step in job.steps(model, optimizer := adam(model, 3e-2), 70):
        if step == 60:
            model.load_state_dict(first)
        learn(optimizer, classify(model, *batch(128)))
    assert [(found.severity, "loading" in found.summary) for found in job.run.verdict.findings] == [("note", True)]
