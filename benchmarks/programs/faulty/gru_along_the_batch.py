"""A GRU is given the batch first, and not told so. It runs from sample to sample."""

import torch
import torch.nn.functional as F
from torch import nn

import dumpline
from benchmarks.programs.data import digits, draw
from benchmarks.programs.launch import show, start
from benchmarks.programs.training import update


class RowReader(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Linear(8, 16), nn.Linear(8 * 16, 10)
        self.recurrent = nn.GRU(16, 16, batch_first=fixed)  # FAULT

    def forward(self, images):
        return self.head(self.recurrent(self.embed(images.squeeze(1)))[0].flatten(1))


out, fixed = start()
train, (held_out, _) = digits()
model = RowReader()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
with dumpline.Recorder(model, optimizer, path=out):
    losses = [update(optimizer, F.cross_entropy(model(x), y)) for x, y in (draw(train, 24) for _ in range(40))]
show(losses, leak=model(held_out[[0, 2]])[1].dist(model(held_out[[1, 2]])[1]).item())
