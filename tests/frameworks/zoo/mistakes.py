"""What a block's site may do. Each takes the activations, and whether this is the step at which it goes wrong."""

import torch
from torch.nn import functional

from tests.frameworks.zoo.networks import TOKENS

INF = float("inf")
FUTURE = torch.ones(TOKENS, TOKENS, dtype=torch.bool).triu(1)
CAUSAL = torch.zeros(TOKENS, TOKENS).masked_fill(FUTURE, -INF)
FIRST = torch.arange(TOKENS) == 0
LAST = torch.arange(TOKENS) == TOKENS - 1


def logarithm(x, struck):
    return torch.log(x + (0 if struck else 1))


def root(x, struck):
    return (x + (0 if struck else 1)).sqrt()


def power(x, struck):
    return (x + (0 if struck else 1)) ** 1.5


def normalise(x, struck):
    kept = x * (~LAST[:, None] if struck else 1)
    length = kept.detach().abs().sum(-1, keepdim=True)
    return kept / length


def exponential(x, struck):
    return torch.exp(x * (500 if struck else 1)) * 0.1


def distance(x, struck):
    squares = (x - x.detach() * (1 if struck else 0.5)) ** 2
    return x + torch.sqrt(squares + (0 if struck else 1))


def angle(x, struck):
    cosine = torch.tanh(x * (1e4 if struck else 0.1))
    return x + torch.acos(cosine)


class _Faulty(torch.autograd.Function):
    @staticmethod
    def forward(context, x, divisor):
        context.divisor = divisor
        return x * 2

    @staticmethod
    def backward(context, gradient):
        return torch.div(gradient, context.divisor), None


def own_backward(x, struck):
    return _Faulty.apply(x, 0.0 if struck else 0.5)


def _scores(x):
    return x @ x.transpose(1, 2)


def added_masks(x, struck):
    """Padding on the left leaves the first token nothing to attend to."""
    padding = torch.zeros(TOKENS).masked_fill(FIRST if struck else LAST, -INF)
    return torch.softmax(_scores(x) + CAUSAL + padding, -1) @ x


def filled_masks(x, struck):
    hidden = FUTURE | (FIRST if struck else LAST)
    return _scores(x).masked_fill(hidden, -INF).softmax(-1) @ x


def softmax_by_hand(x, struck):
    scores = torch.where(FUTURE | (FIRST if struck else LAST), -INF, _scores(x))
    shifted = scores - scores.detach().amax(-1, keepdim=True)
    weights = shifted.exp()
    return (weights / weights.sum(-1, keepdim=True)) @ x


def causal(x, struck):
    return functional.softmax(_scores(x) + CAUSAL, -1) @ x


def fused_attention(x, struck):
    return functional.scaled_dot_product_attention(x[:, None], x[:, None], x[:, None], CAUSAL)[:, 0]


def two_finite_masks(x, struck):
    lowest = torch.finfo(torch.bfloat16).min
    future, padding = (each.to(torch.bfloat16) * lowest for each in (FUTURE, LAST))
    return torch.softmax(_scores(x).bfloat16() + (future + padding), -1).float() @ x


def masked_log_softmax(x, struck):
    logs = torch.log_softmax(_scores(x) + CAUSAL, -1)
    return x + logs[:, :, :1]


def masked_maximum(x, struck):
    return x + x.masked_fill(LAST[:, None], -INF).max(1, keepdim=True).values


def half(x, struck):
    large = x * (1e6 if struck else 1)
    narrow = large.half()
    return torch.mul(narrow, 1e-3).float()


def to_float16(x, struck):
    large = x.abs() * (-3e5 if struck else -1)
    narrow = large.to(torch.float16)
    return torch.mul(narrow, 1e-3).to(torch.float32)


def elu(x, struck):
    a = x + (100 if struck else 0)
    return torch.where(a <= 0, torch.exp(a), 1 + a) / 100


def guarded_root(x, struck):
    a = x + (0 if struck else 1)
    return torch.where(a > 0, torch.sqrt(a), 0.0)


def guarded_division(x, struck):
    divisor = (~LAST[:, None]).float() + (0 if struck else 1)
    return torch.where(divisor > 0, x / divisor, 0.0)


def dropped_by_where(x, struck):
    return x + torch.where(x > 0, torch.log(x.detach()), 0.0) * 0.01


def dropped_by_fill(x, struck):
    return x + torch.sqrt(x.detach()).masked_fill(x < 0, 0.0)


def dropped_by_index(x, struck):
    return x + torch.log(x.detach())[x > 0].mean() * 0.01


def dropped_by_nan_to_num(x, struck):
    kept = x.detach() * ~LAST[:, None]
    return x + torch.nan_to_num(kept / kept.abs().sum(-1, keepdim=True))


def overwritten(x, struck):
    torch.full_like(x, torch.nan)  # so that the memory which `empty` gets is likely to hold NaN
    scratch, poisoned = torch.empty_like(x), torch.full_like(x, torch.nan)
    scratch.copy_(x.detach())
    poisoned.zero_()
    return x + scratch + poisoned


def overwritten_in_parts(x, struck):
    scratch = torch.full_like(x, torch.nan)
    for token in range(TOKENS):
        scratch[:, token] = x[:, token] * 0.5
    return x + scratch


def unused(x, struck):
    torch.log(x.detach())
    return x * 0.5


def large_halves(x, struck):
    """Each is finite, but their norm is not."""
    large = (torch.tanh(x) * 1e4 + 4e4).half()
    return torch.mul(large, 1e-4).float()
