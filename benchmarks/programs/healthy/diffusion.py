"""A denoising diffusion model with an averaged copy, from which it samples now and then."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

import dumpline
from benchmarks.programs.data import (
    digits,
    draw,
)
from benchmarks.programs.launch import assert_learnt, start
from benchmarks.programs.training import follow, update

TIMES = 50
BETAS = torch.linspace(1e-3, 0.2, TIMES)
KEPT = (1 - BETAS).cumprod(0)


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.time, self.stem = nn.Embedding(TIMES, 16), nn.Conv2d(1, 16, 3, padding=1)
        self.body = nn.Sequential(nn.GroupNorm(4, 16), nn.SiLU(), nn.Dropout(0.1), nn.Conv2d(16, 16, 3, padding=1))
        self.head = nn.Conv2d(16, 1, 3, padding=1)
        nn.init.zeros_(self.head.weight)

    def forward(self, images, times):
        x = self.stem(images)
        return self.head(F.silu(x + self.body(x + self.time(times)[..., None, None])))

    @torch.no_grad()
    def sample(self, count):
        x = torch.randn(count, 1, 8, 8)
        for time in reversed(range(TIMES)):
            noise = self(x, torch.full((count,), time))
            x = (x - BETAS[time] / (1 - KEPT[time]).sqrt() * noise) / (1 - BETAS[time]).sqrt()
            x = x + BETAS[time].sqrt() * torch.randn_like(x) * (time > 0)
        return x


out, _ = start()
train, _ = digits()
model = Denoiser()
average = copy.deepcopy(model).requires_grad_(False).eval()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
losses = []
with dumpline.Recorder(nn.ModuleDict({"model": model, "average": average}), optimizer, path=out):
    for step in range(450):
        images, times = 2 * draw(train, 16)[0] - 1, torch.randint(TIMES, (16,))
        kept, noise = KEPT[times].view(-1, 1, 1, 1), torch.randn_like(images)
        loss = F.mse_loss(model(kept.sqrt() * images + (1 - kept).sqrt() * noise, times), noise)
        losses.append(update(optimizer, loss, clip=1.0))
        follow(average, model, 0.02)
        if step % 150 == 149:
            assert average.sample(4).isfinite().all()
assert_learnt(losses, 0.5)
