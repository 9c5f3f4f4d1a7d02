"""An iterable data set ignores which loader worker it is in, so each of the two yields every batch."""

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

import dumpline
from benchmarks.programs.data import prose
from benchmarks.programs.launch import show, start
from benchmarks.programs.models import GPT
from benchmarks.programs.training import letter_loss, update


class Stream(IterableDataset):
    def __iter__(self):
        worker, lines = get_worker_info(), prose()[: 33 * 400].view(-1, 33)
        return iter(lines[worker.id :: worker.num_workers] if fixed else lines)  # FAULT


out, fixed = start()
model = GPT(dropout=0.1)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
losses, seen = [], set()
with dumpline.Recorder(model, optimizer, path=out):
    for lines in DataLoader(Stream(), batch_size=8, num_workers=2, multiprocessing_context="fork"):
        losses.append(update(optimizer, letter_loss(model(lines[:, :-1]), lines[:, 1:])))
        seen.add(lines.numpy().tobytes())
show(losses, distinct=len(seen))
