"""A memory-saving Swish has a hand-written backward that misses a term of the product rule."""

import torch
import torch.nn.functional as F
from torch import nn

import dumpline
from benchmarks.programs.data import digits, draw
from benchmarks.programs.launch import show, start
from benchmarks.programs.models import convnet
from benchmarks.programs.training import update


class SwishFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(ctx, gradient):
        (x,) = ctx.saved_tensors
        gate = x.sigmoid()
        return gradient * gate * (1 + x * (1 - gate) if fixed else 1)  # FAULT


class Swish(nn.Module):
    def forward(self, x):
        return SwishFunction.apply(x)


out, fixed = start()
train, _ = digits()
model = convnet()
model[1][2] = Swish()
optimizer = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9)
with dumpline.Recorder(model, optimizer, path=out):
    losses = [update(optimizer, F.cross_entropy(model(x), y)) for x, y in (draw(train, 32) for _ in range(30))]
point = torch.randn(8, dtype=torch.float64, requires_grad=True)
show(losses, gradcheck=torch.autograd.gradcheck(SwishFunction.apply, point, raise_exception=False))
