"""Experts are balanced by a bias and no loss, and the bias moves the wrong way: the busy get busier."""

import torch

import dumpline
from benchmarks.programs.data import passages
from benchmarks.programs.launch import show, start
from benchmarks.programs.models import GPT, Experts
from benchmarks.programs.training import letter_loss, update

out, fixed = start()
model = GPT()
torch.nn.init.normal_(model.letters.weight)
experts = model.blocks[1].mlp = Experts(32, 12)
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
losses, shares = [], []
with dumpline.Recorder(model, optimizer, path=out):
    for letters, targets in (passages(8) for _ in range(140)):
        losses.append(update(optimizer, letter_loss(model(letters), targets)))
        excess = experts.load - experts.load.mean()
        experts.preference += 0.04 * (-excess if fixed else excess)  # FAULT
        shares.append(experts.load.topk(2).values.sum().item())
show(losses, share_of_busiest_two=[round(each, 2) for each in shares[::10]])
