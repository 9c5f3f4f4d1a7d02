"""Decide which calls under `no_grad` are part of training, as a teacher's is, and which are evaluation.

Autograd doesn't track where their results go, so they are told apart by what is called, and how regularly.
"""

from collections import Counter
from typing import Any

from dumpline.capture.pytorch.module_tree import ModuleEntry
from dumpline.capture.pytorch.optimizer_hooks import held_by

NO_GRAD = "_no_grad"
MAX_IN_A_ROW = 4
"""A line that makes more calls with no backward pass between them is a loop of validation or generation."""

_Caller = tuple[ModuleEntry, int]
"""This is a module with the call stack that it was called from."""


class NoGradCalls:
    """Remembers the calls under `no_grad` from one step to the next."""

    def __init__(self, optimizers: list[Any]) -> None:
        self._optimizers = optimizers
        self._trained: dict[ModuleEntry, bool] = {}
        self._last_step: set[_Caller] | None = None
        self._this_step: set[_Caller] = set()
        self._in_a_row: Counter[_Caller] = Counter()
        self._loops: set[_Caller] = set()

    def may_train(self, entry: ModuleEntry) -> bool:
        """False for the whole model, and for a part that is being trained and has been put in eval mode."""
        if entry.path and entry not in self._trained:
            held = set[int]().union(*map(held_by, self._optimizers))
            self._trained[entry] = any(id(weight) in held for weight in entry.module.parameters())
        return bool(entry.path) and (entry.module.training or not self._trained[entry])

    def admit(self, entry: ModuleEntry, stack: int) -> bool:
        """Counts a call. It is part of training if the last recorded step made it too, or there was no such step."""
        line = entry, stack
        self._this_step.add(line)
        self._in_a_row[line] += 1
        if self._in_a_row[line] > MAX_IN_A_ROW:
            self._loops.add(line)
        return line not in self._loops and (self._last_step is None or line in self._last_step)

    def note_backward(self) -> None:
        self._in_a_row.clear()

    def end_step(self) -> None:
        self._last_step, self._this_step = self._this_step, set()
        self._in_a_row.clear()
