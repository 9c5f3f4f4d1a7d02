"""A trained CNN in eval mode teaches a small MLP, through softened probabilities and the labels."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import lr_scheduler

import dumpline
from benchmarks.programs.data import digits, draw
from benchmarks.programs.launch import assert_learnt, start
from benchmarks.programs.models import convnet, mlp
from benchmarks.programs.training import accuracy, update

HEAT = 3.0

out, _ = start()
train, held_out = digits()
teacher, student = convnet(), nn.Sequential(nn.Flatten(), mlp(64, 48, 10))
pretraining = torch.optim.Adam(teacher.parameters(), lr=5e-3)
for images, labels in (draw(train, 32) for _ in range(150)):
    update(pretraining, F.cross_entropy(teacher(images), labels))
teacher.eval()

optimizer = torch.optim.SGD(student.parameters(), lr=0.05, momentum=0.9)
schedule = lr_scheduler.OneCycleLR(optimizer, 0.08, total_steps=400)
losses = []
with dumpline.Recorder(nn.ModuleDict({"teacher": teacher, "student": student}), optimizer, path=out):
    for images, labels in (draw(train, 32) for _ in range(400)):
        with torch.no_grad():
            taught = (teacher(images) / HEAT).softmax(1)
        logits = student(images)
        soft = F.kl_div((logits / HEAT).log_softmax(1), taught, reduction="batchmean") * HEAT**2
        losses.append(update(optimizer, 0.7 * soft + 0.3 * F.cross_entropy(logits, labels)))
        schedule.step()
assert_learnt(losses, 0.3)
assert accuracy(student, *held_out) > 0.88
