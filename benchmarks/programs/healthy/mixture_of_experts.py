"""A language model whose blocks route each token to two of six experts, with a balancing loss."""

import torch

import dumpline
from benchmarks.programs.data import passages
from benchmarks.programs.launch import assert_learnt, start
from benchmarks.programs.models import GPT, Experts
from benchmarks.programs.training import letter_loss, update, warm_cosine

out, _ = start()
model = GPT()
for block in model.blocks:
    block.mlp = Experts(32, 6)
optimizer = torch.optim.AdamW(model.parameters(), lr=4e-3)
schedule = warm_cosine(optimizer, 20, 320)
losses = []
with dumpline.Recorder(model, optimizer, path=out):
    for _ in range(320):
        letters, targets = passages(8)
        loss = letter_loss(model(letters), targets) + 0.02 * sum(block.mlp.imbalance for block in model.blocks)
        losses.append(update(optimizer, loss, clip=1.0))
        schedule.step()
assert_learnt(losses, 0.7)
assert all(block.mlp.load.max() < 0.35 for block in model.blocks)
