"""Real gloo ranks that may never end by themselves."""

import contextlib
import datetime
import json
import linecache
import multiprocessing
import os
import time

import torch
from torch import distributed, nn

import dumpline
from tests.cluster import wait_for

STEPS, AT = 7, 4
TIMEOUT = datetime.timedelta(seconds=3)


class Rank:
    def __init__(self, folder, number, ranks, options):
        self.folder, self.number, self.ranks, self._options = folder, number, ranks, options
        self.exits = contextlib.ExitStack()

    def group(self, *ranks, timeout=TIMEOUT):
        return distributed.new_group(ranks or None, timeout)

    def steps(self, count=STEPS, group=None):
        """Yields each step's number before its forward pass. With a group, the model is DDP's."""
        self.model = nn.Linear(4, 1)
        if group:
            self.model = nn.parallel.DistributedDataParallel(self.model, process_group=group)
        optimizer = torch.optim.SGD(self.model.parameters(), 0.01)
        torch.manual_seed(self.number)
        self.exits.enter_context(dumpline.Recorder(self.model, optimizer, path=self.folder / "dump", **self._options))
        for step in range(count):
            yield step
            optimizer.zero_grad()
            self.model(torch.randn(4, 4)).square().mean().backward()
            optimizer.step()

    def is_odd(self, step, number=1):
        return (self.number, step) == (number, AT)


@contextlib.contextmanager
def running(folder, program, ranks, **options):
    """Yields the processes, and kills those that are left."""
    import dumpline.capture.pytorch.job  # noqa: F401 - once, before the forks

    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=_run, args=(program, Rank(folder, at, ranks, options))) for at in range(ranks)]
    for process in processes:
        process.start()
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
        for process in processes:
            process.join()


def run(folder, program, ranks=3, stuck=(), **options):
    """Returns the verdict, once all but the `stuck` ranks have ended. A launcher then kills those."""
    with running(folder, program, ranks, **{"level": "light"} | options) as processes:
        wait_for(lambda: not any(one.is_alive() for at, one in enumerate(processes) if at not in stuck), "the ranks")
    return verdict_of(folder)


def verdict_of(folder):
    return dumpline.analyze(folder / "dump", store=folder / "store", concurrency=1).verdict


def still_seconds(folder, rank):
    """As that rank has last written down."""
    with contextlib.suppress(OSError):
        return json.loads((folder / f"dump/rank_{rank}/halt.json").read_bytes())["still"]
    return 0


def code_at(source):
    file, _, line = source.rpartition(":")
    return linecache.getline(file, int(line)).strip()


def never():
    time.sleep(600)


def _run(program, rank):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{rank.folder}/meeting", rank=rank.number, world_size=rank.ranks)
    torch.manual_seed(0)
    with contextlib.suppress(BaseException), rank.exits:
        program(rank)
    os._exit(0)
