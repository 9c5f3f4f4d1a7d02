"""Hold what it takes to run a step's calls of the model again: their arguments, conditions and output gradients."""

from collections import deque
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.conditions import Conditions
from dumpline.capture.pytorch.evidence_buffer import MAX_STORAGE_RATIO
from dumpline.capture.pytorch.module_tree import ModuleEntry
from dumpline.capture.pytorch.step_context import Guard
from dumpline.capture.pytorch.streams import is_capturing
from dumpline.capture.pytorch.tensors import MAX_NESTING, local, tensors_in

MAX_HELD = 256


@dataclass(eq=False, slots=True)
class HeldCall:
    entry: ModuleEntry
    stack: int
    micro_batch: int
    training: bool
    conditions: Conditions | None = None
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
        call = HeldCall(entry, stack, micro_batch, entry.module.training)
        if is_capturing(device) or private.peek_interpreter_stack() is not None:  # as under vmap
            return call
        memo = {id(tensor): self._kept(tensor) for tensor in tensors if not isinstance(tensor, torch.nn.Parameter)}
        call.conditions, call.arguments = Conditions(device), (_copied(args, memo), _copied(kwargs, memo))
        call.versions = [(tensor, _version(tensor)) for tensor in memo.values()]
        self.calls.append(call)
        self._charge(call, sum(map(_storage_bytes, memo.values())))
        return call

    def watch(self, call: HeldCall, outputs: list[Tensor]) -> None:
        for position, tensor in enumerate(outputs if call.conditions else ()):
            if tensor.grad_fn is not None:
                hook = partial(self._guard, self._note_seed, call, position, tensor.output_nr)
                tensor.grad_fn.register_prehook(hook)

    def drop(self, calls: list[HeldCall]) -> None:
        for call in calls:
            self.calls.remove(call)
            self._size -= call.size
            call.arguments, call.versions, call.seeds = None, [], {}

    def _kept(self, tensor: Tensor) -> Tensor:
        """Cut a tensor from its graph. A small view is copied, since it would keep its whole storage alive."""
        kept = tensor.detach()
        if type(kept) is Tensor and kept.layout is torch.strided and not kept.is_nested:
            is_small = _storage_bytes(kept) > MAX_STORAGE_RATIO * kept.nbytes and kept.nbytes <= self._budget
            kept = kept.clone() if is_small else kept
        return kept.requires_grad_(tensor.requires_grad)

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


def _copied(value: Any, memo: dict[int, Tensor], depth: int = 0) -> Any:
    """Copy the containers, which the call may change, and put the kept tensors in them."""
    if id(value) in memo:
        return memo[id(value)]
    if depth < MAX_NESTING and type(value) in (tuple, list):
        return type(value)(_copied(item, memo, depth + 1) for item in value)
    if depth < MAX_NESTING and type(value) is dict:
        return {key: _copied(item, memo, depth + 1) for key, item in value.items()}
    return value


def _version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def _storage_bytes(tensor: Tensor) -> int:
    plain = local(tensor)
    return 0 if plain is None else int(plain.untyped_storage().nbytes())
