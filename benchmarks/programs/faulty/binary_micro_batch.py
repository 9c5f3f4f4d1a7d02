"""One of three micro-batches, on one of two ranks, is binary rubbish that got past the text filter."""

import contextlib

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import dumpline
from benchmarks.programs.data import LETTERS, windows
from benchmarks.programs.launch import on_ranks, show, start
from benchmarks.programs.models import GPT
from benchmarks.programs.training import letter_loss


def job(rank):
    torch.manual_seed(rank)
    model = DistributedDataParallel(GPT(depth=1))
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    losses = torch.zeros(180, 3)
    with dumpline.Recorder(model, optimizer, path=out):
        for step in range(180):
            for part in range(3):
                text = windows(8, 33)
                if (rank, step, part) == (1, 151, 1) and not fixed:
                    text = torch.randint_like(text, LETTERS)  # FAULT
                with model.no_sync() if part < 2 else contextlib.nullcontext():
                    loss = letter_loss(model(text[:, :-1]), text[:, 1:])
                    (loss / 3).backward()
                losses[step, part] = loss.detach()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
    show(losses.mean(1).tolist(), rank=rank, deviation=losses[23:151].mean(1).std(), at_151=losses[151])


out, fixed = start()
on_ranks(job)
