"""Hold the arguments with which the job calls its own `autograd.Function`s."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.conditions import Conditions
from dumpline.capture.pytorch.observers.observer import plain
from dumpline.capture.pytorch.probes.sandbox import is_users

MAX_FUNCTIONS, MAX_VARIANTS = 32, 3
GLANCED_ELEMENTS = 1_024


class ApplyHook:
    """It lies below `Function.apply`, since a job often binds that to a name of its own before any recorder starts."""

    def __init__(self, before: Callable[..., None], after: Callable[..., None]) -> None:
        """`before` gets a class, its arguments and a list. `after` gets what that put in the list, and the result."""
        self.before, self.after = before, after
        _hooks.append(self)
        private.SingleLevelFunction.apply = classmethod(_apply)

    def remove(self) -> None:
        if self in _hooks:
            _hooks.remove(self)
            if not _hooks:
                del private.SingleLevelFunction.apply


_hooks: list[ApplyHook] = []


def _apply(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    hooks, notes = _hooks[-1:], list[Any]()
    for hook in hooks:
        hook.before(function, args, kwargs, notes)
    result = vars(private.FunctionBase)["apply"].__get__(None, function)(*args, **kwargs)
    for note in notes:
        hooks[0].after(note, result)
    return result


private.skip_code(_apply.__code__)


@dataclass(eq=False)
class HeldFunction:
    function: Any
    module: str
    arguments: list[Any]
    """Its tensors are copies."""
    conditions: Conditions
    trained: list[int]
    """These are the positions of the arguments that need a gradient."""
    glances: dict[int, Tensor] = field(default_factory=dict)
    """These are the first elements of each output that can get a gradient, by position."""
    used: set[int] = field(default_factory=set)
    """These outputs did get one. A `backward` may rightly ignore the others."""

    def note_outputs(self, result: Any) -> None:
        for position, tensor in enumerate(outputs_of(result)):
            if plain(tensor) is not None and tensor.is_floating_point() and tensor.grad_fn is not None:
                self.glances[position] = glance_at(tensor)
                tensor.grad_fn.register_prehook(partial(self._note_use, position, tensor.output_nr))

    def _note_use(self, position: int, number: int, gradients: tuple[Any, ...]) -> None:
        if gradients[number] is not None:
            self.used.add(position)


class FunctionCalls:
    def __init__(self, budget: int) -> None:
        self._room = budget
        self.held: dict[Any, dict[Any, HeldFunction]] = {}
        """For each class, this has its first few calls that differ in shapes or options."""
        self.refused: dict[Any, str] = {}

    def hold(self, module: str, function: Any, args: Any, kwargs: dict[str, Any]) -> HeldFunction | None:
        if not is_users(function.backward):
            return None
        variants = self.held.setdefault(function, {})
        trained = [at for at, one in enumerate(args) if isinstance(one, Tensor) and one.requires_grad]
        if not (trained and torch.is_grad_enabled()) or len(variants) >= MAX_VARIANTS:
            return None
        tensors = [one for one in args if isinstance(one, Tensor)]
        if kwargs or any(plain(one) is None or one.is_complex() for one in tensors):
            self.refused[function] = "its arguments are not all plain, real tensors given by position"
            return None
        variant = (*trained, *map(_sketch, args))
        if variant in variants:
            return None
        if (size := sum(one.nbytes for one in tensors)) > self._room or len(self.held) > MAX_FUNCTIONS:
            self.refused[function] = "there was no room to hold its arguments"
            return None
        self._room -= size
        copies = [one.detach().clone() if isinstance(one, Tensor) else one for one in args]
        held = variants[variant] = HeldFunction(function, module, copies, Conditions(tensors[0].device), trained)
        return held


def outputs_of(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def glance_at(tensor: Tensor) -> Tensor:
    return tensor.detach().flatten()[:GLANCED_ELEMENTS].to(torch.float32, copy=True)


def _sketch(argument: Any) -> Any:
    if isinstance(argument, Tensor):
        return tuple(argument.shape)
    return argument if type(argument) in (bool, int, float, str) else None
