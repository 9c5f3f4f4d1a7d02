"""Losses that are given the wrong thing, or weigh labels unevenly, and those that only look so."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.frameworks.silent.jobs import adam, batch, code_of, network


def targets(labels):
    return functional.one_hot(labels, 4).float()


WRONG = {
    "softmax into cross_entropy": ("probabilities", lambda out, y: functional.cross_entropy(out.softmax(1), y)),
    "a mean of softmaxes": (
        "probabilities",
        lambda out, y: nn.CrossEntropyLoss()((out.softmax(1) + (2 * out).softmax(1)) / 2, y),
    ),
    "sigmoid into logits": (
        "probabilities",
        lambda out, y: nn.BCEWithLogitsLoss()(out.sigmoid().view(-1), targets(y).view(-1)),
    ),
    "softmax into log_softmax": ("probabilities", lambda out, y: -(out.softmax(1).log_softmax(1) * targets(y)).mean()),
    "softmax into nll_loss": ("probabilities", lambda out, y: functional.nll_loss(out.softmax(1), y)),
    "softmax into kl_div": (
        "probabilities",
        lambda out, y: functional.kl_div(out.softmax(1), targets(y), reduction="sum"),
    ),
    "logits into nll_loss": ("logits", lambda out, y: functional.nll_loss(out, y)),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_loss_that_is_given_the_wrong_kind_of_value_is_named_at_its_line(job, name):
    given, loss = WRONG[name]
    found = job.train(network(), lambda model, x, y: loss(model(x), y)).only("loss_mismatch")
    assert (found.step, found.evidence["given"], "lambda out, y" in code_of(found)) == (0, given, True)


BROADCASTS = {
    "by hand": lambda out, y: (out[:, :1] - y).square().mean(),
    "in a loss function": lambda out, y: functional.smooth_l1_loss(out[:, 0], y[:, None]),
    "in a policy gradient": lambda out, y: -(out.log_softmax(1)[:, 0] * y.view(-1, 1).clone()).mean(),
    "in the target": lambda out, y: functional.mse_loss(out[:, :1], y + 0.9 * out[:, 1:2].detach()),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", BROADCASTS)
def test_a_column_against_a_vector_is_named_with_its_shapes(job, name):
    found = job.train(network(), lambda model, x, y: BROADCASTS[name](model(x), y.float())).only("loss_mismatch")
    assert (found.step, found.evidence["result"], name in code_of(found)) == (0, [32, 32], True)


RIGHT = {
    "log_softmax twice": lambda out, y: functional.cross_entropy(out.log_softmax(1), y),
    "the log of a softmax": lambda out, y: functional.nll_loss((out.softmax(1) + 1e-3).log(), y),
    "a metric": lambda out, y: (functional.cross_entropy(out.softmax(1), y), functional.cross_entropy(out, y))[1],
    "a focal loss": lambda out, y: functional.nll_loss((1 - out.softmax(1)) ** 2 * out.log_softmax(1), y),
    "a gather": lambda out, y: (functional.nll_loss(out, y, reduction="none") + out.logsumexp(1)).mean(),
    "a ranking": lambda out, y: (functional.softplus(out[:, :1] - out[:, 0]) * (y[:, None] < y)).mean(),
    "a hinge on targets": lambda out, y: (out[:, :1] - y.float()).relu().mean(),
    "an energy distance": lambda out, y: (out[:, 0].unsqueeze(1) - y).abs().mean(),
    "pairwise distances": lambda out, y: (out[:, None] - targets(y)).square().mean(),
    "a contrast": lambda out, y: functional.cross_entropy(
        out @ out.T - out.square().sum(1, keepdim=True), torch.arange(32)
    ),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_loss_that_only_looks_wrong_is_quiet(job, name):
    assert job.train(network(), lambda model, x, y: RIGHT[name](model(x), y)).findings == []


def accumulate(job, counts, loss_of):
    model = network()
    for _ in job.steps(model, optimizer := adam(model)):
        optimizer.zero_grad()
        for count in counts:
            features, labels = batch()
            labels[count:] = -100
            loss_of(model(features), labels).backward()
        optimizer.step()
    return job


MEANS = {
    "mean": lambda out, y: functional.cross_entropy(out, y) / 3,
    "sum": lambda out, y: functional.cross_entropy(out, y, reduction="sum") / (y >= 0).sum(),
    "mask": lambda out, y: (
        (functional.cross_entropy(out, y.clamp(0), reduction="none") * (y >= 0)).sum() / (y >= 0).sum()
    ),
}


@pytest.mark.parametrize("name", MEANS)
def test_a_mean_of_means_over_very_different_counts_is_told_with_them(job, name):
    found = accumulate(job, (2, 10, 30), MEANS[name]).only("uneven_weighting")
    assert (found.step, found.evidence["labels"], found.evidence["shares"]) == (0, [2, 10, 30], [0.3333] * 3)


def test_weighting_by_labels_is_quiet(job):
    assert (
        accumulate(job, (2, 10, 30), lambda out, y: functional.cross_entropy(out, y) * (y >= 0).sum() / 42).findings
        == []
    )


def test_nearly_equal_counts_are_quiet(job):
    assert accumulate(job, (20, 26, 32), MEANS["mean"]).findings == []
