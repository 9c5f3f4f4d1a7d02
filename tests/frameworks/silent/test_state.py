"""Modes, casts, averages, checkpoints and restarts that go wrong, and those that only look so."""

import copy
import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from tests.frameworks.silent.jobs import Wired, adam, batch, classify, code_of, learn, network


def with_dropout():
    return network(norm=nn.BatchNorm1d(16), drop=nn.Dropout(0.2))


def test_a_model_that_is_left_in_eval_mode_is_named_at_the_call_of_eval(job):
    model = with_dropout()
    found = job.train(model, count=15, before=lambda step: step == 11 and model.eval()).only("wrong_mode")
    assert (found.step, found.evidence["layers"], "model.eval()" in code_of(found)) == (11, ["norm", "drop"], True)


def test_a_part_that_is_left_in_eval_mode_is_named(job):
    model = nn.Sequential(with_dropout(), nn.Linear(4, 4))
    assert job.train(model, count=9, before=lambda step: step == 5 and model[0].eval()).only("wrong_mode").node == "0"


SWITCHES = {
    "frozen statistics": lambda model, step: step == 4 and model[0].norm.eval(),
    "eval from the start": lambda model, step: model.eval(),
    "a frozen part": lambda model, step: step == 4 and model[0].eval().requires_grad_(False),
    "an attack in eval mode": lambda model, step: (model.eval()(batch()[0]).sum().backward(), model.train()),
    "one step": lambda model, step: model.train(step != 4),
}


@pytest.mark.parametrize("name", SWITCHES)
def test_modes_that_are_switched_on_purpose_are_quiet(job, name):
    model = nn.Sequential(with_dropout(), nn.Linear(4, 4))
    assert job.train(model, count=9, before=lambda step: SWITCHES[name](model, step)).findings == []


def test_eval_mode_is_quiet_where_no_layer_acts_on_it(job):
    model = network()
    assert job.train(model, count=9, before=lambda step: step == 4 and model.eval()).findings == []


NOISES = {
    "default": lambda module, x: functional.dropout(x, 0.3),
    "passed on": lambda module, x: functional.dropout(x, 0.3, module.training),
    "monte carlo": lambda module, x: functional.dropout(x, 0.3, training=True),
    "sampling": lambda module, x: x + torch.randn_like(x) * torch.rand_like(x).bernoulli(),
}


@pytest.mark.parametrize("name", NOISES)
def test_only_dropout_that_forgot_the_mode_is_a_warning_in_evaluation(job, name):
    def evaluate(step):
        if step == 5:
            model.eval().sampled.train()
            torch.no_grad()(model)(batch()[0])
            model.train()

    model = network(noise=Wired(NOISES[name]), sampled=nn.Dropout())
    found = [
        (one.severity, one.step, one.node, name in code_of(one))
        for one in job.train(model, count=7, before=evaluate).findings
    ]
    severity = {"default": "warning", "monte carlo": "note"}.get(name)
    assert found == [(severity, 5, "noise", True)] * bool(severity)


@pytest.mark.parametrize(("spans", "cache"), [(True, True), (True, False), (False, True)])
def test_only_a_cache_of_casts_that_outlives_an_update_is_told(job, spans, cache):
    model, block = network(), torch.autocast("cpu", torch.bfloat16, cache_enabled=cache)
    if spans:
        block(job.train)(model)
    else:
        job.train(model, block(classify))
    assert [(found.kind, found.step) for found in job.findings] == [("stale_weights", 1)] * (spans and cache)


def test_a_copy_that_the_model_keeps_of_its_weight_is_told(job):
    model = Wired(lambda model, x: x @ model.kept, weight=nn.Parameter(torch.randn(8, 4)))
    model.kept = model.weight.clone()
    assert job.train(model).only("stale_weights").evidence["under_autocast"] is False


def stochastically(slow, fast):
    wide = slow.float().lerp(fast, 1e-3).view(torch.int32)
    slow.copy_(((wide + torch.randint_like(wide, 1 << 16)) & -(1 << 16)).view(torch.float32))


AVERAGES = {
    "lerp": (torch.bfloat16, lambda slow, fast: slow.lerp_(fast.to(slow.dtype), 1e-3)),
    "mul and add": (torch.bfloat16, lambda slow, fast: slow.mul_(0.999).add_(fast, alpha=1e-3)),
    "copy": (torch.bfloat16, lambda slow, fast: slow.copy_(0.999 * slow.float() + 1e-3 * fast)),
    "float32": (torch.float32, lambda slow, fast: slow.lerp_(fast, 1e-3)),
    "quick": (torch.bfloat16, lambda slow, fast: slow.lerp_(fast.to(slow.dtype), 0.5)),
    "reference": (torch.bfloat16, lambda slow, fast: None),
    "stochastic": (torch.bfloat16, stochastically),
}


@pytest.mark.parametrize("name", AVERAGES)
def test_only_an_average_whose_updates_round_away_is_told_though_the_recorder_was_not_given_it(job, name):
    @torch.no_grad()
    def follow(step):
        for slow, fast in zip(average.parameters(), model.parameters(), strict=True):
            update(slow, fast)

    (dtype, update), model = AVERAGES[name], network()
    average = copy.deepcopy(model).to(dtype)
    found = [(one.kind, one.node) for one in job.train(model, count=17, before=follow).findings]
    assert found == [("precision", "body.weight")] * (name in ("lerp", "mul and add", "copy"))


def checkpointed(block, **options):
    return network(saved=Wired(lambda module, x: checkpoint(module.block, x, **options), block=block))


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("preserves", [False, True])
def test_a_checkpoint_that_ends_in_dropout_is_told_only_if_it_draws_anew(job, reentrant, preserves):
    model = checkpointed(
        nn.Sequential(nn.Linear(16, 16), nn.Dropout()), use_reentrant=reentrant, preserve_rng_state=preserves
    )
    found = [(one.kind, one.node, one.step) for one in job.train(model).findings]
    assert found == [("recompute_mismatch", "saved.block.1", 0)] * (not preserves)


@pytest.mark.parametrize("size", [1e-6, 0.1])
def test_noise_from_a_generator_that_is_not_restored_is_told_unless_it_is_only_rounding(job, size):
    random = np.random.default_rng(0)
    noise = Wired(lambda _, x: x * (1 + size * torch.from_numpy(random.normal(size=x.shape)).float()))
    model = checkpointed(nn.Sequential(noise, nn.Linear(16, 16), nn.Tanh()), use_reentrant=False)
    assert [(one.node, one.evidence["side"]) for one in job.train(model).findings] == [("saved.block.0", "output")] * (
        size > 0.01
    )


def test_a_checkpoint_with_normalisations_and_micro_batches_is_quiet(job):
    block = nn.Sequential(
        nn.utils.parametrizations.spectral_norm(nn.Linear(16, 16)), nn.BatchNorm1d(16), nn.Dropout(), nn.Tanh()
    )

    def twice(model, x, y):
        return classify(model, x, y) + classify(model, *batch())

    assert job.train(checkpointed(block, use_reentrant=False), twice).findings == []


class Training:
    def __init__(self, schedule=lambda step: 1 - step / 100):
        self.model = network(middle=nn.Linear(16, 16))
        self.optimizer = adam(self.model)
        self.scheduler = torch.optim.lr_scheduler.LambdaLR(self.optimizer, schedule)
        self.saved = {}

    def go(self, job, first, count, after=lambda model: None):
        for step in job.steps(self.model, self.optimizer, count, first):
            learn(self.optimizer, classify(self.model, *batch()))
            self.scheduler.step()
            after(self.model)
            self.saved[step + 1] = copy.deepcopy({name: part.state_dict() for name, part in self._parts.items()})
        return self

    def load(self, saved, without=()):
        for name, part in self._parts.items():
            if name == "model":
                part.load_state_dict(
                    {key: one for key, one in saved[name].items() if not key.startswith(without)}, strict=False
                )
            elif name not in without:
                part.load_state_dict(saved[name])
        return self

    @property
    def _parts(self):
        return {"model": self.model, "optimizer": self.optimizer, "scheduler": self.scheduler}


@pytest.mark.parametrize(
    ("without", "lost"),
    [
        ((), []),
        (("middle",), ["weights"]),
        (("body", "middle", "head"), ["weights"]),
        (("optimizer",), ["optimizer"]),
        (("scheduler",), ["schedule"]),
        (("optimizer", "scheduler"), ["optimizer", "schedule"]),
    ],
)
def test_what_a_restart_did_not_load_is_one_finding(job, without, lost):
    saved = Training().go(job, 0, 25).saved[21]
    Training().load(saved, without).go(job, 21, 5)
    assert [(one.kind, one.step, one.evidence["lost"]) for one in job.findings] == [("bad_resume", 21, lost)] * bool(
        lost
    )
    assert [one.node for one in job.findings if without == ("middle",)] == ["middle.weight"] * (without == ("middle",))


def test_a_rollback_of_everything_under_later_step_numbers_is_quiet(job):
    Training().load(Training().go(job, 0, 25).saved[2]).go(job, 25, 5)
    assert job.warnings == []


@torch.no_grad()
def prune(model):
    model.middle.weight.mul_(model.middle.weight.abs() > 0.05)


@pytest.mark.parametrize("after", [lambda model: model.middle.weight.data.clamp_(-0.1, 0.1), prune])
def test_a_job_that_clamps_or_prunes_after_each_update_resumes_quietly(job, after):
    Training().load(Training().go(job, 0, 20, after).saved[20]).go(job, 20, 5, after)
    assert job.findings == []


def test_resuming_from_an_average_of_the_weights_is_quiet(job):
    saved = Training().go(job, 0, 25).saved
    saved[25]["model"] = {name: (weight + saved[15]["model"][name]) / 2 for name, weight in saved[25]["model"].items()}
    Training().load(saved[25]).go(job, 25, 5)
    assert job.findings == []


def test_a_warm_restart_that_falls_on_the_resumed_step_is_quiet(job):
    def cosine(step):
        return (1 + math.cos(math.pi * (step % 20) / 20)) / 2

    Training(cosine).load(Training(cosine).go(job, 0, 20).saved[20]).go(job, 20, 5)
    assert job.findings == []


@pytest.mark.parametrize("lr", [1e-2, 1e-3])
def test_an_optimizer_that_is_made_anew_in_mid_run_is_told_unless_it_begins_another_phase(job, lr):
    optimizer = adam(model := network())
    for step in job.steps(model, None, 16):
        optimizer = adam(model, lr) if step == 11 else optimizer
        learn(optimizer, classify(model, *batch()))
    assert [(one.kind, one.step) for one in job.findings] == [("bad_resume", 11)] * (lr == 1e-2)
