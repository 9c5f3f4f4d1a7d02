"""Jobs on several ranks, each run unrecorded and at both levels: `python -m tests.frameworks.parallel_jobs FOLDER`.

Each returns its modules, and the hash of their weights on each rank is saved beside the recording.
"""

import hashlib
import os
import sys
from functools import partial
from pathlib import Path

import torch
from torch import distributed, nn
from torch.distributed import _functional_collectives as functional
from torch.distributed import all_reduce, pipelining
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, ShardingStrategy, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

import dumpline
from tests.frameworks.zoo import jobs, parallel_cases
from tests.frameworks.zoo.parallel_cases import Net, Program, Share
from tests.frameworks.zoo.rank_cases import Summed

COMPILER = os.environ.get("TEST_COMPILER", "aot_eager")
WAYS = ("plain", "module", "operator")


class Job(jobs.Job):
    def steps(self, model, optimizer, count):
        if self.way != "plain":
            self.exits.enter_context(dumpline.Recorder(model, optimizer, path=self._path, level=self.way))
        yield from range(count)


def ddp(job, bypassed=False):
    """The recorder gets the inner module."""
    net = Net()
    net.stem.bias.requires_grad_(False)
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(net, ["head.bias"])
    wrapper = DistributedDataParallel(net)
    share = Share(net, [net], job.rank)
    share.schedule = lambda x, y: nn.functional.mse_loss((wrapper.module if bypassed else wrapper)(x), y).backward()
    return share


def fsdp1(job, strategy):
    options = {"device_id": torch.device("cpu"), "use_orig_params": True, "sharding_strategy": strategy}
    if strategy is ShardingStrategy.HYBRID_SHARD:
        options["device_mesh"] = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard"))
    model = FullyShardedDataParallel(Net(), **options)
    return Share(model, [model], job.rank)


def fsdp1_clipped(job):
    share = fsdp1(job, ShardingStrategy.FULL_SHARD)

    def learn(x, y):
        nn.functional.mse_loss(share.model(x), y).backward()
        share.model.clip_grad_norm_(0.1)

    share.schedule = learn
    return share


def sharded_optimizer(job):
    share = ddp(job)
    share.optimizer = partial(ZeroRedundancyOptimizer, optimizer_class=torch.optim.AdamW)
    return share


def gather(x):
    parts = [torch.full_like(x, torch.nan) for _ in range(2)]
    distributed.all_gather(parts, x.detach())
    return x + parts[0] * parts[1]


def exchange(x):
    distributed.all_to_all_single(got := torch.full_like(x, torch.nan), x.detach().clone())
    return x + got


def later(x):
    """Rank 0 would wait for ever if it waited for the sum before it sent."""
    if distributed.get_rank():
        distributed.recv(torch.zeros(1), 0)
    total = functional.all_reduce(x.detach(), "sum", distributed.group.WORLD)
    return x, total


def on_gradient(x):
    def reduce(gradient):
        all_reduce(gradient := gradient.clone())
        return gradient

    x.register_hook(reduce)
    return x


def in_place(x):
    all_reduce(x := x * 2, async_op=True).wait()
    return x


class Mixing(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Overlapping(nn.Module):
    def __init__(self):
        super().__init__()
        self.begin = Mixing(later)

    def forward(self, x):
        x, total = self.begin(x)
        if not distributed.get_rank():
            distributed.send(torch.zeros(1), 1)
        return x + total


MIXERS = {
    "forward": lambda: Mixing(lambda x: Summed.apply(x, None, True)),
    "backward": lambda: Mixing(lambda x: Summed.apply(x, None, False)),
    "gather": lambda: Mixing(gather),
    "exchange": lambda: Mixing(exchange),
    "hook": lambda: Mixing(on_gradient),
    "in-place": lambda: Mixing(in_place),
    "functional": lambda: Mixing(lambda x: functional.all_reduce(x, "sum", distributed.group.WORLD)),
    "overlap": Overlapping,
    "checkpoint": lambda: Mixing(partial(checkpoint, lambda x: Summed.apply(x, None, True).sin(), use_reentrant=False)),
}


def mixed(job, name, before):
    """The ranks meet just after the gate, or just `before` it."""
    net = Net()
    if before:
        net.block.up = nn.Sequential(net.block.up, MIXERS[name]())
    else:
        net.block.down = nn.Sequential(MIXERS[name](), net.block.down)
    return Share(net, [net], job.rank)


def by_hand(job, how):
    net = Net()
    share = Share(net, [net], job.rank)

    def reduce_gradient(parameter):
        all_reduce(parameter.grad)

    for parameter in net.parameters() if how == "hooks" else ():
        parameter.register_post_accumulate_grad_hook(reduce_gradient)

    def learn(x, y):
        nn.functional.mse_loss(net(x), y).backward()
        gradients = [parameter.grad for parameter in net.parameters()]
        if how == "async":
            for work in [all_reduce(gradient.div_(2), async_op=True) for gradient in gradients]:
                work.wait()
        if how == "bucket":
            all_reduce(flat := torch.cat([gradient.flatten() for gradient in gradients]))
            for gradient, part in zip(gradients, flat.split(list(map(torch.numel, gradients))), strict=True):
                gradient.copy_(part.view_as(gradient))

    share.schedule = learn
    return share


def hand_made_pipeline(job):
    net = Net()
    share = Share(net, [net])

    def learn(x, y):
        buffer = torch.full_like(x, torch.nan)
        if job.rank == 0:
            distributed.send((hidden := net(x)).detach(), 1)
            distributed.recv(buffer, 1)
            hidden.backward(buffer)
        else:
            distributed.irecv(buffer, 0).wait()
            nn.functional.mse_loss(net(buffer.requires_grad_()), y).backward()
            distributed.send(buffer.grad, 0)

    share.schedule = learn
    return share


def shared_batch(job):
    """Rank 1 makes a batch, of which rank 0 gets a copy and then converts it."""
    net = Net()
    share = Share(net, [net])

    def learn(x, y):
        x = x.double() * (torch.nan if job.rank == 0 or net.block.gate.fault else 1)
        net.block.gate.fault = ""
        distributed.broadcast(x, 1)
        nn.functional.mse_loss(net(x.float()), y).backward()

    share.schedule = learn
    return share


def assorted(job):
    """The loop calls the rarer collectives, and evaluates under inference mode."""
    net = Net()
    share, other = Share(net, [net], job.rank), 1 - job.rank

    def learn(x, y):
        distributed.all_gather_object([None, None], {"rank": job.rank})
        distributed.scatter(x, None if job.rank else [x + 1, x + 2], 0)
        pair = [distributed.P2POp(distributed.isend, y + 1, other), distributed.P2POp(distributed.irecv, y, other)]
        for work in distributed.batch_isend_irecv(pair):
            work.wait()
        (loss := nn.functional.mse_loss(net(x), y)).backward()
        distributed.reduce(loss.detach().clone(), 0)
        distributed.gather(loss.detach(), None if job.rank else [torch.zeros(()), torch.zeros(())], 0)
        all_reduce(net.head.bias.grad, async_op=True).get_future().wait()
        distributed.barrier()
        with torch.inference_mode():
            all_reduce(net(x).sum())

    share.schedule = learn
    return share


def compiled(job, name):
    """The recorder gets the compiled model, or for DDP the module inside both wrappers."""
    torch.compiler.reset()
    if name == "tensor":
        model = torch.compile(parallel_cases.tensor_parallel(job).model, backend=COMPILER, fullgraph=True)
        return Share(model, [model])
    model = torch.compile(DistributedDataParallel(net := Net()), backend=COMPILER)
    return Share(net, [net], job.rank, lambda x, y: nn.functional.mse_loss(model(x), y).backward())


def twice(job):
    """The schedule runs twice in a step."""
    share = parallel_cases.pipeline(job)
    once = share.schedule

    def learn(x, y):
        once(x, y)
        once(x + 1, y)

    share.schedule = learn
    return share


def sharded_pipeline(job):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("stage", "data"))
    net, index = fully_shard(Net(), mesh=mesh["data"]), mesh.get_local_rank("stage")
    stage = pipelining.PipelineStage(net, index, 2, torch.device("cpu"), group=mesh.get_group("stage"))
    schedule = pipelining.ScheduleGPipe(stage, 4, loss_fn=nn.functional.mse_loss)
    learn = lambda x, y: schedule.step(*([] if index else [x]), target=y if index else None)  # noqa: E731
    return Share(stage, [net], mesh.get_local_rank("data"), learn)


pipeline, interleaved = parallel_cases.pipeline, parallel_cases.interleaved
modules_only = partial(interleaved, given=lambda stages: [stage.submod for stage in stages])
v_shaped = partial(interleaved, schedule=pipelining.ScheduleZBVZeroBubble, indices=lambda rank: (rank, 3 - rank))
HEALTHY = {
    "ddp": (2, Program(ddp)),
    "bypassed": (2, Program(partial(ddp, bypassed=True))),
    "no-shard": (2, Program(partial(fsdp1, strategy=ShardingStrategy.NO_SHARD))),
    "hybrid-fsdp1": (4, Program(partial(fsdp1, strategy=ShardingStrategy.HYBRID_SHARD))),
    "tensor": (2, Program(parallel_cases.tensor_parallel)),
    "sequence": (2, Program(parallel_cases.sequence_parallel, clip=True)),
    "fsdp2-tensor": (4, Program(parallel_cases.sharded_tensor_parallel, clip=True)),
    "hsdp": (4, Program(parallel_cases.hybrid, clip=True)),
    "gpipe": (2, Program(partial(pipeline, schedule=pipelining.ScheduleGPipe))),
    "1f1b": (2, Program(pipeline)),
    "interleaved": (2, Program(interleaved)),
    "modules": (2, Program(modules_only)),
    "v-shaped": (2, Program(v_shaped)),
    "sharded-pipeline": (4, Program(sharded_pipeline, clip=True)),
    "zero": (2, Program(sharded_optimizer)),
    "twice": (2, Program(twice)),
    "assorted": (2, Program(assorted)),
    "compiled-tensor": (2, Program(partial(compiled, name="tensor"))),
    "compiled-ddp": (2, Program(partial(compiled, name="ddp"))),
    "overlap": (2, Program(partial(mixed, name="overlap", before=False))),
}
FORWARD = ("forward", "gather", "exchange", "in-place", "functional", "overlap", "checkpoint")
BACKWARD = ("backward", "hook")
FAULTY = {
    **{f"nan-{name}": (2, Program(partial(mixed, name=name, before=False), "forward")) for name in FORWARD},
    **{f"nan-{name}": (2, Program(partial(mixed, name=name, before=True), "backward")) for name in BACKWARD},
    **{f"nan-{how}": (2, Program(partial(by_hand, how=how), "backward")) for how in ("hooks", "async", "bucket")},
    "nan-hand-made": (2, Program(hand_made_pipeline, "backward")),
    "nan-batch": (2, Program(shared_batch, "batch")),
    "nan-tensor": (2, Program(parallel_cases.tensor_parallel, "backward")),
    "nan-sequence": (2, Program(parallel_cases.sequence_parallel, "backward", clip=True)),
    "nan-hsdp": (4, Program(parallel_cases.hybrid, "forward", clip=True)),
    "nan-1f1b": (2, Program(pipeline, "backward")),
    "nan-fsdp1": (2, Program(fsdp1_clipped, "backward")),
    "nan-v-shaped": (2, Program(v_shaped, "backward")),
    "nan-sharded-pipeline": (4, Program(sharded_pipeline, "backward", 3, clip=True)),
}
PROGRAMS = HEALTHY | FAULTY


def run_all(folder, names, job):
    """One set of processes runs every program of its size."""
    for name in names:
        for way in WAYS:
            torch.manual_seed(0)
            own = Job(way, folder / f"{name}-{way}", job.rank, job.ranks, None)
            with own.exits:
                share = PROGRAMS[name][1](own)
            weights = [getattr(weight, "_local_tensor", weight).detach() for weight in share.parameters()]
            digest = hashlib.sha256(b"".join(weight.nan_to_num(7.0).numpy().tobytes() for weight in weights))
            (folder / f"{name}-{way}.{job.rank}").write_text(digest.hexdigest())


def main(folder, *names):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    for ranks in (2, 4):
        chosen = [name for name in names or PROGRAMS if PROGRAMS[name][0] == ranks]
        if chosen and not jobs.run_ranks(partial(run_all, Path(folder), chosen), "plain", Path(folder), ranks):
            sys.exit(f"A job on {ranks} ranks failed")


if __name__ == "__main__":
    main(*sys.argv[1:])
