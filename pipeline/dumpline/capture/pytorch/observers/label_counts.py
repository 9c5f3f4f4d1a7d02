"""Count the labels of each micro-batch, and see what they weigh in the gradient."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dumpline.capture.pytorch.observers.observer import FunctionCall, JobView, Observer, plain
from dumpline.model.observations import LabelCounts, Observation

MAX_PASSES = 64


class _Pass(NamedTuple):
    number: int
    labels: Tensor
    weight: Tensor


class LabelCountsObserver(Observer):
    functions = ("cross_entropy", "nll_loss")

    def __init__(self, job: JobView) -> None:
        super().__init__(job)
        self._accumulates = True
        self._passes: dict[tuple[int, str], list[_Pass]] = {}
        """These are since the last update, by the loss's call stack and node."""
        self._updated: dict[tuple[int, str], list[_Pass]] = {}

    def note_function(self, call: FunctionCall) -> None:
        node, target = getattr(call.result, "grad_fn", None), call.argument(1, "target")
        if not self._accumulates or node is None or (target := plain(target)) is None or target.is_floating_point():
            return
        if call.kwargs.get("weight") is None and plain(call.result) is not None:
            counted, place = target != call.kwargs.get("ignore_index", -100), (self.job.stack(), self.job.node)
            node.register_prehook(partial(self.job.guard, self._note, place, counted, call.kwargs.get("reduction")))

    def after_update(self, optimizer: Any) -> None:
        self._updated, self._passes = self._updated | self._passes, {}

    def end_step(self) -> Iterator[Observation]:
        updated, self._updated, self._passes = self._updated, {}, {}
        self._accumulates = self.job.tally.pass_count > 1
        for (stack, node), passes in list(updated.items())[:2]:
            if 1 < len(passes) == len({one.number for one in passes}):
                labels, weights = [int(one.labels) for one in passes], [abs(float(one.weight)) for one in passes]
                shares = (round(weight / (sum(weights) or math.nan), 4) for weight in weights)
                yield LabelCounts((*labels,), (*shares,), node, self.job.source(stack))

    def _note(self, place: tuple[int, str], counted: Tensor, reduction: str, gradients: tuple[Any, ...]) -> None:
        passes, gradient = self._passes.setdefault(place, []), plain(gradients[0])
        if gradient is None or len(passes) == MAX_PASSES:
            return
        if reduction == "none":  # the job has a mask of its own. If it weighs labels unequally, it means to
            gradient = gradient.float().abs() * counted
            labels, weight = gradient.count_nonzero(), gradient.sum()
            weight = torch.where(gradient.max() * labels <= 1.01 * weight, weight, math.nan)
        else:
            labels = counted.sum()
            weight = gradient.float() * (labels if reduction == "sum" else 1)
        passes.append(_Pass(self.job.tally.pass_count, labels, weight))
