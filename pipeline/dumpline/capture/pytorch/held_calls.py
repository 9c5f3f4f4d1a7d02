"""Hold what it takes to run a step's calls of the model again: their arguments, state and output gradients."""

from collections import deque
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.conditions import Conditions
from dumpline.capture.pytorch.evidence_buffer import MAX_STORAGE_RATIO
from dumpline.capture.pytorch.module_state import ModuleState, Place, tensors_at
from dumpline.capture.pytorch.module_tree import ModuleEntry
from dumpline.capture.pytorch.step_context import Guard
from dumpline.capture.pytorch.streams import is_capturing
from dumpline.capture.pytorch.tensors import MAX_NESTING, local, tensors_in, version_of

MAX_HELD = 256
MAX_WALKED = 1_000
"""At most this many autograd nodes of the loop's code are looked at, for a loss or a call's arguments."""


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
    state: ModuleState | None = None
    numbers: range = range(0)
    """These are the sequence numbers of the autograd nodes that it made."""
    reassigned: list[Place] = field(default_factory=list)
    """The call set these attributes. The tensors there count as further outputs, as an auxiliary loss is."""
    exits: dict[tuple[int, int], int | None] = field(default_factory=dict)
    """These are the outputs by node and number. A further one has its position, until the loop is seen to read it."""
    has_side_exit: bool = False
    """True if the loop has read a tensor that the call made and did not return."""
    has_hidden_exit: bool = False
    """True if such a tensor is not among the further outputs either, so that a rerun cannot start from it."""

    @property
    def is_intact(self) -> bool:
        return all(version_of(tensor) == version for tensor, version in self.versions)


class HeldCalls:
    """The oldest calls are let go once the budget is spent, but never the latest, whose batch is alive anyway."""

    def __init__(self, budget: int, guard: Guard) -> None:
        self._budget, self._guard, self._size = budget, guard, 0
        self.calls: deque[HeldCall] = deque()
        self.read_by_loop: set[int] = set()
        """These are the ids of the leaves that get a gradient from code outside the calls, such as a penalty."""

    def hold(self, entry: ModuleEntry, args: Any, kwargs: dict[str, Any], stack: int, micro_batch: int) -> HeldCall:
        tensors = tensors_in((*args, *kwargs.values()))
        placed = (tensor.device for tensor in (*tensors, next(entry.module.parameters(), None)) if tensor is not None)
        device = next((device for device in placed if device.type != "cpu"), torch.device("cpu"))
        call = HeldCall(entry, stack, micro_batch, entry.module.training)
        if is_capturing(device) or private.peek_interpreter_stack() is not None:  # as under vmap
            return call
        memo = {id(tensor): self._kept(tensor) for tensor in tensors if not isinstance(tensor, torch.nn.Parameter)}
        call.conditions, call.arguments = Conditions(device), (_copied(args, memo), _copied(kwargs, memo))
        call.versions = [(tensor, version_of(tensor)) for tensor in memo.values()]
        self.note_read(tensors)
        call.state, call.numbers = ModuleState(entry), range(private.get_sequence_nr(), 0)
        self.calls.append(call)
        self._charge(call, sum(map(_storage_bytes, memo.values())))
        return call

    def watch(self, call: HeldCall, outputs: list[Tensor]) -> None:
        if not call.state:
            return
        call.numbers, call.reassigned = range(call.numbers.start, private.get_sequence_nr()), call.state.reassigned()
        for position, tensor in enumerate((*outputs, *tensors_at(call.reassigned))):
            if (node := tensor.grad_fn) is not None:
                is_returned = position < len(outputs)
                call.exits.setdefault((node._sequence_nr(), tensor.output_nr), None if is_returned else position)
                if is_returned:
                    node.register_prehook(partial(self._guard, self._note_seed, call, position, tensor.output_nr))
        if (size := sum(map(_storage_bytes, call.state.kept_alive(call.reassigned)))) > self._budget:
            call.state = None
        else:
            self._charge(call, size)

    def note_read(self, tensors: list[Tensor]) -> None:
        """Walk back through the loop's code that made these tensors, to see what it took from the model."""
        waiting = [(one.grad_fn, one.output_nr) for one in tensors if self.calls and one.grad_fn is not None]
        seen: set[Any] = set()
        while waiting and len(seen) < MAX_WALKED:
            node, number = waiting.pop()
            if type(node) is private.AccumulateGrad:
                self.read_by_loop.add(id(node.variable))
            elif call := self._maker_of(node._sequence_nr()):
                self._note_exit(call, node, number)
            elif node not in seen:
                seen.add(node)
                waiting += [edge for edge in node.next_functions if edge[0] is not None]
        for call in self.calls if waiting else ():
            call.has_hidden_exit = True

    def drop(self, calls: list[HeldCall]) -> None:
        for call in calls:
            self.calls.remove(call)
            self._size -= call.size
            call.arguments, call.state, call.versions, call.seeds = None, None, [], {}

    def _maker_of(self, number: int) -> HeldCall | None:
        latest = next((call for call in reversed(self.calls) if call.numbers.start <= number), None)
        return latest if latest and number in latest.numbers else None

    def _note_exit(self, call: HeldCall, node: Any, number: int) -> None:
        if (key := (node._sequence_nr(), number)) not in call.exits:
            call.has_side_exit = call.has_hidden_exit = True
        elif (position := call.exits[key]) is not None:
            call.has_side_exit, call.exits[key] = True, None
            node.register_prehook(partial(self._guard, self._note_seed, call, position, number))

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


def _storage_bytes(tensor: Tensor) -> int:
    plain = local(tensor)
    return 0 if plain is None else int(plain.untyped_storage().nbytes())
