"""Soft actor-critic with twin critics, averaged targets and a learnt temperature: three optimizers."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

import dumpline
from benchmarks.programs.launch import assert_learnt, start
from benchmarks.programs.models import mlp
from benchmarks.programs.training import follow, update
from benchmarks.programs.worlds import CartPoles, Replay


class Actor(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = mlp(4, 48, 2)

    def forward(self, states):
        mean, log_spread = self.body(states).unbind(1)
        normal = torch.distributions.Normal(mean, log_spread.clamp(-5, 2).exp())
        raw = normal.rsample()
        return raw.tanh(), normal.log_prob(raw) - (1 - raw.tanh() ** 2 + 1e-6).log()


class Critics(nn.Module):
    def __init__(self):
        super().__init__()
        self.twins = nn.ModuleList(mlp(5, 48, 48, 1) for _ in range(2))

    def forward(self, states, pushes):
        return torch.cat([twin(torch.column_stack([states, pushes])) for twin in self.twins], 1)


out, _ = start()
world = CartPoles(8)
replay = Replay(world, lambda count: 2 * torch.rand(count) - 1)
actor, critics, log_heat = Actor(), Critics(), nn.Parameter(torch.tensor(-1.5))
targets = copy.deepcopy(critics).requires_grad_(False)
judging, acting, cooling = (
    torch.optim.Adam(each, 3e-3) for each in (critics.parameters(), actor.parameters(), [log_heat])
)
agent = nn.ModuleDict({"actor": actor, "critics": critics, "targets": targets})
with dumpline.Recorder(agent, [judging, acting, cooling], path=out):
    for _ in range(500):
        with torch.no_grad():
            replay.act(actor(world.state)[0])
            states, pushes, after, fell = replay.sample(64)
            heat, (next_pushes, chances) = log_heat.exp(), actor(after)
            wanted = 1 + 0.97 * (1 - fell) * (targets(after, next_pushes).amin(1) - heat * chances)
        update(judging, sum(F.mse_loss(each, wanted) for each in critics(states, pushes).unbind(1)))
        pushes, chances = actor(states)
        update(acting, (heat * chances - critics(states, pushes).amin(1)).mean())
        update(cooling, -(log_heat * (chances.detach() - 1)).mean())
        follow(targets, critics, 0.03)
assert_learnt([1 / life for life in world.lives], 0.8)
