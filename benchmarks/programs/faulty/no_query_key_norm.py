"""At a high learning rate, with no decay and no norm on queries and keys, the attention logits keep growing."""

import copy

import torch
from torch import nn
from torch.optim import lr_scheduler

import dumpline
from benchmarks.programs.data import (
    passages,
)
from benchmarks.programs.launch import show, start
from benchmarks.programs.models import GPT
from benchmarks.programs.training import letter_loss, update


@torch.no_grad()
def largest_logit(letters):
    """Measured on a copy, so that the recorder sees nothing of it."""
    twin, largest = copy.deepcopy(model), []

    def watch(attention, inputs):
        query, key, _ = attention.split(*inputs)
        largest.append((query @ key.mT / query.shape[-1] ** 0.5).tril().max().item())

    for block in twin.blocks:
        block.attention.register_forward_pre_hook(watch)
    twin(letters)
    return round(max(largest))


out, fixed = start()
model = GPT()
for block in model.blocks if fixed else ():  # FAULT
    block.attention.query_norm, block.attention.key_norm = (nn.RMSNorm(16, elementwise_affine=False) for _ in range(2))
optimizer = torch.optim.Adam(model.parameters(), lr=0.05, betas=(0.9, 0.95))
schedule = lr_scheduler.LinearLR(optimizer, 0.02, total_iters=80)
losses, logits = [], []
with dumpline.Recorder(model, optimizer, path=out):
    for step in range(280):
        letters, targets = passages(8)
        losses.append(update(optimizer, letter_loss(model(letters), targets), clip=1.0))
        schedule.step()
        if step % 10 == 0:
            logits.append(largest_logit(letters))
show(losses, every_tenth_step=logits)
