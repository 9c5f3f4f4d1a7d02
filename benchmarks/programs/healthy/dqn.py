"""Double DQN with a replay buffer, and a target network that is copied every 50 steps."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

import dumpline
from benchmarks.programs.launch import assert_learnt, start
from benchmarks.programs.models import mlp
from benchmarks.programs.training import update
from benchmarks.programs.worlds import CartPoles, Replay

out, _ = start()
world = CartPoles(8)
replay = Replay(world, lambda count: 2.0 * torch.randint(2, (count,)) - 1)
online = mlp(4, 64, 64, 2)
target = copy.deepcopy(online).eval()
optimizer = torch.optim.Adam(online.parameters(), lr=2e-3)
with dumpline.Recorder(nn.ModuleDict({"online": online, "target": target}), optimizer, path=out):
    for step in range(700):
        with torch.no_grad():
            explore = torch.rand(8) < max(0.05, 1 - step / 400)
            replay.act(2.0 * torch.where(explore, torch.randint(2, (8,)), online(world.state).argmax(1)) - 1)
            states, pushes, after, fell = replay.sample(64)
            wanted = 1 + 0.97 * (1 - fell[:, None]) * target(after).gather(1, online(after).argmax(1, keepdim=True))
        update(optimizer, F.smooth_l1_loss(online(states).gather(1, (pushes[:, None] > 0).long()), wanted), clip=10.0)
        if step % 50 == 49:
            target.load_state_dict(online.state_dict())
assert_learnt([1 / life for life in world.lives], 0.7)
