"""A segmentation model ends in a sigmoid, and its loss applies another."""

import torch
from torch import nn

import dumpline
from benchmarks.programs.data import masks_of
from benchmarks.programs.launch import show, start
from benchmarks.programs.models import UNet
from benchmarks.programs.training import update

out, fixed = start()
model = nn.Sequential(UNet(), nn.Identity() if fixed else nn.Sigmoid())  # FAULT
criterion = nn.BCEWithLogitsLoss(pos_weight=torch.tensor(2.0))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
with dumpline.Recorder(model, optimizer, path=out):
    show([update(optimizer, criterion(model(images), masks)) for images, masks in map(masks_of, [8] * 50)])
