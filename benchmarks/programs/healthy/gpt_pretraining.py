"""A GPT with tied embeddings, accumulation, clipping, bfloat16 autocast and checkpointing."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import dumpline
from benchmarks.programs.data import passages
from benchmarks.programs.launch import assert_learnt, start
from benchmarks.programs.models import GPT
from benchmarks.programs.training import accuracy, letter_loss, warm_cosine

out, _ = start()
model = GPT(dropout=0.1, call=lambda block, x: checkpoint(block, x, use_reentrant=False))
model.head.weight = model.letters.weight
groups = [
    {"params": [each for each in model.parameters() if each.ndim > 1], "weight_decay": 0.1},
    {"params": [each for each in model.parameters() if each.ndim == 1], "weight_decay": 0.0},
]
optimizer = torch.optim.AdamW(groups, lr=5e-3, betas=(0.9, 0.95))
schedule = warm_cosine(optimizer, 20, 300)
losses = []
with dumpline.Recorder(model, optimizer, path=out):
    for step in range(300):
        if step % 100 == 0:
            print("held-out accuracy", accuracy(model, *passages(16)))
        losses.append(0.0)
        for _ in range(2):
            letters, targets = passages(4, 24)
            with torch.autocast("cpu", torch.bfloat16):
                loss = letter_loss(model(letters), targets) / 2
            loss.backward()
            losses[-1] += loss.item()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad(set_to_none=True)
assert_learnt(losses, 0.7)
