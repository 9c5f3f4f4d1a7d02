"""DINO: a student matches a centred, sharpened, averaged teacher. Its last layer is held still at first."""

import math

import torch
import torch.nn.functional as F
from torch import nn

import dumpline
from benchmarks.programs.data import (
    augment,
    digits,
    draw,
)
from benchmarks.programs.launch import assert_learnt, start
from benchmarks.programs.models import convnet
from benchmarks.programs.training import follow, warm_cosine


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(convnet(48), nn.BatchNorm1d(48), nn.GELU(), nn.Linear(48, 24))
        self.body[0][-2] = nn.Identity()  # no dropout
        self.last = nn.utils.parametrizations.weight_norm(nn.Linear(24, 64, bias=False))
        self.last.parametrizations.weight.original0.requires_grad_(False).fill_(1)

    def forward(self, images):
        return self.last(F.normalize(self.body(images)))


out, _ = start()
train, _ = digits()
student = Encoder()
teacher, centre = Encoder().requires_grad_(False), torch.zeros(64)
teacher.load_state_dict(student.state_dict())
optimizer = torch.optim.AdamW(student.parameters(), lr=3e-3, weight_decay=0.04)
schedule = warm_cosine(optimizer, 30, 500)
losses = []
with dumpline.Recorder(nn.ModuleDict({"student": student, "teacher": teacher}), optimizer, path=out):
    for step in range(500):
        images, _ = draw(train, 48)
        views = torch.cat([augment(images), augment(images)])
        taught = teacher(views)
        targets = ((taught - centre) / 0.04).softmax(1).roll(48, 0)
        loss = -(targets * (student(views) / 0.1).log_softmax(1)).sum(1).mean()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(student.parameters(), 3.0)
        if step < 31:
            student.last.zero_grad()
        optimizer.step()
        schedule.step()
        follow(teacher, student, 0.025 * (1 + math.cos(math.pi * step / 500)))
        centre.lerp_(taught.mean(0), 0.1)
        losses.append(loss.item())
assert_learnt(losses, 0.9)
assert len(targets.argmax(1).unique()) > 3
