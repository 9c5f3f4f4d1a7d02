"""Trains a classifier on three noisy spirals. It has one bug on purpose, which docs/tutorial.md finds."""

import math

import torch
from torch import nn

STEPS, MICRO_BATCHES = 200, 2


def spirals(count):
    labels = torch.randint(3, (count,))
    radius = 0.2 + 2 * torch.rand(count)
    angle = 2 * radius + labels * 2 * math.pi / 3 + 0.3 * torch.randn(count)
    return torch.stack([radius * angle.cos(), radius * angle.sin()], dim=1), labels


torch.manual_seed(0)
torch.set_num_threads(1)  # the model is too small to gain from more
test_points, test_labels = spirals(2000)
model = nn.Sequential(nn.Linear(2, 64), nn.GELU(), nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 3))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)

for step in range(STEPS):
    for _ in range(MICRO_BATCHES):
        points, labels = spirals(64)
        loss = nn.functional.cross_entropy(model(points), labels) / MICRO_BATCHES
        loss.backward()
    optimizer.step()
    schedule.step()

    if step % 50 == 49:
        with torch.no_grad():
            accuracy = (model(test_points).argmax(dim=1) == test_labels).float().mean()
        print(f"step {step}: accuracy {accuracy:.0%}")
