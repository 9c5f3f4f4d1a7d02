"""The helper that writes a sample of text returns before it puts the model back in train mode."""

import torch

import dumpline
from benchmarks.programs.data import passages, windows
from benchmarks.programs.launch import show, start
from benchmarks.programs.models import GPT
from benchmarks.programs.training import letter_loss, update


@torch.no_grad()
def continuation(model, letters):
    model.eval()
    while letters.shape[1] < 64:
        letters = torch.cat([letters, model(letters)[:, -1].softmax(-1).multinomial(1)], 1)
        if letters.shape[1] == 16:
            if fixed:
                break
            return letters  # FAULT
    model.train()
    return letters


out, fixed = start()
model = GPT(dropout=0.2)
optimizer = torch.optim.AdamW(model.parameters(), lr=4e-3)
losses, modes = [], []
with dumpline.Recorder(model, optimizer, path=out):
    for step in range(75):
        if step and step % 25 == 0:
            continuation(model, windows(1, 8))
        letters, targets = passages(8)
        losses.append(update(optimizer, letter_loss(model(letters), targets)))
        modes.append(model.training)
show(losses, steps_in_train_mode=sum(modes))
