"""A DCGAN, whose discriminator takes the real and the fake batch in two backward passes."""

import torch
from torch import nn

import dumpline
from benchmarks.programs.data import digits, draw
from benchmarks.programs.launch import assert_learnt, start

out, _ = start()
train, _ = digits()
generator = nn.Sequential(
    nn.ConvTranspose2d(16, 24, 4, bias=False),
    nn.BatchNorm2d(24),
    nn.ReLU(True),
    nn.ConvTranspose2d(24, 1, 4, 2, 1),
    nn.Tanh(),
)
discriminator = nn.Sequential(
    nn.Conv2d(1, 12, 4, 2, 1),
    nn.LeakyReLU(0.2, True),
    nn.Conv2d(12, 24, 4, 2, 1, bias=False),
    nn.BatchNorm2d(24),
    nn.LeakyReLU(0.2, True),
    nn.Conv2d(24, 1, 2),
    nn.Sigmoid(),
    nn.Flatten(0),
)
judging, making = (torch.optim.Adam(each.parameters(), 1e-3, (0.5, 0.999)) for each in (discriminator, generator))
model = nn.ModuleDict({"generator": generator, "discriminator": discriminator})
criterion, real, fake, gaps = nn.BCELoss(), torch.ones(32), torch.zeros(32), []
with dumpline.Recorder(model, [judging, making], path=out):
    for _ in range(400):
        images = 2 * draw(train, 32)[0] - 1
        discriminator.zero_grad()
        criterion(discriminator(images), real).backward()
        made = generator(torch.randn(32, 16, 1, 1))
        criterion(discriminator(made.detach()), fake).backward()
        judging.step()
        generator.zero_grad()
        criterion(discriminator(made), real).backward()
        making.step()
        gaps.append((made.detach().mean(0) - images.mean(0)).abs().mean().item())
assert_learnt(gaps, 0.6)
