"""A CNN with BatchNorm, augmentation, a cosine schedule, and validation after every epoch."""

import torch
import torch.nn.functional as F
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, TensorDataset

import dumpline
from benchmarks.programs.data import augment, digits
from benchmarks.programs.launch import show, start
from benchmarks.programs.models import convnet
from benchmarks.programs.training import accuracy, update

out, _ = start()
train, held_out = digits()
loader = DataLoader(TensorDataset(*train), batch_size=32, shuffle=True)
model = convnet()
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, nesterov=True, weight_decay=5e-4)
schedule = lr_scheduler.CosineAnnealingLR(optimizer, T_max=10)
losses = []
with dumpline.Recorder(model, optimizer, path=out):
    for _ in range(10):
        model.train()
        for images, labels in loader:
            losses.append(update(optimizer, F.cross_entropy(model(augment(images)), labels)))
        schedule.step()
        score = accuracy(model.eval(), *held_out)
show(losses, accuracy=score)
assert score > 0.9
