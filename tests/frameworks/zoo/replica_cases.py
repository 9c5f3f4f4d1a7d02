"""Replicas that differ by the end of the first step, and jobs whose weights differ there by design."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import distributed, nn
from torch.distributed.algorithms.ddp_comm_hooks.post_localSGD_hook import PostLocalSGDState, post_localSGD_hook
from torch.distributed.algorithms.model_averaging.averagers import PeriodicModelAverager
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.nn.functional import all_to_all_single
from torch.distributed.optim import PostLocalSGDOptimizer
from torch.distributed.tensor import Replicate, distribute_module
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import AveragedModel

from tests.frameworks.zoo.cases import RECORDED, Answer, Case

STEPS, WIDTH = 3, 8
HEALTHY = Answer("healthy")


def layers():
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH))


def train(job, model, *, call=None, own_data=True, before_update=None, after_update=None, optimizer=None):
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = optimizer or torch.optim.SGD(trained, 0.1, foreach=False)
    torch.manual_seed(1 + job.rank * own_data)
    for _ in job.steps(model, optimizer, STEPS):
        optimizer.zero_grad()
        ((call or model)(torch.randn(4, WIDTH)) - torch.randn(4, WIDTH)).square().mean().backward()
        if before_update:
            before_update(trained)
        optimizer.step()
        if after_update:
            after_update(trained)


def clip_on(job, rank):
    return lambda weights: job.rank == rank and nn.utils.clip_grad_norm_(weights, 0.01, foreach=False)


def average(weights):
    for weight in weights:
        distributed.all_reduce(weight.grad, distributed.ReduceOp.SUM)


def clipped_on_one_rank(job):
    train(job, DistributedDataParallel(layers()), before_update=clip_on(job, 1))


def averaged_by_hand_and_clipped_on_one_rank(job):
    train(job, layers(), before_update=lambda weights: (average(weights), clip_on(job, 1)(weights)))


def bypassed_wrapper(job):
    inner = layers()
    wrapper = DistributedDataParallel(inner)
    train(job, wrapper.module)


def replicated_dtensors_with_own_data(job):
    mesh = init_device_mesh("cpu", (job.ranks,))
    model = distribute_module(layers(), mesh)
    train(job, model, call=lambda x: model(distributed.tensor.DTensor.from_local(x, mesh, [Replicate()])).to_local())


def frozen_part(job, own_seed):
    trained = DistributedDataParallel(layers())
    torch.manual_seed(5 + job.rank * own_seed)
    train(job, nn.Sequential(nn.Linear(WIDTH, WIDTH).requires_grad_(False), trained))


def optimizer_sharded_by_hand(job):
    """Each rank updates its own weights, and then sends them to the others."""
    model = DistributedDataParallel(layers())

    def exchange(weights):
        for number, weight in enumerate(weights):
            distributed.broadcast(weight.data, number % job.ranks)

    optimizer = torch.optim.SGD(list(model.parameters())[job.rank :: job.ranks], 0.1)
    train(job, model, optimizer=optimizer, after_update=lambda weights: (exchange(weights), model.zero_grad()))


class Sum(torch.autograd.Function):
    """Adds the ranks' values in one of the two passes."""

    @staticmethod
    def forward(ctx, x, in_forward):
        ctx.in_forward, x = in_forward, x.clone()
        if in_forward:
            distributed.all_reduce(x)
        return x

    @staticmethod
    def backward(ctx, gradient):
        gradient = gradient.clone()
        if not ctx.in_forward:
            distributed.all_reduce(gradient)
        return gradient, None


class HandMadeShards(nn.Module):
    """The norm and the head are copies. The inner norm and the adapter are shards that begin equal."""

    def __init__(self, rank, sums_gradients):
        super().__init__()
        self.sums_gradients, self.norm, self.head = sums_gradients, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH)
        torch.manual_seed(5 + rank)
        self.up, self.adapter = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH, bias=False)
        self.inner, self.down = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH)
        nn.init.zeros_(self.adapter.weight)

    def forward(self, x):
        shared = Sum.apply(self.norm(x), False) if self.sums_gradients else self.norm(x)
        return self.head(x + Sum.apply(self.down(self.inner(self.up(shared) + self.adapter(shared))), True))


@dataclass(frozen=True)
class TensorParallel:
    sums_gradients: bool = True
    only_head: bool = False

    def __call__(self, job):
        model = HandMadeShards(job.rank, self.sums_gradients)
        if self.only_head:
            model.requires_grad_(False).head.requires_grad_(True)
        train(job, model, own_data=False, before_update=average if self.only_head else None)


def warming_up(model):
    """The first update changes nothing."""
    optimizer = torch.optim.SGD(model.parameters(), 0.0)
    return {"optimizer": optimizer, "after_update": lambda weights: optimizer.param_groups[0].update(lr=0.1)}


class ShardedGain(nn.Module):
    """Most weights are copies. The two that it holds itself are shards that begin equal."""

    def __init__(self, rank):
        super().__init__()
        self.stem, self.head = layers(), layers()
        self.gain, self.decay = nn.Parameter(torch.ones(WIDTH)), nn.Parameter(torch.linspace(-1, 0, WIDTH))
        torch.manual_seed(5 + rank)
        self.up, self.down = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH, bias=False)

    def forward(self, x):
        hidden = self.up(Sum.apply(self.stem(x), False)) * self.gain * self.decay.exp()
        return self.head(Sum.apply(self.down(hidden), True))


def sharded_gain(job, warm_up=False):
    model = ShardedGain(job.rank)
    train(job, model, own_data=False, **(warming_up(model) if warm_up else {}))


class Experts(nn.Module):
    """Each rank has one expert. They all begin equal."""

    def __init__(self):
        super().__init__()
        self.stem, self.expert = layers(), nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH))

    def forward(self, x):
        x = self.stem(x)
        x = self.expert(all_to_all_single(torch.empty_like(x), x))
        return all_to_all_single(torch.empty_like(x), x)


def expert_parallel(job, warm_up=False, clipped_on=None):
    model = Experts()
    ignored = [name for name, _ in model.expert.named_parameters("expert")]
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, ignored)
    options = warming_up(model) if warm_up else {}
    train(job, DistributedDataParallel(model), before_update=clip_on(job, clipped_on), **options)


def average_kept_on_one_rank(job, frozen=False):
    """A frozen one has been updated before the first recorded step."""
    model = DistributedDataParallel(layers())
    kept = AveragedModel(layers()).requires_grad_(not frozen)

    def update(weights=()):
        if job.rank == 0:
            kept.update_parameters(model.module)

    if frozen:
        update()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    train(job, nn.ModuleList([model, kept]), call=model, optimizer=optimizer, after_update=update)


def parted(node, words="", rank=1):
    return Answer("fault", "divergence", rank, 0, node, words=words)


def local_sgd(job):
    model, (own_group, _) = DistributedDataParallel(layers()), distributed.new_subgroups(1)
    model.register_comm_hook(PostLocalSGDState(None, own_group, 1), post_localSGD_hook)
    inner = torch.optim.SGD(model.parameters(), 0.1)
    train(job, model, optimizer=PostLocalSGDOptimizer(inner, PeriodicModelAverager(3, 0)))


CASES = [
    Case("F8", "clipped-on-one-rank", clipped_on_one_rank, parted(r"0\.weight", "only some ranks clip"), 3, RECORDED),
    Case("F8", "averaged-then-clipped", averaged_by_hand_and_clipped_on_one_rank, parted(r"0\.weight"), 3, RECORDED),
    Case("F8", "inner-module", bypassed_wrapper, parted(r"0\.weight", "through its DDP wrapper"), 2, RECORDED),
    Case("F8", "replicated-dtensors", replicated_dtensors_with_own_data, parted(r"0\.weight"), 2, RECORDED),
    Case("F8", "frozen-own-seed", partial(frozen_part, own_seed=True), parted(r"0\.weight", "frozen"), 2, RECORDED),
    Case("F8", "partial-gradient", TensorParallel(sums_gradients=False), parted(r"^norm\."), 2, RECORDED),
    Case("F8", "clipped-beside-experts", partial(expert_parallel, clipped_on=1), parted(r"stem\."), 2, RECORDED),
    Case("Q5", "sharded-gain", sharded_gain, HEALTHY, 2, RECORDED),
    Case("Q5", "sharded-gain-warm-up", partial(sharded_gain, warm_up=True), HEALTHY, 2, RECORDED),
    Case("Q5", "ignored-experts", expert_parallel, HEALTHY, 2, RECORDED),
    Case("Q5", "ignored-experts-warm-up", partial(expert_parallel, warm_up=True), HEALTHY, 2, RECORDED),
    Case("Q5", "kept-average", average_kept_on_one_rank, HEALTHY, 2, RECORDED),
    Case("Q5", "kept-average-frozen", partial(average_kept_on_one_rank, frozen=True), HEALTHY, 2, RECORDED),
    Case("Q5", "frozen-one-seed", partial(frozen_part, own_seed=False), HEALTHY, 2, RECORDED),
    Case("Q5", "optimizer-sharded-by-hand", optimizer_sharded_by_hand, HEALTHY, 2, RECORDED),
    Case("Q5", "shards-that-begin-equal", TensorParallel(), HEALTHY, 2, RECORDED),
    Case("Q5", "local-sgd", local_sgd, HEALTHY, 2, RECORDED),
    Case("Q5", "frozen-shards", TensorParallel(only_head=True), HEALTHY, 2, RECORDED),
]
