"""A program's arguments, its ranks, and what it prints."""

import argparse
import multiprocessing
import os
import random
import tempfile
from statistics import fmean

import numpy as np
import torch
import torch.distributed as dist


def start():
    """Seeds the process, and gives the folder to record in and whether the healthy twin was asked for."""
    parser = argparse.ArgumentParser()
    parser.add_argument("out")
    parser.add_argument("--fixed", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(11)
    return os.path.abspath(args.out), args.fixed


def on_ranks(train, ranks=2):
    """Forks `train(rank)` for each rank of a gloo group."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"

    def join(rank, file):
        dist.init_process_group("gloo", store=dist.FileStore(file, ranks), rank=rank, world_size=ranks)
        train(rank)
        dist.barrier()
        dist.destroy_process_group()

    with tempfile.TemporaryDirectory() as folder:
        fork = multiprocessing.get_context("fork")
        jobs = [fork.Process(target=join, args=(rank, f"{folder}/group")) for rank in range(ranks)]
        for job in jobs:
            job.start()
        for job in jobs:
            job.join()
    if any(job.exitcode for job in jobs):
        raise SystemExit("A rank failed.")


def show(losses, **facts):
    """Prints the mean of each fifth of the losses, and the facts."""
    curve = " ".join(f"{fmean(part):.3g}" for part in np.array_split(losses, 5))
    print(f"{len(losses)} values: {curve}", *(f"{name}={value}" for name, value in facts.items()), flush=True)


def assert_learnt(losses, share):
    """The last tenth of the losses must be under that share of the first few."""
    show(losses)
    first, last = fmean(losses[:5]), fmean(losses[-len(losses) // 10 :])
    assert last < share * first, f"The loss went from {first:.3g} to {last:.3g}."
