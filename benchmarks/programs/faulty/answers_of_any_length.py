"""In instruction tuning only answers have labels. Each micro-batch is averaged alone, so short answers weigh more."""

import random

import torch

import dumpline
from benchmarks.programs.data import passages
from benchmarks.programs.launch import show, start
from benchmarks.programs.models import GPT
from benchmarks.programs.training import letter_loss


def example():
    letters, targets = passages(1, 60)
    targets = targets.clone()
    targets[:, : -random.choice([2, 3, 6, 25, 40, 52])] = -100
    return letters, targets, int((targets >= 0).sum())


out, fixed = start()
model = GPT()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
losses = []
with dumpline.Recorder(model, optimizer, path=out):
    for step in range(30):
        examples = [example() for _ in range(4)]
        counts = [count for *_, count in examples]
        if step < 2:
            print("labels", counts)
        for letters, targets, count in examples:
            loss = letter_loss(model(letters), targets)
            (loss * (count / sum(counts) if fixed else 1 / len(examples))).backward()  # FAULT
            losses.append(loss.item())
        optimizer.step()
        optimizer.zero_grad()
show(losses)
