"""Follow one 16-bit copy of a weight that the job writes in each step, as it does a moving average."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dumpline.capture.pytorch.observers.observer import FunctionCall, JobView, Observer, plain
from dumpline.capture.pytorch.tensors import tensors_in
from dumpline.capture.pytorch.weights import Weight
from dumpline.model.observations import LaggingAverage, Observation

SAMPLED = 4_096
MAX_TWINS = 64
FIRST_GAP = 0.3
"""A tensor that is further than this from every weight when it is first written is no copy of one."""


class _Write(NamedTuple):
    address: int
    shape: torch.Size
    sample: Tensor
    stack: int
    cast_exactly: Any
    """True if wider values were copied in that needed no rounding, as when the job has rounded them stochastically."""


class Averages(Observer):
    functions = ("lerp_", "add_", "__iadd__", "copy_", "__set__", "_foreach_lerp_", "_foreach_add_", "_foreach_copy_")

    def __init__(self, job: JobView) -> None:
        super().__init__(job)
        self._write: _Write | None = None
        self._before: Tensor | None = None
        self._twin: Weight | None = None

    def note_function(self, call: FunctionCall) -> None:
        if len(call.args) < 2 or (self.job.modules and torch.is_grad_enabled()):
            return
        for given, source in zip(tensors_in(call.args[0]), tensors_in(call.args[1]), strict=False):
            target = plain(given) if given.itemsize == 2 and given.dim() > 1 and given.grad_fn is None else None
            if target is None or not target.is_floating_point() or not self._is_followed(target):
                continue
            sample, wide = _sample(target), plain(source) if "copy" in call.name and source.itemsize > 2 else None
            exact = wide is not None and wide.shape == target.shape and (_sample(wide) == sample).all()
            self._write = _Write(target.data_ptr(), target.shape, sample.to(target.dtype), self.job.stack(), exact)
            return

    def end_step(self) -> Iterator[Observation]:
        write, before, self._write = self._write, self._before, None
        if not write or write.cast_exactly:
            return
        self._before = write.sample
        if before is None or before.shape != write.sample.shape or not self._twin:
            gaps = {weight: _gap(write.sample, weight) for weight in self._like(write.shape)[:MAX_TWINS]}
            self._twin = min(
                (weight for weight in gaps if gaps[weight] < FIRST_GAP), key=gaps.__getitem__, default=None
            )
        elif self._twin.parameter.shape == write.shape:
            name = next(
                (one.name for one in self.job.inventory.weights if _address(one.parameter) == write.address), ""
            )
            dtype, lost = str(before.dtype).removeprefix("torch."), float((before == write.sample).float().mean())
            gap = _gap(write.sample, self._twin)
            yield LaggingAverage(
                name, self._twin.name, dtype, round(gap, 4), round(lost, 4), self.job.source(write.stack)
            )

    def _is_followed(self, target: Tensor) -> bool:
        """It is the step's first that has a weight's shape, and is neither that weight nor its gradient."""
        if self._write:
            return bool(target.data_ptr() == self._write.address)
        alike = self._like(target.shape)
        own = (_address(tensor) for weight in alike for tensor in (weight.parameter, weight.parameter.grad))
        return bool(alike) and target.data_ptr() not in own

    def _like(self, shape: torch.Size) -> list[Weight]:
        """Return the weights of that shape that are changing. An average may well have `requires_grad` on."""
        weights = self.job.weight_norms.latest
        alike = (
            weight for weight in weights if weight.parameter.shape == shape and plain(weight.parameter) is not None
        )
        return [weight for weight in alike if not self.job.weight_norms.stood_still(weight)]


def _sample(tensor: Tensor) -> Tensor:
    return tensor[: -(-SAMPLED // tensor[0].numel())].flatten()[:SAMPLED].to(torch.float32, copy=True)


def _gap(sample: Tensor, weight: Weight) -> float:
    own = _sample(weight.parameter.detach()).to(sample.device)
    return float((own - sample).norm() / own.norm())


def _address(tensor: Tensor | None) -> int:
    own = plain(tensor)
    return 0 if own is None else int(own.data_ptr())
