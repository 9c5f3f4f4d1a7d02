"""A CNN is moved to transposed digits, a stage at a time, with warm restarts and frozen BatchNorm statistics."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import lr_scheduler

import dumpline
from benchmarks.programs.data import digits, draw
from benchmarks.programs.launch import show, start
from benchmarks.programs.models import convnet
from benchmarks.programs.training import accuracy, update

out, _ = start()
train, (held_images, held_labels) = digits()
model = convnet()
pretraining = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
for images, labels in (draw(train, 32) for _ in range(120)):
    update(pretraining, F.cross_entropy(model(images), labels))
model.zero_grad()
model.requires_grad_(False)
model[-1] = nn.Linear(model[-1].in_features, 10)

stages = [model[-1], model[2], model[1], model[0]]
optimizer = torch.optim.AdamW([{"params": each.parameters(), "lr": 1e-2 / 1.6**at} for at, each in enumerate(stages)])
schedule = lr_scheduler.CosineAnnealingWarmRestarts(optimizer, T_0=110)
losses = []
with dumpline.Recorder(model, optimizer, path=out):
    for stage in stages:
        stage.requires_grad_(True)
        model.train()
        for each in model[:3]:
            each[1].eval()
        for images, labels in (draw(train, 32) for _ in range(110)):
            losses.append(update(optimizer, F.cross_entropy(model(images.mT), labels)))
            schedule.step()
        score = accuracy(model, held_images.mT, held_labels)
show(losses, accuracy=score)
assert score > 0.9
