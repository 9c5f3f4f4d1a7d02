"""Autocast decorates the whole epoch, so its cached casts of the weights outlive each update."""

import torch
import torch.nn.functional as F

import dumpline
from benchmarks.programs.data import digits, draw
from benchmarks.programs.launch import show, start
from benchmarks.programs.models import convnet
from benchmarks.programs.training import update

out, fixed = start()
train, _ = digits()
model = convnet(width=8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9)


@torch.autocast("cpu", torch.bfloat16, cache_enabled=not fixed)  # FAULT
def epoch():
    return [update(optimizer, F.cross_entropy(model(x), y)) for x, y in (draw(train, 32) for _ in range(20))]


with dumpline.Recorder(model, optimizer, path=out):
    show(epoch() + epoch())
