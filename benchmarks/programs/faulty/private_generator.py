"""Noise in a checkpointed block comes from its own generator, which checkpointing does not rewind."""

import copy

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import dumpline
from benchmarks.programs.data import (
    passages,
)
from benchmarks.programs.launch import show, start
from benchmarks.programs.models import GPT
from benchmarks.programs.training import letter_loss, update


class Jitter(nn.Module):
    def __init__(self):
        super().__init__()
        self.generator = None if fixed else torch.Generator().manual_seed(5)  # FAULT

    def forward(self, x):
        return x * (1 + 0.4 * torch.randn(x.shape, generator=self.generator))


def gradient(call):
    twin = copy.deepcopy(model)
    twin.call = call
    torch.manual_seed(0)
    letter_loss(twin(letters), targets).backward()
    return twin.letters.weight.grad


out, fixed = start()
model = GPT(depth=3, call=lambda block, x: checkpoint(block, x, use_reentrant=False))
model.blocks[1].mlp.insert(2, Jitter())
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
losses = []
with dumpline.Recorder(model, optimizer, path=out):
    for _ in range(30):
        letters, targets = passages(8)
        losses.append(update(optimizer, letter_loss(model(letters), targets)))
plain = gradient(lambda block, x: block(x))
show(losses, gradient_error=gradient(model.call).dist(plain) / plain.norm())
