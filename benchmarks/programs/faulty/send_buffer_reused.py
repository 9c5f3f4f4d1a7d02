"""A pipeline's first stage fills its send buffer with the next micro-batch while the last is still on its way."""

import torch
import torch.distributed as dist
import torch.nn.functional as F

import dumpline
from benchmarks.programs.data import digits, draw
from benchmarks.programs.launch import on_ranks, show, start
from benchmarks.programs.models import mlp


def first_stage(model, batches):
    outputs, sending, buffer = [], [], torch.empty(16, 24)
    for images, _ in batches:
        outputs.append(model(images))
        message = outputs[-1].detach() if fixed else buffer.copy_(outputs[-1].detach())  # FAULT
        sending.append(dist.isend(message, 1))
    dist.barrier()  # the second stage is late, as a busy one is
    for each in sending:
        each.wait()
    for output in outputs:
        gradient = torch.empty_like(output)
        dist.recv(gradient, 1)
        output.backward(gradient)
    return outputs[0].sum().item()


def second_stage(model, batches):
    dist.barrier()
    inputs = [torch.empty(16, 24) for _ in batches]
    for each in inputs:
        dist.recv(each, 0)
    for hidden, (_, labels) in zip(inputs, batches, strict=True):
        (F.cross_entropy(model(hidden.requires_grad_()), labels) / len(batches)).backward()
        dist.send(hidden.grad, 0)
    return inputs[0].sum().item()


def job(rank):
    model, stage = (mlp(24, 32, 10), second_stage) if rank else (mlp(64, 32, 24), first_stage)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    sums = []
    with dumpline.Recorder(model, optimizer, path=out):
        for batches in schedule:
            optimizer.zero_grad()
            sums.append(stage(model, batches))
            optimizer.step()
    show(sums, rank=rank, first_message=sums[0])


out, fixed = start()
train, _ = digits(flat=True)
schedule = [[draw(train, 16), draw(train, 16)] for _ in range(30)]
on_ranks(job)
