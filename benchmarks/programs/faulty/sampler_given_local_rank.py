"""Two hosts with a process each give the sampler their local rank, so both read the first shard."""

import torch
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import dumpline
from benchmarks.programs.data import digits
from benchmarks.programs.launch import on_ranks, show, start
from benchmarks.programs.models import convnet
from benchmarks.programs.training import update


def job(rank):
    local_rank = 0
    torch.manual_seed(100 + rank)
    sampler = DistributedSampler(dataset, num_replicas=2, rank=rank if fixed else local_rank)  # FAULT
    model = DistributedDataParallel(convnet(width=8))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    with dumpline.Recorder(model, optimizer, path=out):
        losses = [update(optimizer, F.cross_entropy(model(x), y)) for x, y in DataLoader(dataset, 20, sampler=sampler)]
    show(losses, rank=rank, first=list(sampler)[:4])


out, fixed = start()
dataset = TensorDataset(*digits()[0])
on_ranks(job)
