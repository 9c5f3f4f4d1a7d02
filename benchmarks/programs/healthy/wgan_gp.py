"""A Wasserstein GAN with a gradient penalty, and five updates of the critic for each of the generator."""

import torch
from torch import nn

import dumpline
from benchmarks.programs.data import digits, draw
from benchmarks.programs.launch import assert_learnt, start
from benchmarks.programs.models import mlp
from benchmarks.programs.training import update

out, _ = start()
train, _ = digits(flat=True)
generator, critic = mlp(12, 64, 64).append(nn.Sigmoid()), mlp(64, 64, 32, 1, activation=lambda: nn.LeakyReLU(0.2))
judging, making = (torch.optim.Adam(each.parameters(), 1e-3, (0.0, 0.9)) for each in (critic, generator))
gaps = []
with dumpline.Recorder(nn.ModuleDict({"generator": generator, "critic": critic}), [judging, making], path=out):
    for _ in range(300):
        critic.requires_grad_(True)
        for _ in range(5):
            images, _ = draw(train, 32)
            with torch.no_grad():
                made = generator(torch.randn(32, 12))
            between = images.lerp(made, torch.rand(32, 1)).requires_grad_()
            (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
            penalty = (slope.norm(dim=1) - 1).square().mean()
            update(judging, critic(made).mean() - critic(images).mean() + 10 * penalty)
        critic.requires_grad_(False)
        update(making, -critic(generator(torch.randn(32, 12))).mean())
        gaps.append((made.mean(0) - images.mean(0)).abs().mean().item())
assert_learnt(gaps, 0.6)
