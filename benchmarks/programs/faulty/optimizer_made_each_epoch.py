"""The function that trains an epoch makes its own Adam, whose moments are lost each time."""

import torch
import torch.nn.functional as F

import dumpline
from benchmarks.programs.data import masks_of
from benchmarks.programs.launch import show, start
from benchmarks.programs.models import UNet
from benchmarks.programs.training import update


def adam():
    return torch.optim.Adam(model.parameters(), lr=3e-3)


def epoch():
    optimizer = lasting if fixed else adam()  # FAULT
    for images, masks in map(masks_of, [8] * 24):
        losses.append(update(optimizer, F.binary_cross_entropy_with_logits(model(images), masks)))
    return int(optimizer.state[model.head.weight]["step"])


out, fixed = start()
model, losses = UNet(), []
lasting = adam() if fixed else None
with dumpline.Recorder(model, lasting, path=out):
    counts = [epoch() for _ in range(3)]
show(losses, updates_remembered=counts)
