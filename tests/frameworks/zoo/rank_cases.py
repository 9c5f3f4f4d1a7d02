"""Programs on several ranks: data-, tensor- and pipeline-parallel, and sharded."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

from tests.frameworks.zoo.cases import RECORDED, Answer, Case

HEALTHY = Answer("healthy")
STEPS = 5
WITH_WEIGHTS = (*RECORDED, "L0", "mix")


class Net(nn.Module):
    def __init__(self, hidden=16):
        super().__init__()
        self.stem, self.norm = nn.Linear(8, 8), nn.LayerNorm(8)
        self.up, self.down, self.head = nn.Linear(8, hidden), nn.Linear(hidden, 8, bias=False), nn.Linear(8, 8)
        nn.init.zeros_(self.up.bias)
        self.enter = self.leave = lambda x: x

    def forward(self, x):
        x = self.stem(x)
        return self.head(x + self.leave(self.down(torch.tanh(self.up(self.enter(self.norm(x)))))))


class Summed(torch.autograd.Function):
    """Sums over a group in one of the two passes."""

    @staticmethod
    def forward(context, x, group, in_forward):
        context.group, context.in_forward = group, in_forward
        return Summed.over(group, x) if in_forward else x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        return gradient if context.in_forward else Summed.over(context.group, gradient), None, None

    @staticmethod
    def over(group, x):
        x = x.clone()
        distributed.all_reduce(x, group=group)
        return x


@dataclass
class Layout:
    """One rank's share of a job."""

    net: nn.Module
    replica: int
    """Ranks of one replica get the same batches."""
    model: nn.Module | None = None
    averaged_over: object = None
    """The group over which the loop itself averages gradients."""
    passes: object = None


def grid():
    return init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "model"))


def ddp(job, ignored=()):
    net = Net()
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(net, list(ignored))
    return Layout(net, job.rank, DistributedDataParallel(net))


def bypassed(job):
    """The loop calls the module inside the wrapper."""
    layout = ddp(job)
    layout.passes = lambda x, y: nn.functional.mse_loss(layout.net(x), y).backward()
    return layout


def by_hand(job):
    return Layout(Net(), job.rank, averaged_over=distributed.group.WORLD)


def tensor_parallel(job):
    mesh, net = grid(), Net(hidden=8)
    torch.manual_seed(10 + mesh.get_local_rank("model"))
    for weight in (net.up.weight, net.down.weight):
        nn.init.normal_(weight, std=0.3)
    net.enter, net.leave = (partial(lambda now, x: Summed.apply(x, mesh.get_group("model"), now), e) for e in (0, 1))
    return Layout(net, mesh.get_local_rank("data"), averaged_over=mesh.get_group("data"))


def dtensor(job):
    mesh, net = grid(), Net()
    parallelize_module(net, mesh["model"], {"up": ColwiseParallel(), "down": RowwiseParallel()})
    return Layout(fully_shard(net, mesh=mesh["data"]), mesh.get_local_rank("data"))


def pipeline(job):
    """Both stages have the same names for their weights."""
    mesh = grid()
    stage = mesh.get_local_rank("model")
    torch.manual_seed(10 + stage)
    net, other = Net(), job.rank ^ 1

    def passes(x, y):
        if stage == 0:
            hidden, gradient = net(x), torch.zeros_like(x)
            distributed.send(hidden.detach(), other)
            distributed.recv(gradient, other)
            hidden.backward(gradient)
        else:
            hidden = torch.zeros_like(x)
            distributed.recv(hidden, other)
            nn.functional.mse_loss(net(hidden.requires_grad_()), y).backward()
            distributed.send(hidden.grad, other)

    return Layout(net, mesh.get_local_rank("data"), averaged_over=mesh.get_group("data"), passes=passes)


def fsdp(job):
    net = Net()
    return Layout(net, job.rank, FullyShardedDataParallel(net, device_id=torch.device("cpu"), use_orig_params=True))


def fsdp2(job, hybrid=False):
    return Layout(fully_shard(Net(), mesh=grid() if hybrid else init_device_mesh("cpu", (job.ranks,))), job.rank)


@dataclass(frozen=True)
class Parallel:
    """A program. From the step `since`, the gradient of `left_out` is not averaged."""

    layout: object
    left_out: str = ""
    since: int = 0
    flip: tuple | None = None
    """The rank, step, weight and bit."""
    warm_up: bool = False
    optimizer: object = partial(torch.optim.AdamW, lr=0.003)
    dumped: tuple | None = None

    def __call__(self, job):
        layout = self.layout(job)
        model = layout.model or layout.net
        optimizer = self.optimizer(model.parameters())
        torch.manual_seed(1 + layout.replica)
        batches = [tuple(each) for each in torch.randn(STEPS, 2, 6, 8)]
        for step in job.steps(model, optimizer, STEPS, self.dumped):
            if self.warm_up:
                optimizer.param_groups[0]["lr"] = 0.001 * step
            if self.flip and self.flip[:2] == (job.rank, step):
                weight = layout.net.get_parameter(self.flip[2]).data
                getattr(weight, "_local_tensor", weight).numpy().view("int32").flat[1] ^= 1 << self.flip[3]
            optimizer.zero_grad()
            if layout.passes:
                layout.passes(*batches[step])
            else:
                nn.functional.mse_loss(model(batches[step][0]), batches[step][1]).backward()
            for name, weight in model.named_parameters() if layout.averaged_over else ():
                if name != self.left_out or step < self.since:
                    distributed.all_reduce(weight.grad, group=layout.averaged_over)
            optimizer.step()


def left_out(name, program, weight, step, rank=1, ranks=4, ways=WITH_WEIGHTS):
    """msprobe shows a weight as the next step reads it."""
    answer = Answer("fault", "divergence", rank, step, weight, words="left out of the synchronisation")
    return Case("F8", name, program, answer, ranks, ways, {"L0 mix": {"step": step + 1, "words": ""}})


def flipped(name, layout, flip, named, ranks=4, words="", ways=WITH_WEIGHTS):
    answer = Answer("fault", "divergence", named, flip[1], flip[2].split(".")[0], words=words)
    return Case("F9", name, Parallel(layout, flip=flip), answer, ranks, ways)


SGD = partial(torch.optim.SGD, lr=0.02)
EITHER = "either side may be the wrong one"
NOT_SYNCHRONISED = Answer(
    "fault", "divergence", 1, 0, words="No gradient was synchronised", evidence={"synchronised": False}
)
CASES = [
    left_out("ddp", Parallel(partial(ddp, ignored=["head.weight"])), "head.weight", 0, ranks=2),
    Case("F8", "bypassed", Parallel(bypassed), NOT_SYNCHRONISED, 2, RECORDED),
    left_out("zero-bias", Parallel(by_hand, "up.bias", optimizer=SGD), "up.bias", 0),
    left_out("norm-warm-up", Parallel(by_hand, "norm.weight", warm_up=True), "norm.weight", 1, ranks=2),
    left_out("later", Parallel(by_hand, "stem.weight", since=2), "stem.weight", 2, ranks=3),
    left_out("late-dump", Parallel(by_hand, "up.weight", dumped=(3, 4)), "up.weight", 3, ranks=2, ways=RECORDED),
    left_out("tensor-parallel", Parallel(tensor_parallel, "down.weight"), "down.weight", 0, 2),
    left_out("pipeline", Parallel(pipeline, "norm.bias", optimizer=SGD), "norm.bias", 0, 2),
    flipped("ddp", ddp, (2, 2, "up.weight", 20), 2),
    flipped("lowest-bit", by_hand, (0, 3, "stem.bias", 0), 0, ways=RECORDED),
    flipped("first-step", by_hand, (3, 0, "head.weight", 21), 3),
    flipped("two-ranks", ddp, (0, 2, "down.weight", 22), 1, 2, EITHER),
    flipped("tensor-parallel", tensor_parallel, (1, 2, "norm.weight", 18), 1),
    flipped("shard", tensor_parallel, (1, 2, "up.weight", 18), 3, words=EITHER),
    flipped("pipeline", pipeline, (2, 3, "head.weight", 19), 2, words=EITHER),
    flipped("hybrid-fsdp", partial(fsdp2, hybrid=True), (3, 3, "up.weight", 19), 3, ways=RECORDED),
    Case("Q5", "ddp", Parallel(ddp, warm_up=True), HEALTHY, 4),
    Case("Q5", "tensor-parallel", Parallel(tensor_parallel), HEALTHY, 4),
    Case("Q5", "tensor-parallel-warm-up", Parallel(tensor_parallel, warm_up=True), HEALTHY, 4),
    Case("Q5", "dtensor", Parallel(dtensor, warm_up=True), HEALTHY, 4, RECORDED),
    Case("Q5", "pipeline", Parallel(pipeline, warm_up=True), HEALTHY, 4),
    Case("Q5", "fsdp", Parallel(fsdp, warm_up=True), HEALTHY, 4, RECORDED),
    Case("Q5", "fsdp2", Parallel(fsdp2, warm_up=True), HEALTHY, 4, RECORDED),
    Case("Q5", "hybrid-fsdp", Parallel(partial(fsdp2, hybrid=True)), HEALTHY, 4, RECORDED),
]
