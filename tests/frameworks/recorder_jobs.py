"""Jobs that need processes of their own: `python -m tests.frameworks.recorder_jobs JOB FOLDER [ARGUMENT...]`."""

import contextlib
import json
import os
import resource
import signal
import sys
from pathlib import Path

import torch
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.nn.parallel import DistributedDataParallel

import dumpline
from tests.frameworks.recorded import LEVELS, Block, learn, seeded, train


def wrapped(way, model):
    if way == "fsdp2":
        mesh = init_device_mesh("cpu", (2,))
        fully_shard(model.block, mesh=mesh)
        return fully_shard(model, mesh=mesh)
    if way.startswith("fsdp1"):
        options = {"auto_wrap_policy": ModuleWrapPolicy([Block]), "use_orig_params": way == "fsdp1"}
        return FullyShardedDataParallel(model, device_id=torch.device("cpu"), **options)
    if way == "ignored":
        DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, ["head.bias"])
    return model if way == "by_hand" else DistributedDataParallel(model, gradient_as_bucket_view=way == "ignored")


def train_on_ranks(way, rank, path, level):
    inner, losses = seeded(), []
    model = wrapped(way, inner)
    optimizer = torch.optim.AdamW(model.parameters())
    torch.manual_seed(1 + rank)
    with dumpline.Recorder(model, optimizer, path=path, level=level) if path else contextlib.nullcontext():
        for step in range(3):
            inner.block.gate.fault = "forward" if way.endswith("nan") and (rank, step) == (1, 1) else ""
            optimizer.zero_grad()
            if way == "ddp":
                with model.no_sync():
                    learn(model)
            losses.append(learn(model))
            for parameter in list(model.parameters())[:-1] if way == "by_hand" else ():
                distributed.all_reduce(parameter.grad)
                parameter.grad /= 2
            optimizer.step()
    return losses


def ranks(folder, rank):
    distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=int(rank), world_size=2)
    losses = {}
    for way in ("ddp", "ddp_nan", "ignored", "by_hand", "fsdp1", "fsdp1_flat", "fsdp2"):
        for level in ("plain", *LEVELS):
            path = None if level == "plain" else folder / f"{way}-{level}"
            losses[f"{way}-{level}"] = train_on_ranks(way, int(rank), path, level)
    distributed.destroy_process_group()
    return losses


def killed(folder):
    model = seeded()

    def die(step):
        if step == 3:
            model.head.register_forward_hook(lambda *_: os.kill(os.getpid(), signal.SIGKILL))

    train(model, folder, 5, die, config=dumpline.DumpConfig.preset("sync"))


def full(folder):
    """The system refuses to let any file grow during steps 2 and 3."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)

    def limit(step):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, usual[1]) if step in (2, 3) else usual)

    return train(seeded(), folder, 6, limit)


if __name__ == "__main__":
    job = {"ranks": ranks, "killed": killed, "full": full}[sys.argv[1]]
    print(json.dumps(job(Path(sys.argv[2]), *sys.argv[3:])))
