"""nn.Transformer learns to reverse padded sequences, with label smoothing and an inverse square root schedule."""

import random

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import lr_scheduler

import dumpline
from benchmarks.programs.launch import assert_learnt, start
from benchmarks.programs.training import letter_loss, update

BEGIN, WORDS = 1, 20


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, 32, padding_idx=0), nn.Embedding(12, 32)
        self.transformer, self.head = nn.Transformer(32, 2, 1, 1, 64, batch_first=True), nn.Linear(32, WORDS)

    def forward(self, source, target):
        embedded = [self.words(each) + self.places.weight[: each.shape[1]] for each in (source, target)]
        future = torch.ones(target.shape[1], target.shape[1], dtype=torch.bool).triu(1)
        return self.head(
            self.transformer(
                *embedded,
                tgt_mask=future,
                src_key_padding_mask=source == 0,
                tgt_key_padding_mask=target == 0,
                memory_key_padding_mask=source == 0,
            )
        )


def pairs(count):
    longest = random.randint(5, 10)
    sources = [torch.randint(2, WORDS, (random.randint(longest - 2, longest),)) for _ in range(count)]
    targets = [F.pad(each.flip(0), (1, 0), value=BEGIN) for each in sources]
    return [nn.utils.rnn.pad_sequence(each, batch_first=True) for each in (sources, targets)]


out, _ = start()
model = Translator()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2, betas=(0.9, 0.98), eps=1e-9)
schedule = lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 60, (60 / (step + 1)) ** 0.5))
losses = []
with dumpline.Recorder(model, optimizer, path=out):
    for _ in range(450):
        source, target = pairs(24)
        loss = letter_loss(model(source, target[:, :-1]), target[:, 1:], ignore_index=0, label_smoothing=0.1)
        losses.append(update(optimizer, loss))
        schedule.step()
assert_learnt(losses, 0.8)
