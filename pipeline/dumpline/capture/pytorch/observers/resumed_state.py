"""Note the weights and the optimizers' state that the job starts from, and state that it loses on the way."""

import math
from typing import Any
from weakref import WeakKeyDictionary

from torch import Tensor

from dumpline.capture.pytorch.observers.observer import JobView, Observer
from dumpline.capture.pytorch.weights import Weight
from dumpline.model.codec import digest
from dumpline.model.observations import Block, Observation, OptimizerState, Trainable

MAX_STATES = 16


class TrainableBlocks(Observer):
    def __init__(self, job: JobView) -> None:
        super().__init__(job)
        self._weights: list[Weight] | None = None
        self._found: list[Observation] = []

    def after_backward(self) -> None:
        if self._weights is None:
            self._note(self.job.weight_norms.measure(), is_start=True)

    def before_update(self, optimizer: Any) -> None:
        self.after_backward()

    def end_step(self) -> list[Observation]:
        if self._weights is not None and self._weights != self.job.weight_norms.trainable:
            self._note(self.job.weight_norms.measure(), is_start=False)
        found, self._found = self._found, []
        return found

    def _note(self, norms: dict[Weight, float], *, is_start: bool) -> None:
        job, self._weights, blocks = self.job, list(norms), []
        for number, (name, norm) in enumerate(zip(job.groups.names, job.groups.norms_of(norms), strict=False)):
            own = [weight for weight in norms if job.groups.number_of(weight.entry) == number]
            largest = max(own, key=lambda weight: weight.parameter.numel(), default=None)
            blocks.append(Block(name, largest.name if largest else "", len(own), float(f"{norm:.6g}")))
        self._found.append(Trainable((*blocks,), is_start, job.weight_norms.is_sampled, job.source()))


class OptimizerStates(Observer):
    def __init__(self, job: JobView) -> None:
        super().__init__(job)
        self._has_state: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()
        self._roles: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
        self._rates: dict[str, Any] = {}
        """These are the last learning rates, by the digest of the weights' names."""
        self._begun: dict[int, OptimizerState] = {}
        self._found: list[Observation] = []
        self._room = MAX_STATES

    def before_update(self, optimizer: Any) -> None:
        steps = _steps_of(optimizer) if self._room else None
        if not self._room or (optimizer in self._has_state and not (self._has_state[optimizer] and steps == 0)):
            return
        if weights := self.job.weights_of(optimizer):
            role = self._roles[optimizer] = digest(*(weight.name for weight in weights))
            was_reloaded = role in self._rates and self._have_moved(weights)
            rates = _rate_of(optimizer), self._rates.get(role)
            seen = type(optimizer).__name__, role, weights[0].name, steps, *rates, was_reloaded, self.job.source()
            self._begun[id(optimizer)] = OptimizerState(*seen)

    def after_update(self, optimizer: Any) -> None:
        has_state = self._has_state[optimizer] = _steps_of(optimizer) != 0
        if (seen := self._begun.pop(id(optimizer), None)) and has_state:
            self._found.append(seen)
        self._room -= bool(seen)
        if optimizer in self._roles:
            self._rates[self._roles[optimizer]] = _rate_of(optimizer)

    def end_step(self) -> list[Observation]:
        found, self._found = self._found, []
        return found

    def _have_moved(self, weights: list[Weight]) -> bool:
        before, now = self.job.weight_norms.latest, self.job.weight_norms.measure()
        known = (weight for weight in weights if weight in before and weight in now)
        return not all(math.isclose(before[weight], now[weight], rel_tol=1e-5) for weight in known)


def _steps_of(optimizer: Any) -> int | None:
    """Return 0 if it has no state, and None if that has no count that can be read without a wait."""
    states = (state for state in optimizer.state.values() if isinstance(state, dict))
    if not (state := next((state for state in states if any(kept is not None for kept in state.values())), None)):
        return 0
    return int(count) if (count := _on_host(state.get("step"))) is not None else None


def _rate_of(optimizer: Any) -> float | None:
    return _on_host(next((group.get("lr") for group in optimizer.param_groups), None))


def _on_host(number: Any) -> float | None:
    is_readable = type(number) is Tensor and number.is_cpu and number.numel() == 1
    return float(number) if is_readable or isinstance(number, int | float) else None
