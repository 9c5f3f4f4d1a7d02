"""In a run with clipping, one block's matrix is multiplied before each of three steps."""

import torch

import dumpline
from benchmarks.programs.data import passages
from benchmarks.programs.launch import show, start
from benchmarks.programs.models import GPT
from benchmarks.programs.training import letter_loss, update, warm_cosine

out, fixed = start()
model = GPT(depth=3)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
schedule = warm_cosine(optimizer, 20, 300)
weight, losses = model.blocks[1].attention.qkv.weight, []
with dumpline.Recorder(model, optimizer, path=out):
    for step in range(300):
        if 210 <= step < 213 and not fixed:
            weight.data.mul_(5.0)  # FAULT
        letters, targets = passages(16)
        losses.append(update(optimizer, letter_loss(model(letters), targets), clip=1.0))
        schedule.step()
show(losses, deviation=torch.tensor(losses[82:210]).std(), at_209_to_216=torch.tensor(losses[209:217]))
