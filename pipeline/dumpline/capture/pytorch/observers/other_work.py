"""Tell a step that does other work than the last: another task, a far smaller batch, or weights that were loaded."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from dumpline.capture.pytorch.module_tree import ModuleEntry
from dumpline.capture.pytorch.observers.observer import JobView, Observer
from dumpline.capture.pytorch.patches import Patch
from dumpline.capture.pytorch.tensors import tensors_in
from dumpline.model.observations import Observation, OtherWork

KEPT_STEPS = 32
MAX_TASKS = 4
"""Steps that differ in more ways than this do so by chance, as when layers are dropped or experts are idle."""
SHORT = 0.5


class OtherWorkObserver(Observer):
    def __init__(self, job: JobView) -> None:
        super().__init__(job)
        self._tasks: deque[int] = deque(maxlen=KEPT_STEPS)
        self._sizes: deque[int] = deque(maxlen=KEPT_STEPS)
        self._losses: set[str] = set()
        self._samples: list[int] = []
        self._was_loaded = False

    def attach(self) -> list[Any]:
        return [Patch(torch.nn.Module, "load_state_dict", self._load)]

    def call_model(self, entry: ModuleEntry, args: Any, kwargs: dict[str, Any]) -> None:
        if torch.is_grad_enabled():
            given = (
                tensor for tensor in tensors_in((*args, *kwargs.values())) if tensor.dim() and not tensor.is_nested
            )
            self._samples += [first.shape[0]] if (first := next(given, None)) is not None else []

    def before_backward(self, losses: list[Tensor]) -> None:
        self._losses.update(loss.grad_fn.name() for loss in losses if loss.grad_fn is not None)

    def end_step(self) -> Iterator[Observation]:
        losses, samples, was_loaded = self._losses, self._samples, self._was_loaded
        self._losses, self._samples, self._was_loaded = set(), [], False
        if was_loaded and self._tasks:
            yield OtherWork("reload")
        if passes := self.job.tally.passes:
            self._tasks.append(hash((frozenset(losses), *passes[-1].weights)))
            if len(self._tasks) > 1 and self._tasks[-1] != self._tasks[-2] and len(set(self._tasks)) <= MAX_TASKS:
                yield OtherWork("task")
        if samples:
            self._sizes.append(min(samples))
            if self._sizes[-1] <= SHORT * sorted(self._sizes)[len(self._sizes) // 2]:
                yield OtherWork("short batch")

    def _load(self, original: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A teacher or a target network that the optimizer doesn't train is loaded all the time."""
        trained = {id(weight.parameter) for weight in self.job.inventory.weights if weight.in_backward}
        self._was_loaded |= any(id(parameter) in trained for parameter in module.parameters())
        return original(module, *args, **kwargs)
