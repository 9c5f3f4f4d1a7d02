"""Programs whose training goes wrong with finite values, and healthy ones that look like them."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import torch
from torch import nn

from tests.frameworks.zoo.cases import RECORDED, Answer, Case

HEALTHY = Answer("healthy")
SGD = partial(torch.optim.SGD, lr=0.05)
MOMENTUM = partial(torch.optim.SGD, lr=0.02, momentum=0.9)
ADAMW = partial(torch.optim.AdamW, lr=0.003)
WITH_WEIGHTS = (*RECORDED, "L0", "mix")
"""At L1, msprobe doesn't say which tensors are weights."""


@dataclass(frozen=True)
class Fitting:
    """A program that fits a linear map. `before(step, model, optimizer)` runs ahead of each step."""

    model: object
    optimizer: object = SGD
    steps: int = 7
    before: object = None
    dtype: torch.dtype = torch.float32
    weight: float = 1.0
    """Of the loss."""
    notes_overflow: bool = False

    def __call__(self, job):
        model = self.model().to(self.dtype)
        optimizer = self.optimizer(model.parameters())
        features = torch.randn(self.steps, 16, 6)
        batches = list(zip(features.to(self.dtype), features @ torch.randn(6, 2), strict=True))
        seen = []
        for step in job.steps(model, optimizer, self.steps):
            if self.before:
                self.before(step, model, optimizer)
            optimizer.zero_grad()
            loss = nn.functional.mse_loss(model(batches[step][0]).float(), batches[step][1])
            (loss * self.weight).backward()
            optimizer.step()
            seen.append(loss.item())
        if self.notes_overflow:
            assert seen[-1] != seen[-1], f"it never overflowed: {seen}"


def layers(*widths, between=nn.ReLU, bias=True, gain=1.0):
    pieces = [each for pair in pairwise((6, *widths, 2)) for each in (nn.Linear(*pair, bias=bias), between())][:-1]
    for linear in pieces[::2]:
        linear.weight.data *= gain
    return nn.Sequential(*pieces)


class Branch(nn.Module):
    def __init__(self, functional):
        super().__init__()
        self.up, self.down = nn.Linear(8, 12), nn.Linear(12, 8)
        self.act = None if functional else nn.ReLU(inplace=True)

    def forward(self, x):
        hidden = self.up(x)
        return x + self.down(self.act(hidden) if self.act else torch.relu(hidden))


def residual(functional=False):
    return nn.Sequential(nn.Linear(6, 8), Branch(functional), Branch(functional), nn.Linear(8, 2))


class Penalised(nn.Module):
    """Its ReLU is a limit that the outputs never reach."""

    def __init__(self):
        super().__init__()
        self.body, self.excess = layers(8), nn.ReLU()

    def forward(self, x):
        y = self.body(x)
        return y - self.excess(y - 50)


class Adapted(nn.Module):
    """A frozen layer with a low-rank update that begins at zero."""

    def __init__(self):
        super().__init__()
        self.base, self.down, self.up = nn.Linear(6, 2).requires_grad_(False), nn.Linear(6, 3), nn.Linear(3, 2)
        self.unused = nn.Linear(2, 2)
        nn.init.zeros_(self.up.weight)
        nn.init.zeros_(self.up.bias)

    def forward(self, x):
        return self.base(x) + self.up(self.down(x))


class Shifted(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.shift = layers(8, bias=False), 0.0
        self.gate, self.rest = nn.ReLU(), nn.Sequential(nn.Linear(2, 8, bias=False), nn.ReLU(), nn.Linear(8, 2))

    def forward(self, x):
        return self.rest(self.gate(self.body(x) + self.shift))


def normalised():
    """A bias before a batch norm has no gradient but rounding errors."""
    return nn.Sequential(
        nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 2)
    )


def at(when, change):
    return lambda step, model, optimizer: step == when and change(model, optimizer)


def sink(name):
    return lambda model, _: model.get_parameter(name).data.fill_(-40)


def rate(value, group=0):
    return lambda _, optimizer: optimizer.param_groups[group].update(lr=value)


def schedule(*rates):
    return lambda step, model, optimizer: rate(rates[step])(model, optimizer)


def silence(name):
    return lambda model, _: model.get_parameter(name).register_hook(torch.zeros_like)


def first_apart(parameters):
    parameters = list(parameters)
    return SGD([{"params": parameters[2:]}, {"params": parameters[:2]}])


def warning(kind, step, node, module="", code="", words=""):
    return Answer("healthy", kind, 0, step, node, module, code, words)


def overflow(began, layer):
    return Answer("fault", "non_finite", 0, words=rf"{layer}\S* began to grow at step {began}:")


LINEAR = partial(layers, between=nn.Identity)
CASES = [
    Case(
        "F10",
        "raised-rate",
        Fitting(partial(layers, 8, 8, between=nn.LeakyReLU), steps=11, before=at(5, rate(2.0)), notes_overflow=True),
        overflow("[56]", r"\d\."),
        ways=WITH_WEIGHTS,
    ),
    Case(
        "F10",
        "float16",
        Fitting(LINEAR, partial(SGD, lr=2.3), 16, dtype=torch.float16, notes_overflow=True),
        overflow("[012]", r"0\."),
        ways=WITH_WEIGHTS,
    ),
    Case(
        "F10",
        "one-layer",
        Fitting(partial(LINEAR, 8, 8), first_apart, 12, at(6, rate(12.0, 1)), notes_overflow=True),
        overflow("[678]", r"\b0\."),
        ways=WITH_WEIGHTS,
    ),
    Case(
        "F10",
        "stopped-in-time",
        Fitting(LINEAR, steps=14, before=at(4, rate(4.0))),
        Answer("healthy", "exploding", 0, node=r"0\.(weight|bias)", words="began to grow at step [45]:"),
        ways=WITH_WEIGHTS,
    ),
    Case(
        "F11",
        "plain",
        Fitting(partial(layers, 8, 8), before=at(2, sink("2.bias"))),
        warning("dead", 2, "relu", r"\b3[/.]relu", words="zeros"),
    ),
    Case(
        "F11",
        "residual-adamw",
        Fitting(residual, ADAMW, before=at(3, sink("2.up.bias"))),
        warning("dead", 3, "relu", r"2\.act", "self.act"),
    ),
    Case(
        "F11",
        "functional",
        Fitting(partial(residual, True), before=at(1, sink("1.up.bias"))),
        warning("dead", 1, "relu", r"\b1[/.](functional|down)", "torch.relu"),
    ),
    Case(
        "F11",
        "two-in-a-row",
        Fitting(Shifted, MOMENTUM, before=at(2, lambda model, _: setattr(model, "shift", -30.0))),
        warning("dead", 2, "relu", "gate", "self.gate"),
    ),
    Case(
        "F11",
        "lost-gradient",
        Fitting(partial(layers, 8), steps=8, before=at(3, silence("0.weight"))),
        warning("frozen", 3, r"0\.weight", words="gradient is all zero"),
        ways=RECORDED,
    ),
    Case(
        "F12",
        "sigmoids",
        Fitting(partial(layers, *[8] * 11, between=nn.Sigmoid), steps=5),
        warning("vanishing", 0, "", words="would round to zero in float16"),
    ),
    Case(
        "F12",
        "small-weights",
        Fitting(partial(layers, *[16] * 7, between=nn.Tanh, bias=False, gain=0.1), ADAMW, 2),
        warning("vanishing", 0, "", words="shrink layer by layer"),
    ),
    Case(
        "F12",
        "float16",
        Fitting(partial(layers, *[8] * 11, between=nn.Sigmoid), steps=5, dtype=torch.float16),
        warning("vanishing", 0, ""),
    ),
    Case(
        "F12",
        "unscaled-loss",
        Fitting(partial(layers, 8, 8), steps=4, dtype=torch.float16, weight=3e-6),
        warning("precision", 0, "", words="float16 gradients"),
    ),
    Case(
        "F12",
        "bfloat16-weights",
        Fitting(normalised, partial(ADAMW, lr=1e-3), 12, dtype=torch.bfloat16),
        Answer("healthy", "precision", 0, node=r"\d\.weight", words="too small for bfloat16"),
        ways=WITH_WEIGHTS,
    ),
    Case("Q7", "adapter", Fitting(Adapted, ADAMW, 12, schedule(*(0.001 * each for each in range(12)))), HEALTHY),
    Case("Q7", "frozen-later", Fitting(residual, before=at(2, lambda net, _: net[1].requires_grad_(False))), HEALTHY),
    Case("Q7", "head-only", Fitting(residual, lambda parameters: ADAMW(list(parameters)[-2:])), HEALTHY),
    Case("Q7", "rate-of-zero", Fitting(residual, first_apart, before=at(2, rate(0.0, 1))), HEALTHY, ways=RECORDED),
    Case("Q7", "decay", Fitting(normalised, SGD, 16, schedule(*(0.05 * 0.3**each for each in range(16)))), HEALTHY),
    Case("Q7", "satisfied-limit", Fitting(Penalised), HEALTHY, ways=WITH_WEIGHTS),
]
