"""When accumulation was added, `zero_grad` moved to the top of the epoch. Clipping hides the growth."""

import torch
from torch import nn

import dumpline
from benchmarks.programs.data import passages
from benchmarks.programs.launch import show, start
from benchmarks.programs.models import GPT
from benchmarks.programs.training import letter_loss

out, fixed = start()
model = GPT()
optimizer = torch.optim.AdamW(model.parameters(), lr=4e-3)
losses, norms = [], []
with dumpline.Recorder(model, optimizer, path=out):
    for _ in range(2):
        optimizer.zero_grad()
        for number in range(1, 61):
            letters, targets = passages(4)
            loss = letter_loss(model(letters), targets)
            (loss / 3).backward()
            losses.append(loss.item())
            if number % 3 == 0:
                norms.append(nn.utils.clip_grad_norm_(model.parameters(), 1.0).item())
                optimizer.step()  # FAULT: nothing clears the gradients after it
                if fixed:
                    optimizer.zero_grad()
show(losses)
show(norms)
