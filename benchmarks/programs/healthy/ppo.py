"""PPO with advantage estimation, four epochs of minibatches on each rollout, and a falling learning rate."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Categorical

import dumpline
from benchmarks.programs.launch import assert_learnt, start
from benchmarks.programs.models import mlp
from benchmarks.programs.training import update
from benchmarks.programs.worlds import CartPoles


@torch.no_grad()
def rollout(world, actor, critic):
    rows = []
    for _ in range(64):
        states = world.state
        policy = Categorical(logits=actor(states))
        actions = policy.sample()
        after, fell = world.step(2.0 * actions - 1)
        values = critic(states).squeeze(1)
        surprise = 0.1 + 0.98 * (1 - fell) * critic(after).squeeze(1) - values
        rows.append((states, actions, policy.log_prob(actions), values, surprise, fell))
    states, actions, chances, values, advantages, fell = map(torch.stack, zip(*rows, strict=True))
    for time in reversed(range(63)):
        advantages[time] += 0.98 * 0.95 * (1 - fell[time]) * advantages[time + 1]
    return [each.flatten(0, 1) for each in (states, actions, chances, advantages, advantages + values)]


out, _ = start()
world, actor, critic = CartPoles(8), mlp(4, 32, 32, 2, activation=nn.Tanh), mlp(4, 32, 32, 1, activation=nn.Tanh)
agent = nn.ModuleDict({"actor": actor, "critic": critic})
optimizer = torch.optim.Adam(agent.parameters(), lr=2e-3, eps=1e-5)
with dumpline.Recorder(agent, optimizer, path=out):
    for turn in range(24):
        optimizer.param_groups[0]["lr"] = 2e-3 * (1 - turn / 24)
        columns = rollout(world, actor, critic)
        for chosen in (each for _ in range(4) for each in torch.randperm(512).split(128)):
            states, actions, chances, advantages, returns = (each[chosen] for each in columns)
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
            policy = Categorical(logits=actor(states))
            ratio = (policy.log_prob(actions) - chances).exp()
            gain = torch.min(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages).mean()
            error = F.mse_loss(critic(states).squeeze(1), returns)
            update(optimizer, 0.5 * error - gain - 0.01 * policy.entropy().mean(), clip=0.5)
assert_learnt([1 / life for life in world.lives], 0.6)
