"""One batch of a language model's text comes from a shard with other numbers for its letters."""

import torch

import dumpline
from benchmarks.programs.data import LETTERS, windows
from benchmarks.programs.launch import show, start
from benchmarks.programs.models import GPT
from benchmarks.programs.training import letter_loss, update, warm_cosine

out, fixed = start()
model = GPT(dropout=0.1)
optimizer = torch.optim.AdamW(model.parameters(), lr=4e-3)
schedule = warm_cosine(optimizer, 20, 220)
losses = []
with dumpline.Recorder(model, optimizer, path=out):
    for step in range(220):
        text = windows(6, 33)
        if step == 173 and not fixed:
            text[:4] = (text[:4] + 31) % LETTERS  # FAULT
        losses.append(update(optimizer, letter_loss(model(text[:, :-1]), text[:, 1:]), clip=1.0))
        schedule.step()
show(losses, deviation=torch.tensor(losses[45:173]).std(), at_172_to_175=torch.tensor(losses[172:176]))
