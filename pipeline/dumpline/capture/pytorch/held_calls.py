"""Hold what it takes to run a step's calls of the model again: their arguments, conditions and output gradients."""

from collections import deque
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dumpline.capture.pytorch.conditions import Conditions
from dumpline.capture.pytorch.module_tree import ModuleEntry
from dumpline.capture.pytorch.step_context import Guard
from dumpline.capture.pytorch.tensors import MAX_NESTING, local, tensors_in

MAX_HELD = 256


@dataclass(eq=False, slots=True)
class HeldCall:
    entry: ModuleEntry
    stack: int
    micro_batch: int
    conditions: Conditions
    training: bool
    arguments: Any = None
    """These are the positional arguments and the keywords."""
    versions: list[tuple[Tensor, int]] = field(default_factory=list)
    seeds: dict[int, Tensor | None] = field(default_factory=dict)
    """These are the gradients that its outputs got, by position. One that was too large to hold is None."""
    size: int = 0

    @property
    def is_intact(self) -> bool:
        return all(_version(tensor) == version for tensor, version in self.versions)


class HeldCalls:
    """The oldest calls are let go once the budget is spent, but never the latest, whose batch is alive anyway."""

    def __init__(self, budget: int, guard: Guard) -> None:
        self._budget, self._guard, self._size = budget, guard, 0
        self.calls: deque[HeldCall] = deque()

    def hold(self, entry: ModuleEntry, args: Any, kwargs: dict[str, Any], stack: int, micro_batch: int) -> HeldCall:
        tensors = tensors_in((*args, *kwargs.values()))
        placed = (tensor.device for tensor in (*tensors, next(entry.module.parameters(), None)) if tensor is not None)
        device = next((device for device in placed if device.type != "cpu"), torch.device("cpu"))
        call = HeldCall(entry, stack, micro_batch, Conditions(device), entry.module.training)
        memo: dict[int, Tensor] = {}
        call.arguments = _detached(args, memo), _detached(kwargs, memo)
        call.versions = [(tensor, _version(tensor)) for tensor in memo.values()]
        self.calls.append(call)
        self._charge(call, sum(map(_storage_bytes, memo.values())))
        return call

    def watch(self, call: HeldCall, outputs: list[Tensor]) -> None:
        for position, tensor in enumerate(outputs):
            if tensor.grad_fn is not None:
                hook = partial(self._guard, self._note_seed, call, position, tensor.output_nr)
                tensor.grad_fn.register_prehook(hook)

    def drop(self, calls: list[HeldCall]) -> None:
        for call in calls:
            self.calls.remove(call)
            self._size -= call.size
            call.arguments, call.versions, call.seeds = None, [], {}

    def _note_seed(self, call: HeldCall, position: int, number: int, gradients: tuple[Any, ...]) -> None:
        if call.arguments is None or (gradient := gradients[number]) is None:
            return
        size = _storage_bytes(gradient)
        fits = position not in call.seeds and call.size + size <= self._budget
        call.seeds[position] = gradient.detach() if fits else None
        self._charge(call, size * fits)

    def _charge(self, call: HeldCall, size: int) -> None:
        call.size += size
        self._size += size
        while len(self.calls) > 1 and (self._size > self._budget or len(self.calls) > MAX_HELD):
            self.drop([self.calls[0]])


def _detached(value: Any, memo: dict[int, Tensor], depth: int = 0) -> Any:
    """Copy the containers, which the call may change, and cut the tensors from their graph."""
    if isinstance(value, Tensor) and not isinstance(value, torch.nn.Parameter):
        if id(value) not in memo:
            memo[id(value)] = value.detach().requires_grad_() if value.grad_fn is not None else value
        return memo[id(value)]
    if depth < MAX_NESTING and type(value) in (tuple, list):
        return type(value)(_detached(item, memo, depth + 1) for item in value)
    if depth < MAX_NESTING and type(value) is dict:
        return {key: _detached(item, memo, depth + 1) for key, item in value.items()}
    return value


def _version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def _storage_bytes(tensor: Tensor) -> int:
    """A slice of a data set counts only for itself, since the job keeps the rest."""
    plain = local(tensor)
    return 0 if plain is None else int(plain.nbytes)
