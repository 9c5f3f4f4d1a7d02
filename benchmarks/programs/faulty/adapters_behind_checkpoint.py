"""Adapters sit in reentrant checkpoints whose input comes from frozen embeddings, so only the head learns."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import dumpline
from benchmarks.programs.data import passages
from benchmarks.programs.launch import show, start
from benchmarks.programs.models import GPT, mlp
from benchmarks.programs.training import letter_loss, update


class Adapted(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base, self.adapter = base, mlp(base.in_features, 4, base.out_features, activation=nn.Identity)

    def forward(self, x):
        return self.base(x) + 0.5 * self.adapter(x)


out, fixed = start()
model = GPT(call=lambda block, x: checkpoint(block, x, use_reentrant=not fixed))  # FAULT
model.requires_grad_(False).head.requires_grad_(True)
for block in model.blocks:
    block.attention.qkv = Adapted(block.attention.qkv)
trained = [each for each in model.parameters() if each.requires_grad]
optimizer = torch.optim.AdamW(trained, lr=5e-3)
with dumpline.Recorder(model, optimizer, path=out):
    losses = [update(optimizer, letter_loss(model(x), y), clip=1.0) for x, y in (passages(8) for _ in range(40))]
show(losses, without_gradient=sum(each.grad is None for each in trained))
