"""A backbone is loaded with `assign=True` after the optimizer was made, which keeps the tensors that were replaced."""

import torch
import torch.nn.functional as F
from torch import nn

import dumpline
from benchmarks.programs.data import digits, draw
from benchmarks.programs.launch import show, start
from benchmarks.programs.models import convnet

out, fixed = start()
train, _ = digits()
model = nn.ModuleDict({"backbone": convnet(32), "classifier": nn.Linear(32, 10)})
optimizer = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9)
model.backbone.load_state_dict(convnet(32).state_dict(), assign=not fixed)  # FAULT
before, losses = model.backbone[0][0].weight.detach().clone(), []
with dumpline.Recorder(model, optimizer, path=out):
    for images, labels in (draw(train, 32) for _ in range(40)):
        model.zero_grad()
        loss = F.cross_entropy(model.classifier(model.backbone(images)), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
show(losses, moved=before.dist(model.backbone[0][0].weight).item())
