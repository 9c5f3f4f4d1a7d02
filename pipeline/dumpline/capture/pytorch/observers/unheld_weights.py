"""Find the weights that get gradients and are in no optimizer."""

import gc
from collections.abc import Iterator
from typing import Any

import torch

from dumpline.capture.call_stacks import NOWHERE
from dumpline.capture.pytorch.observers.observer import JobView, Observer, names_of
from dumpline.capture.pytorch.optimizer_hooks import held_by
from dumpline.capture.pytorch.weights import Weight
from dumpline.model.observations import Observation, UnheldWeights

MAX_SEARCHES = 4
"""Searching the heap for other optimizers takes some tens of milliseconds."""


class UnheldWeightsObserver(Observer):
    def __init__(self, job: JobView) -> None:
        super().__init__(job)
        self._held: set[int] = set()
        self._since: dict[Weight, int] = {}
        self._idle: dict[int, int] = {}
        """For each optimizer, this counts the tensors that the model lacks, and that have no gradient."""
        self._has_masters = self._has_told = False
        self._searches, self._stack = 0, NOWHERE

    def before_update(self, optimizer: Any) -> None:
        if not self.job.is_detailed:
            return
        self._held |= held_by(optimizer)
        own = {id(weight.parameter) for weight in self.job.weights_of(optimizer)}
        others = [tensor for group in optimizer.param_groups for tensor in group["params"] if id(tensor) not in own]
        self._idle[id(optimizer)] = sum(tensor.requires_grad and tensor.grad is None for tensor in others)
        self._has_masters |= not own and any(tensor.grad is not None for tensor in others)
        self._stack = self.job.stack()

    def end_step(self) -> Iterator[Observation]:
        idle, self._idle = self._idle, {}
        if not idle or self._has_masters:
            return
        reached = dict.fromkeys(weight for backward in self.job.tally.passes for weight in backward.weights)
        unheld = [weight for weight in reached if weight.in_model and id(weight.parameter) not in self._held]
        if not self._since.keys() >= set(unheld):
            unheld = self._in_no_optimizer(unheld)
        self._since = {weight: self._since.get(weight, self.job.step) for weight in unheld}
        still = [weight for weight in unheld if self.job.weight_norms.stood_still(weight)]
        if still or self._has_told:
            since = min((self._since[weight] for weight in still), default=self.job.step)
            yield UnheldWeights(names_of(still), len(still), since, sum(idle.values()), self.job.source(self._stack))
        self._has_told = bool(still)

    def _in_no_optimizer(self, weights: list[Weight]) -> list[Weight]:
        if self._searches == MAX_SEARCHES:
            return [weight for weight in weights if weight in self._since]
        self._searches += 1
        for found in gc.get_objects():
            if issubclass(type(found), torch.optim.Optimizer):
                self._held |= held_by(found)
        return [weight for weight in weights if id(weight.parameter) not in self._held]
