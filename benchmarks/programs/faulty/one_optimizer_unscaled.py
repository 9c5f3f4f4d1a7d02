"""Two optimizers share a GradScaler. Only one is unscaled before all gradients are clipped together."""

import torch
import torch.nn.functional as F
from torch import nn

import dumpline
from benchmarks.programs.data import digits, draw
from benchmarks.programs.launch import show, start
from benchmarks.programs.models import mlp

out, fixed = start()
train, _ = digits(flat=True)
model = nn.ModuleDict({"trunk": mlp(64, 48, 32), "head": nn.Linear(32, 10)})
optimizers = [torch.optim.SGD(part.parameters(), lr=0.1, momentum=0.9) for part in model.values()]
scaler = torch.amp.GradScaler("cpu", init_scale=4096.0)
losses = []
with dumpline.Recorder(model, optimizers, path=out):
    for images, labels in (draw(train, 32) for _ in range(50)):
        model.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = F.cross_entropy(model.head(model.trunk(images)), labels)
        scaler.scale(loss).backward()
        for optimizer in optimizers if fixed else optimizers[:1]:  # FAULT
            scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for optimizer in optimizers:
            scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
show(losses, gradient=model.head.weight.grad.norm())
