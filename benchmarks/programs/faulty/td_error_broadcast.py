"""Q-values of shape [N, 1] less targets of shape [N]: each value is pulled towards every target."""

import copy

import torch

import dumpline
from benchmarks.programs.launch import show, start
from benchmarks.programs.models import mlp
from benchmarks.programs.training import follow, update
from benchmarks.programs.worlds import CartPoles, Replay

out, fixed = start()
replay = Replay(CartPoles(16), lambda count: 2.0 * torch.randint(2, (count,)) - 1)
online = mlp(4, 48, 2)
target = copy.deepcopy(online)
optimizer = torch.optim.Adam(online.parameters(), lr=5e-3)
losses = []
with dumpline.Recorder(online, optimizer, path=out):
    for _ in range(80):
        states, pushes, after, fell = replay.sample(48)
        with torch.no_grad():
            wanted = 1 + 0.95 * (1 - fell) * target(after).amax(1)
        values = online(states).gather(1, (pushes[:, None] > 0).long())
        error = (values.squeeze(1) if fixed else values) - wanted  # FAULT
        losses.append(update(optimizer, error.pow(2).mean()))
        follow(target, online, 0.05)
show(losses, errors=tuple(error.shape))
