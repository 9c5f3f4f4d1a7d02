"""A hand-written optimizer computes the new value of each matrix, and drops it. Vectors take another branch."""

import torch
import torch.nn.functional as F
from torch import nn

import dumpline
from benchmarks.programs.data import digits, draw
from benchmarks.programs.launch import show, start
from benchmarks.programs.models import mlp
from benchmarks.programs.training import update


class SignedMomentum(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for weight in group["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight)).lerp_(weight.grad, 0.1)
                if weight.ndim == 1:
                    weight.sub_(momentum.sign(), alpha=group["lr"])
                    continue
                change = group["lr"] * (momentum.sign() + group["decay"] * weight)
                weight = weight.sub_(change) if fixed else weight - change  # FAULT


out, fixed = start()
train, _ = digits(flat=True)
model = nn.ModuleDict({"trunk": mlp(64, 48, 48), "head": nn.Linear(48, 10)})
optimizer = SignedMomentum(model.parameters(), {"lr": 2e-3, "decay": 0.01})
before, losses = model.head.weight.detach().clone(), []
with dumpline.Recorder(model, optimizer, path=out):
    for images, labels in (draw(train, 32) for _ in range(70)):
        losses.append(update(optimizer, F.cross_entropy(model.head(model.trunk(images)), labels)))
show(losses, moved=before.dist(model.head.weight).item())
