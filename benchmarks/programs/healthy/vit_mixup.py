"""A vision transformer with mixup, warm-up, stochastic depth, and an averaged copy that is evaluated."""

import random

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import dumpline
from benchmarks.programs.data import digits, draw
from benchmarks.programs.launch import show, start
from benchmarks.programs.models import Block
from benchmarks.programs.training import accuracy, update, warm_cosine


class DropPath(nn.Module):
    def __init__(self, rate):
        super().__init__()
        self.keep = 1 - rate

    def forward(self, x):
        return x * x.new_empty(len(x), 1, 1).bernoulli_(self.keep) / self.keep if self.training else x


class ViT(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.patches = nn.Conv2d(1, width, 4, 2)
        self.token, self.places = nn.Parameter(torch.zeros(1, 1, width)), nn.Parameter(0.02 * torch.randn(10, width))
        self.blocks = nn.Sequential(*(Block(width, causal=False) for _ in range(3)))
        for depth, block in enumerate(self.blocks):
            block.drop = DropPath(0.05 * depth)
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 10)
        nn.init.zeros_(self.head.weight)

    def forward(self, images):
        x = torch.cat([self.token.expand(len(images), -1, -1), self.patches(images).flatten(2).mT], 1)
        return self.head(self.norm(self.blocks(x + self.places))[:, 0])


out, _ = start()
train, held_out = digits()
model = ViT()
average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.97))
optimizer = torch.optim.AdamW(model.parameters(), lr=4e-3, weight_decay=0.05)
schedule = warm_cosine(optimizer, 40, 400)
losses = []
with dumpline.Recorder(model, optimizer, path=out):
    for step in range(400):
        images, labels = draw(train, 32)
        mix, targets = random.betavariate(0.3, 0.3), F.one_hot(labels, 10).float()
        logits = model(images.lerp(images.flip(0), mix))
        loss = F.cross_entropy(logits, targets.lerp(targets.flip(0), mix), label_smoothing=0.1)
        losses.append(update(optimizer, loss, clip=5.0))
        schedule.step()
        average.update_parameters(model)
        if step % 100 == 99:
            score = accuracy(average, *held_out)
show(losses, accuracy=score)
assert score > 0.7
