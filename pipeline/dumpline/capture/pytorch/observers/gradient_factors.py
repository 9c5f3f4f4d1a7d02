"""See what the loop multiplies scaled or sharded gradients by, between backward and the update."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torch import Tensor
from torch.amp import GradScaler

from dumpline.capture.call_stacks import NOWHERE
from dumpline.capture.pytorch.grouped import Reduced, norms_of
from dumpline.capture.pytorch.observers.observer import FunctionCall, JobView, Observer, operator_of
from dumpline.capture.pytorch.optimizer_hooks import held_by
from dumpline.capture.pytorch.patches import Patch
from dumpline.capture.pytorch.saved import saved_by
from dumpline.capture.pytorch.tensors import tensors_in
from dumpline.capture.pytorch.weights import Weight
from dumpline.model.observations import Observation, ScaledGradient, ShardFactor

LEAST_SCALE = 128
EVEN = 1.01
"""Factors that are this close are one, but for rounding."""


class _Update(NamedTuple):
    weights: list[Weight]
    after_backward: Reduced
    before_unscaling: Reduced | None
    at_update: Reduced
    scale: Any
    is_fused: bool
    """True if the optimizer unscales the gradients itself."""
    stack: int


class GradientFactors(Observer):
    functions = (
        *("mul_", "div_", "clamp_", "__imul__", "__itruediv__", "__idiv__"),
        *("_foreach_mul_", "_foreach_div_", "_foreach_clamp_min_"),
    )

    def __init__(self, job: JobView) -> None:
        super().__init__(job)
        self._static_scale = 0.0
        self._stack: int | None = None
        """This is where the loop first wrote in place after backward. It is None until a backward pass ends."""
        self._unscaling: dict[int, Reduced] = {}
        self._updates: list[_Update] = []

    def attach(self) -> list[Any]:
        return [Patch(GradScaler, "unscale_", self._unscale)]

    def before_backward(self, losses: list[Tensor]) -> None:
        if self.job.is_detailed and self.job.tally.scale is None:
            self._static_scale = _scale_of(losses[0].grad_fn) if losses else 0.0

    def after_backward(self) -> None:
        self._stack = NOWHERE

    def note_function(self, call: FunctionCall) -> None:
        if self._stack == NOWHERE and any(tensor.dim() for tensor in tensors_in(call.args[0])[:1]):
            self._stack = self.job.stack()

    def before_update(self, optimizer: Any) -> None:
        job, scale = self.job, self.job.tally.scale
        if not (job.is_detailed and job.tally.passes) or len(self._updates) == 2:
            return
        weights, backward = job.weights_of(optimizer), job.tally.passes[-1]
        if scale is not None or self._static_scale or any(weight.sharded for weight in weights):
            stack = job.stack() if self._stack in (None, NOWHERE) else self._stack
            is_fused = getattr(optimizer, "grad_scale", None) is not None
            norms = self._unscaling.pop(id(optimizer), None), self._norms(optimizer)
            scale = None if scale is None else scale.clone()
            self._updates.append(_Update(backward.weights, backward.norms, *norms, scale, is_fused, stack or 0))

    def end_step(self) -> Iterator[Observation]:
        updates, self._updates, self._unscaling, self._stack = self._updates, [], {}, None
        for update in updates:
            before, after = update.after_backward.numbers(), update.at_update.numbers()
            if not (held := (before > 0) & (after > 0)).any():
                continue
            source = self.job.source(update.stack)
            if update.scale is not None or self._static_scale:
                yield self._scaled(update, held, source)
            sharded = [at for at, weight in enumerate(update.weights) if weight.sharded]
            factors = [float(after[at] / before[at]) for at in sharded if held[at]]
            if len(factors) > 1 and max(factors) <= EVEN * min(factors):
                yield ShardFactor(update.weights[sharded[0]].name, factors[0], source)

    def _scaled(self, update: _Update, held: Any, source: str | None) -> ScaledGradient:
        has_scaler = update.scale is not None
        scale, before = float(update.scale) if has_scaler else self._static_scale, update.after_backward.numbers()
        at_update = math.hypot(*update.at_update.numbers()[held]) / (scale if update.is_fused else 1.0)
        given = math.hypot(*update.before_unscaling.numbers()[held]) / scale if update.before_unscaling else None
        given = at_update if update.is_fused else given
        name = update.weights[int((before * held).argmax())].name
        return ScaledGradient(scale, math.hypot(*before[held]) / scale, given, at_update, has_scaler, name, source)

    def _norms(self, optimizer: Any) -> Reduced:
        """Return them in the order of the last backward pass's. Those of other optimizers' weights count as zero."""
        held, reached = held_by(optimizer), self.job.tally.passes[-1].weights
        return norms_of([weight.parameter.grad if id(weight.parameter) in held else None for weight in reached])

    def _unscale(self, original: Callable[..., Any], scaler: Any, optimizer: Any) -> Any:
        self.job.guard(self._note_unscaling, optimizer)
        return original(scaler, optimizer)

    def _note_unscaling(self, optimizer: Any) -> None:
        if self.job.is_detailed and self.job.tally.passes and self.job.tally.scale is not None:
            self._unscaling[id(optimizer)] = self._norms(optimizer)


def _scale_of(node: Any) -> float:
    """Return the power of two by which the job has multiplied its loss, or 0."""
    factor = saved_by(node, "other") if operator_of(node) == "Mul" else None
    scale = float(factor) if factor is not None and factor.is_cpu and factor.numel() == 1 else 0.0
    return scale if scale >= LEAST_SCALE and math.frexp(scale)[0] == 0.5 else 0.0
