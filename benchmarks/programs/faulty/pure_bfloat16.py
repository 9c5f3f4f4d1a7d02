"""A model is tuned with bfloat16 weights at a small learning rate, so most updates are rounded away."""

import copy

import torch

import dumpline
from benchmarks.programs.data import (
    passages,
)
from benchmarks.programs.launch import show, start
from benchmarks.programs.models import GPT
from benchmarks.programs.training import letter_loss, update

out, fixed = start()
model = GPT().to(torch.float32 if fixed else torch.bfloat16)  # FAULT
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5)
before, losses = copy.deepcopy(model.state_dict()), []
with dumpline.Recorder(model, optimizer, path=out):
    for letters, targets in (passages(4) for _ in range(70)):
        with torch.autocast("cpu", torch.bfloat16):
            loss = letter_loss(model(letters), targets)
        losses.append(update(optimizer, loss))
unchanged = torch.cat([(each == before[name]).flatten() for name, each in model.named_parameters()])
show(losses, unchanged=unchanged.float().mean())
