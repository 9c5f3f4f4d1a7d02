"""Add up a step's loss, gradient norm, learning rate and times, at every level."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dumpline.capture.phases import Phases
from dumpline.capture.pulse import Pulse
from dumpline.capture.pytorch.grouped import Reduced, norms_of
from dumpline.capture.pytorch.streams import is_capturing
from dumpline.capture.pytorch.summary import summing_type
from dumpline.capture.pytorch.tensors import local, tensors_in
from dumpline.capture.pytorch.weights import Inventory, Weight
from dumpline.model.topology import Group
from dumpline.model.totals import Totals, spelt

MAX_LISTED = 64
MAX_PASSES = 1_024
"""A step's later losses are added to the last, and its later backward passes take the place of the last."""


class Loss(NamedTuple):
    tensor: Tensor
    micro_batch: int
    stack: int


class BackwardPass(NamedTuple):
    micro_batch: int
    weights: list[Weight]
    norms: Reduced
    """These are the norms of their gradients when it ended, which is before any clipping."""


class Tally:
    def __init__(self, inventory: Inventory, pulse: Pulse) -> None:
        self._inventory, self.phases = inventory, Phases(pulse)
        self.losses: list[Loss] = []
        self.passes: list[BackwardPass] = []
        self.pass_count = 0
        self._vectors: list[Tensor] = []
        """For each loss of several elements: their sum, and the least and the greatest of their gradient."""
        self._unreached: list[tuple[Weight, tuple[int, int]]] = []
        self._norms: dict[Weight, float] = {}
        self.scale: Any = None
        """This is the loss scale, if the job has one."""
        self._is_scaled = False
        self._lr: Any = None

    def note_loss(self, losses: Any, micro_batch: int, stack: int, scale: Any = None) -> None:
        """With a `scale`, backward will be called on that multiple of these tensors."""
        for tensor in tensors_in(losses) if scale is not None or not self._is_scaled else ():
            plain = local(tensor) if tensor.numel() == 1 else None
            if plain is not None and plain.numel() == 1 and not plain.is_meta and not is_capturing(plain.device):
                loss = plain.detach().reshape(()).clone()  # the job may go on to divide it in place
                if len(self.losses) == MAX_PASSES:
                    last = self.losses[-1].tensor  # a sum in 16 bits would soon stop growing
                    loss = last.to(torch.promote_types(last.dtype, torch.float32)) + loss.to(last.device)
                self.losses[MAX_PASSES - 1 :] = [Loss(loss, micro_batch, stack)]
        self._is_scaled = scale is not None
        self.scale = self.scale if scale is None else scale

    def before_backward(self, losses: Any, gradients: Any) -> None:
        self._unreached = [(weight, _stamp(weight)) for weight in self._inventory.weights if not weight.in_backward]
        if gradients is None or self._inventory.root.is_pipeline:
            return
        for loss, gradient in zip(tensors_in(losses), tensors_in(gradients), strict=False):
            is_plain = type(loss) is type(gradient) is Tensor and loss.is_floating_point() and not loss.is_nested
            if is_plain and loss.numel() > 1 and loss.dim() <= 2 and not (loss.is_meta or is_capturing(loss.device)):
                total = loss.detach().sum(dtype=summing_type(loss.dtype))
                self._vectors.append(torch.stack((total, *gradient.detach().aminmax())))

    def note_backward(self, micro_batch: int) -> None:
        for weight, stamp in self._unreached:
            weight.in_backward = _stamp(weight) != stamp
        reached = ((weight, weight.parameter.grad) for weight in self._inventory.weights if weight.in_backward)
        gradients = {weight: gradient for weight, gradient in reached if gradient is not None}
        weights, norms = list(gradients), norms_of(list(gradients.values()))
        self.passes[MAX_PASSES - 1 :] = [BackwardPass(micro_batch, weights, norms)]
        self.pass_count, self._norms = self.pass_count + 1, {}

    def note_update(self, optimizer: Any) -> None:
        self._lr = next((group.get("lr") for group in optimizer.param_groups), None)

    def forget_passes(self) -> None:
        """An optimizer is about to evaluate its closure afresh."""
        self.losses, self.passes, self._vectors, self._norms = [], [], [], {}

    def each_loss(self) -> list[float]:
        if not self.losses or is_capturing(self.losses[0].tensor.device):
            return []
        return [float(loss.tensor.real) for loss in self.losses]

    def loss(self) -> float | None:
        return sum(losses) if (losses := self.each_loss()) else None

    def gradient_norms(self) -> dict[Weight, float]:
        """Return each weight's as the last backward pass left it, unscaled."""
        if not self._norms and self.passes and (last := self.passes[-1]).norms.is_known:
            scale = (float(self.scale) if self.scale is not None else 1.0) or math.nan
            self._norms = dict(zip(last.weights, (last.norms.numbers() / scale).tolist(), strict=True))
        return self._norms

    def totals(self) -> Totals:
        whole, shards = list[float](), list[float]()
        for weight, norm in self.gradient_norms().items():
            if weight.sharded or self._inventory.root.is_pipeline:
                shards.append(norm * norm / _copies_of(weight))
            else:
                whole.append(norm * norm)
        is_readable = isinstance(self._lr, Tensor) and not is_capturing(self._lr.device)
        lr = float(self._lr) if is_readable or isinstance(self._lr, int | float) else math.nan
        losses = self.each_loss()
        loss = sum(losses) if losses else self._loss_of_vectors()
        return replace(
            self.phases.totals(),
            loss=None if loss is None else spelt(loss),
            grad_norm=spelt(math.sqrt(sum(whole)), 7) if whole else None,
            shard_norm=spelt(math.sqrt(sum(shards)), 7) if shards else None,
            lr=lr if math.isfinite(lr) else None,
            losses=tuple(spelt(one, 4) for one in losses[:MAX_LISTED]) if len(losses) > 1 else (),
        )

    def _loss_of_vectors(self) -> float | None:
        """A tensor whose elements all get the same gradient is a loss. Any other is an activation."""
        rows = [vector.tolist() for vector in self._vectors if not is_capturing(vector.device)]
        losses = [total * least for total, least, most in rows if 0 < least == most]
        return sum(losses) / (1.0 if self.scale is None else float(self.scale) or math.nan) if losses else None


def _stamp(weight: Weight) -> tuple[int, int]:
    """Return something that changes when a gradient is accumulated."""
    gradient = weight.parameter.grad
    return id(gradient), 0 if gradient is None else gradient._version


def _copies_of(weight: Weight) -> int:
    group = Group.parse(weight.layout.get("replicas"))
    return (len(group.listed) or math.prod(size for size, _ in group.axes)) if group else 1
