"""Run the job's code for a probe, so that it leaves no trace."""

import contextlib
import inspect
import random
from collections import deque
from collections.abc import Iterable, Iterator
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from dumpline.capture.pytorch.conditions import Conditions
from dumpline.capture.pytorch.copies import Copies
from dumpline.capture.pytorch.fence import Abandoned, Fence
from dumpline.capture.pytorch.patches import Patch
from dumpline.capture.pytorch.rerun import apart_from_job
from dumpline.capture.pytorch.scratch import Scratch

_STATE = (
    *(list, dict, set, deque, SimpleNamespace, Tensor, Module),
    *(np.ndarray, random.Random, np.random.Generator, np.random.RandomState),
)
_MISSING = object()


class Sandbox(NamedTuple):
    arguments: Any
    fence: Fence


@contextlib.contextmanager
def sandbox(
    scratch: Scratch, model: Module, arguments: Any, conditions: Conditions, classes: Iterable[type]
) -> Iterator[Sandbox]:
    """The model, the arguments and what `classes` share between their calls are all copies meanwhile."""
    with (
        apart_from_job(conditions),
        _shared_state_lent(classes, scratch.copies),
        scratch.lent_to(model, arguments) as copied,
    ):
        fence, patch = Fence(scratch.copies.tensors), Patch(torch.autograd, "backward", _refuse_backward)
        try:
            with fence:
                yield Sandbox(copied, fence)
        finally:
            patch.remove()
            fence.undo()


def is_users(function: Any) -> bool:
    """False for the code of PyTorch and of other installed packages."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    return bool(code and package not in ("torch", "dumpline") and "-packages/" not in code.co_filename)


def _refuse_backward(*args: Any, **kwargs: Any) -> NoReturn:
    raise Abandoned("it would have run a backward pass of its own")


@contextlib.contextmanager
def _shared_state_lent(classes: Iterable[type], copies: Copies) -> Iterator[None]:
    """A `Function` has no instance, so it keeps its state in its class, in globals or in a closure."""

    def lent(value: Any) -> Any:
        if not issubclass(type(value), _STATE):
            return value
        twin = copies.of(value)
        return copies.put(twin, twin)  # another method may name it too

    with contextlib.ExitStack() as undo:
        for kind in dict.fromkeys(base for own in classes for base in own.__mro__):
            members = (getattr(member, "__func__", member) for member in vars(kind).values())
            methods = [inspect.unwrap(one) for one in members if type(one) is FunctionType and is_users(one)]
            if not methods:
                continue
            undo.callback(_restore_class, kind, dict(vars(kind)))
            for name, value in list(vars(kind).items()):
                if not name.startswith("__") and (twin := lent(value)) is not value:
                    setattr(kind, name, twin)
            for method in methods:
                for name in method.__globals__.keys() & method.__code__.co_names:
                    undo.callback(method.__globals__.__setitem__, name, value := method.__globals__[name])
                    method.__globals__[name] = lent(value)
                for cell in method.__closure__ or ():
                    with contextlib.suppress(ValueError):  # it is empty
                        undo.callback(setattr, cell, "cell_contents", value := cell.cell_contents)
                        cell.cell_contents = lent(value)
        yield


def _restore_class(kind: type, own: dict[str, Any]) -> None:
    for name in vars(kind).keys() - own.keys():
        delattr(kind, name)
    for name, value in own.items():
        if vars(kind).get(name, _MISSING) is not value:
            setattr(kind, name, value)
