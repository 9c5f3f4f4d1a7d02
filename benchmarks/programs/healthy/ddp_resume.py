"""Two DDP ranks save after each epoch, are stopped some steps after the fourth, and resume from it."""

import itertools
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import dumpline
from benchmarks.programs.data import digits
from benchmarks.programs.launch import on_ranks, start
from benchmarks.programs.models import convnet
from benchmarks.programs.training import accuracy, update, warm_cosine

EPOCH = 46


def attempt(rank, last):
    torch.manual_seed(rank)
    model = DistributedDataParallel(convnet(width=8))
    optimizer = torch.optim.AdamW(model.parameters(), lr=4e-3)
    schedule = warm_cosine(optimizer, 20, 7 * EPOCH)
    kept, step = {"model": model.module, "optimizer": optimizer, "schedule": schedule}, 0
    if file.exists():
        saved = torch.load(file)
        step = saved["step"]
        for name, each in kept.items():
            each.load_state_dict(saved[name])
    sampler = DistributedSampler(dataset)
    with dumpline.Recorder(model, optimizer, path=out, first_step=step):
        while step < last:
            sampler.set_epoch(step // EPOCH)
            for images, labels in itertools.islice(
                DataLoader(dataset, 16, sampler=sampler, drop_last=True), last - step
            ):
                update(optimizer, F.cross_entropy(model(images), labels), clip=2.0)
                schedule.step()
                step += 1
            if rank == 0 and step % EPOCH == 0:
                torch.save({"step": step} | {name: each.state_dict() for name, each in kept.items()}, file)
            dist.barrier()
    assert accuracy(model.module, *held_out) > 0.9


out, _ = start()
train, held_out = digits()
dataset = TensorDataset(*train)
with tempfile.TemporaryDirectory() as folder:
    file = Path(folder, "checkpoint.pt")
    on_ranks(lambda rank: attempt(rank, 4 * EPOCH + 9))
    on_ranks(lambda rank: attempt(rank, 7 * EPOCH))
