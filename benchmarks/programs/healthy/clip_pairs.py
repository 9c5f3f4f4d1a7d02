"""CLIP on digits and their written names, with a learnt temperature that is clamped."""

import math
import random

import torch
import torch.nn.functional as F
from torch import nn

import dumpline
from benchmarks.programs.data import LETTERS, augment, digits, draw, padded
from benchmarks.programs.launch import assert_learnt, start
from benchmarks.programs.models import convnet, mlp
from benchmarks.programs.training import update, warm_cosine

NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
CAPTIONS = ("a {}", "the digit {}", "{}, by hand", "a scan of a {}")


class Clip(nn.Module):
    def __init__(self):
        super().__init__()
        self.vision, self.words, self.text = (
            convnet(24, 8),
            nn.EmbeddingBag(LETTERS, 32, padding_idx=0),
            mlp(32, 48, 24),
        )
        self.log_scale = nn.Parameter(torch.tensor(math.log(1 / 0.07)))

    def forward(self, images, captions):
        return self.log_scale.exp() * F.normalize(self.vision(images)) @ F.normalize(self.text(self.words(captions))).T


out, _ = start()
train, _ = digits()
model, matches = Clip(), torch.arange(24)
optimizer = torch.optim.AdamW(model.parameters(), lr=4e-3, betas=(0.9, 0.98), eps=1e-6)
schedule = warm_cosine(optimizer, 25, 400)
losses = []
with dumpline.Recorder(model, optimizer, path=out):
    for _ in range(400):
        images, labels = draw(train, 24)
        logits = model(augment(images), padded(random.choice(CAPTIONS).format(NAMES[each]) for each in labels))
        losses.append(update(optimizer, (F.cross_entropy(logits, matches) + F.cross_entropy(logits.T, matches)) / 2))
        schedule.step()
        with torch.no_grad():
            model.log_scale.clamp_(0, math.log(100))
assert_learnt(losses, 0.6)
