"""Custom autograd functions, with gradients that are right, wrong, or made up on purpose."""

from typing import ClassVar

import torch
from torch import distributed
from torch.autograd import Function


def elementwise(value, gradient):
    """`gradient` is given the input and the output's gradient."""

    class Custom(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return value(x)

        @staticmethod
        def backward(ctx, seed):
            return gradient(*ctx.saved_tensors, seed)

    return Custom.apply


class Swish(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(ctx, seed):
        return seed * ctx.saved_tensors[0].sigmoid()


swish = Swish.apply


class Scale(Function):
    """Its second gradient is twice what it should be."""

    @staticmethod
    def forward(x, power, gain):
        return x**power * gain

    @staticmethod
    def setup_context(ctx, inputs, output):
        x, ctx.power, gain = inputs
        ctx.save_for_backward(x, gain)

    @staticmethod
    def backward(ctx, seed):
        x, gain = ctx.saved_tensors
        return seed * gain * ctx.power * x ** (ctx.power - 1), None, 2 * (seed * x**ctx.power).sum(0)


class WithStatistic(Function):
    """It ignores the gradient of its second output, which nobody trains on."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(result := x.softmax(-1))
        return result, x.logsumexp(-1)

    @staticmethod
    def backward(ctx, seed, _):
        [result] = ctx.saved_tensors
        return result * (seed - (seed * result).sum(-1, keepdim=True))


class InPlace(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        ctx.save_for_backward(x.tanh_())
        return x

    @staticmethod
    def backward(ctx, seed):
        return seed * (1 - ctx.saved_tensors[0] ** 2)


CALLS = 0


class Stateful(Function):
    sizes: ClassVar[list[float]] = []
    gain = 1.0

    @staticmethod
    def forward(ctx, x):
        global CALLS
        CALLS += 1
        Stateful.sizes.append(float(x.abs().mean()))
        Stateful.gain = 0.9 * Stateful.gain + 0.1 * Stateful.sizes[-1]
        return x / Stateful.gain

    @staticmethod
    def backward(ctx, seed):
        return seed / Stateful.gain


class Summed(Function):
    @staticmethod
    def forward(ctx, x):
        distributed.all_reduce(total := x.clone())
        return total

    @staticmethod
    def backward(ctx, seed):
        return seed * 0.5


def only_float32(x):
    if x.dtype is not torch.float32:
        raise TypeError("float32 only")
    return x.sin()
