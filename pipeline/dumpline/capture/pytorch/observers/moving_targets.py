"""Tell a job whose loss need not settle: one whose model makes its own data, or trains against another."""

from collections.abc import Iterator
from typing import Any, Literal

import torch

from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.module_tree import ModuleEntry
from dumpline.capture.pytorch.observers.observer import JobView, Observer
from dumpline.model.observations import MovingTarget, Observation

ROLLOUT_CALLS, FIRST_ROLLOUT_CALLS = 8, 32
"""So many calls with no gradient in a step are a rollout: in train mode, or in any mode before the first update."""
FADING, OFTEN = 0.95, 0.3


class MovingTargets(Observer):
    def __init__(self, job: JobView) -> None:
        super().__init__(job)
        self._is_trained: dict[ModuleEntry, bool] = {}
        self._calls = self._calls_in_train_mode = 0
        self._share = 0.0
        """This is the share of recent steps that had such a call."""
        self._last_update: tuple[int, int] | None = None
        """These are the id of the step's last optimizer, and the number of backward passes before it."""
        self._has_updated = self._has_told = False
        self._why: Literal["rollouts", "adversary"] | None = None

    def call_model(self, entry: ModuleEntry, args: Any, kwargs: dict[str, Any]) -> None:
        if (
            self._has_told
            or torch.is_grad_enabled()
            or not (private.is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
        ):
            return
        if entry not in self._is_trained:
            self._is_trained[entry] = any(weight.requires_grad for weight in entry.module.parameters())
        if self._is_trained[entry]:
            self._calls += 1
            self._calls_in_train_mode += entry.module.training

    def before_update(self, optimizer: Any) -> None:
        last, self._last_update = self._last_update, (id(optimizer), self.job.tally.pass_count)
        if last and last[0] != id(optimizer) and last[1] < self.job.tally.pass_count:
            self._why = "adversary"

    def end_step(self) -> Iterator[Observation]:
        self._share = FADING * self._share + (1 - FADING) * bool(self._calls)
        is_first_rollout = not self._has_updated and self._calls >= FIRST_ROLLOUT_CALLS
        if is_first_rollout or self._calls_in_train_mode >= ROLLOUT_CALLS or self._share > OFTEN:
            self._why = "rollouts"
        self._calls = self._calls_in_train_mode = 0
        self._has_updated, self._last_update = True, None
        if self._why and not self._has_told:
            self._has_told = True
            yield MovingTarget(self._why)
