"""`F.dropout` is not told the module's mode, so it drops in validation too."""

import torch
import torch.nn.functional as F
from torch import nn

import dumpline
from benchmarks.programs.data import digits, draw
from benchmarks.programs.launch import show, start
from benchmarks.programs.models import convnet
from benchmarks.programs.training import accuracy, update


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.scores = nn.Linear(32, 32), nn.Linear(32, 10)

    def forward(self, x):
        x = self.hidden(x).relu()
        return self.scores(F.dropout(x, 0.5, training=self.training if fixed else True))  # FAULT


out, fixed = start()
train, held_out = digits()
model = nn.Sequential()
model.features, model.classifier = convnet(32, 8), Classifier()
optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
losses, scores = [], []
with dumpline.Recorder(model, optimizer, path=out):
    for _ in range(4):
        for images, labels in (draw(train, 32) for _ in range(20)):
            losses.append(update(optimizer, F.cross_entropy(model(images), labels)))
        scores.append(accuracy(model, *held_out))
show(losses, scores=scores, again=accuracy(model, *held_out))
