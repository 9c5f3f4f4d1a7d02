"""Programs that use PyTorch's own kinds of parallelism: DTensor, FSDP2 on a mesh, and pipeline schedules."""

from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

import torch
from torch import distributed, nn
from torch.distributed import pipelining
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel, MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, SequenceParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from tests.frameworks.zoo.cases import RECORDED, Answer, Case

STEPS, STRUCK, WIDTH, MICRO_BATCHES = 3, 1, 8, 4


class Gate(nn.Module):
    fault = ""

    def forward(self, x):
        if self.fault == "backward":
            return x + torch.sqrt(x * 0)
        return torch.log(x.abs() + (-9.0 if self.fault == "forward" else 1.0))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH)
        self.gate, self.down = Gate(), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        return x + self.down(self.gate(self.up(self.norm(x))))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.block, self.head = nn.Linear(WIDTH, WIDTH), Block(), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return torch.tanh(self.head(self.block(self.stem(x))))


@dataclass
class Share:
    """One rank's part of a job."""

    model: object
    """What the recorder is given."""
    modules: list
    """The gate of the last of them is the one that fails."""
    replica: int = 0
    """Ranks of one replica get the same batches."""
    schedule: object = None
    """It runs the forward and backward passes of a batch, if a plain call of the first module won't do."""
    optimizer: object = torch.optim.AdamW

    def learn(self, x, y):
        if self.schedule:
            self.schedule(x, y)
        else:
            nn.functional.mse_loss(self.modules[0](x), y).backward()

    def parameters(self):
        return [parameter for module in self.modules for parameter in module.parameters()]


def split(net, mesh):
    """Every weight becomes a DTensor, so that their gradients can be clipped together."""
    plan = {
        "stem": RowwiseParallel(input_layouts=Replicate(), output_layouts=Shard(1)),
        "block.norm": SequenceParallel(use_local_output=True),
        "block.up": ColwiseParallel(input_layouts=Shard(1)),
        "block.down": RowwiseParallel(output_layouts=Shard(1)),
        "head": ColwiseParallel(input_layouts=Shard(1), output_layouts=Replicate()),
    }
    return parallelize_module(net, mesh, plan)


def tensor_parallel(job):
    net = Net()
    plan = {"block.up": ColwiseParallel(), "block.down": RowwiseParallel()}
    parallelize_module(net, init_device_mesh("cpu", (job.ranks,)), plan)
    return Share(net, [net])


def sequence_parallel(job):
    net = split(Net(), init_device_mesh("cpu", (job.ranks,)))
    return Share(net, [net])


def sharded_tensor_parallel(job):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "model"))
    net = split(Net(), mesh["model"])
    for module in (net.block, net):
        fully_shard(module, mesh=mesh["data"])
    return Share(net, [net], mesh.get_local_rank("data"))


def hybrid(job):
    mesh, net = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard")), Net()
    for module in (net.block, net):
        fully_shard(module, mesh=mesh)
    return Share(net, [net], job.rank)


def accumulating(job, net, model, before_last=nullcontext):
    """A step has two micro-batches, and only the first can fail."""

    def learn(x, y):
        with before_last():
            nn.functional.mse_loss(model(x[:2]).float(), y[:2]).backward()
        net.block.gate.fault = ""
        nn.functional.mse_loss(model(x[2:]).float(), y[2:]).backward()

    return Share(model, [net], job.rank, learn)


def accumulating_fsdp2(job, shape=(2,), switch=None, **options):
    """`switch` is the method that turns a reduction off until the last micro-batch."""
    mesh, net = init_device_mesh("cpu", shape, mesh_dim_names=("replicate", "shard")[-len(shape) :]), Net()
    for module in (net.block, net):
        fully_shard(module, mesh=mesh, **options)

    @contextmanager
    def switched_off():
        switch(net, False)
        yield
        switch(net, True)

    return accumulating(job, net, net, switched_off if switch else nullcontext)


def accumulating_fsdp1(job, use_orig_params, no_sync=False):
    net = Net()
    model = FullyShardedDataParallel(net, device_id=torch.device("cpu"), use_orig_params=use_orig_params)
    return accumulating(job, net, model, model.no_sync if no_sync else nullcontext)


class Checkpointed(Net):
    """The last gradients that DDP waits for are made in a nested backward pass."""

    def forward(self, x):
        return self.head(checkpoint(lambda x: self.block(self.stem(x)), x.requires_grad_(), use_reentrant=True))


def reentrant_checkpoint(job):
    net = Checkpointed()
    model = DistributedDataParallel(net)
    return Share(model, [net], job.rank, lambda x, y: nn.functional.mse_loss(model(x), y).backward())


def pipeline(job, schedule=pipelining.Schedule1F1B, per_rank=1, given=lambda stages: stages[0].submod, indices=None):
    stages, count = [], per_rank * job.ranks
    for index in indices(job.rank) if indices else range(job.rank, count, job.ranks):
        torch.manual_seed(10 + index)
        stages.append(pipelining.PipelineStage(Net(), index, count, torch.device("cpu")))
    running = schedule(stages if per_rank > 1 else stages[0], MICRO_BATCHES, loss_fn=nn.functional.mse_loss)

    def learn(x, y):
        running.step(*([x] if stages[0].is_first else []), target=y if stages[-1].is_last else None)

    return Share(given(stages), [stage.submod for stage in stages], schedule=learn)


interleaved = partial(pipeline, schedule=pipelining.ScheduleInterleaved1F1B, per_rank=2, given=list)


@dataclass(frozen=True)
class Program:
    layout: object
    fault: str = ""
    rank: int = 1
    clip: bool = False

    def __call__(self, job):
        share = self.layout(job)
        optimizer = share.optimizer(share.parameters(), lr=0.003)
        torch.manual_seed(1 + share.replica)
        batches = [tuple(batch) for batch in torch.randn(STEPS, 2, MICRO_BATCHES, 4, WIDTH)]
        for step in job.steps(share.model, optimizer, STEPS):
            share.modules[-1].block.gate.fault = self.fault if (job.rank, step) == (self.rank, STRUCK) else ""
            optimizer.zero_grad()
            share.learn(*batches[step])
            if self.clip:
                nn.utils.clip_grad_norm_(share.parameters(), 0.1)
            optimizer.step()
        return share


def logs_metrics(job):
    """A metric that is NaN is averaged before and after each update, and does no harm."""
    model = DistributedDataParallel(Net())
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.003)
    torch.manual_seed(1 + job.rank)
    for _ in job.steps(model, optimizer, STEPS):
        optimizer.zero_grad()
        model(torch.randn(4, WIDTH)).square().mean().backward()
        distributed.all_reduce(torch.tensor(torch.nan))
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        distributed.all_reduce(torch.tensor(torch.nan))


def cases_of(name, layout, ranks, rank=1, clip=False):
    forward = Answer("fault", "non_finite", rank, STRUCK, r"^[^/]*gate/log", r"^[^/]*gate/Gate", "torch.log")
    backward = Answer("fault", "non_finite", rank, STRUCK, "gate/SqrtBackward0", "gate/GateBackward", "torch.sqrt")
    return [
        Case("Q5", name, Program(layout, clip=clip), Answer("healthy"), ranks, RECORDED),
        Case("F1", name, Program(layout, "forward", rank, clip), forward, ranks, RECORDED),
        Case("F2", name, Program(layout, "backward", rank, clip), backward, ranks, RECORDED),
    ]


def backward_case(name, layout, ranks=2, rank=1):
    return next(case for case in cases_of(name, layout, ranks, rank) if case.row == "F2")


MIXED = MixedPrecisionPolicy(torch.bfloat16, torch.float32)
SYNC, ALL_REDUCE = FSDPModule.set_requires_gradient_sync, FSDPModule.set_requires_all_reduce
CASES = [
    *cases_of("accumulated-fsdp2", accumulating_fsdp2, 2),
    backward_case("accumulated-fsdp2-no-sync", partial(accumulating_fsdp2, switch=SYNC)),
    backward_case("accumulated-fsdp2-mixed", partial(accumulating_fsdp2, switch=SYNC, mp_policy=MIXED)),
    backward_case("accumulated-hsdp", partial(accumulating_fsdp2, shape=(2, 2), switch=ALL_REDUCE), 4, rank=2),
    backward_case("accumulated-fsdp1-flat", partial(accumulating_fsdp1, use_orig_params=False)),
    backward_case("accumulated-fsdp1-no-sync", partial(accumulating_fsdp1, use_orig_params=True, no_sync=True)),
    backward_case("ddp-reentrant", reentrant_checkpoint),
    Case("Q5", "nan-metric", logs_metrics, Answer("healthy"), 2, RECORDED),
    *cases_of("mesh-tensor", tensor_parallel, 2),
    *cases_of("mesh-sequence", sequence_parallel, 2),
    *cases_of("mesh-sequence-clipped", sequence_parallel, 2, clip=True),
    *cases_of("mesh-fsdp2-tensor-clipped", sharded_tensor_parallel, 4, rank=3, clip=True),
    *cases_of("mesh-hsdp-clipped", hybrid, 4, rank=2, clip=True),
    *cases_of("schedule-1f1b", pipeline, 3),
    *cases_of("schedule-interleaved-clipped", interleaved, 2, clip=True),
]
