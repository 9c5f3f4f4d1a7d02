"""Give a model a copy of its state to work on for a while, so that running it leaves no trace."""

import contextlib
import copy
import enum
import random
from collections import OrderedDict, deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import DataParallel, Module, Parameter
from torch.nn.parallel import DistributedDataParallel

MAX_DEPTH = 6
MAX_ITEMS = 100_000
"""A longer container, or an array of more elements, is data that the model only reads."""
HOOK_TABLES = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_SHARED = (Module, type, enum.Enum, torch.optim.Optimizer, torch.utils.data.Dataset, torch.utils.data.DataLoader)


class Scratch:
    """Copies containers and plain objects. Their tensors become new leaves on the same memory."""

    def __init__(self) -> None:
        self._copies: dict[int, tuple[Any, Any]] = {}
        self.tensors: list[Tensor] = []

    @property
    def leaves(self) -> list[Tensor]:
        return [tensor for tensor in self.tensors if tensor.requires_grad and tensor.is_leaf]

    def copy(self, value: Any, depth: int = 0) -> Any:
        if id(value) not in self._copies:
            self._copies[id(value)] = value, value  # which ends a cycle
            if isinstance(value, Tensor):
                self._copies[id(value)] = value, self._tensor(value)
            elif depth < MAX_DEPTH and not isinstance(value, _SHARED):
                self._copies[id(value)] = value, self._other(value, depth + 1)
        return self._copies[id(value)][1]

    @contextlib.contextmanager
    def lent_to(self, model: Module) -> Iterator[None]:
        """Meanwhile the model has no hooks, and none of its parts is wrapped for data parallelism."""
        modules = [module for module in model.modules() if not isinstance(module, DistributedDataParallel)]
        for buffer in model.buffers():  # a kernel may write to one without saying so
            is_expanded = buffer.layout is torch.strided and 0 in buffer.stride()
            self._copies[id(buffer)] = buffer, buffer.data if is_expanded else buffer.detach().clone()
        states = [(module, vars(module), self._state_of(module)) for module in modules]
        tables = [getattr(torch.nn.modules.module, f"_global{name}") for name in HOOK_TABLES]
        hooks = [dict(table) for table in tables]
        try:
            for table in tables:
                table.clear()
            for module, _, scratch in states:
                object.__setattr__(module, "__dict__", scratch)
            yield
        finally:
            for module, own, _ in states:
                object.__setattr__(module, "__dict__", own)
            for table, own in zip(tables, hooks, strict=True):
                table.update(own)

    def _state_of(self, module: Module) -> dict[str, Any]:
        emptied = {name: OrderedDict[int, Any]() for name in vars(module) if name.startswith(HOOK_TABLES)}
        state = {name: self.copy(value) for name, value in vars(module).items() if name not in emptied} | emptied
        state.pop("_compiled_call_impl", None)
        for name, child in module._modules.items():
            if isinstance(child, DistributedDataParallel | DataParallel):
                state["_modules"][name] = child.module
        return state

    def _tensor(self, tensor: Tensor) -> Tensor:
        if type(tensor) not in (Tensor, Parameter):
            return tensor
        fresh = tensor.data
        if type(tensor) is Parameter:
            fresh = Parameter(fresh, tensor.requires_grad)
            vars(fresh).update({name: value for name, value in vars(tensor).items() if not isinstance(value, Tensor)})
        self.tensors.append(fresh.requires_grad_(tensor.requires_grad))
        return fresh

    def _other(self, value: Any, depth: int) -> Any:
        kind: Any = type(value)
        if isinstance(value, random.Random | np.random.Generator | np.random.RandomState):
            return value if isinstance(value, random.SystemRandom) else copy.deepcopy(value)
        if isinstance(value, np.ndarray):
            return value.copy() if value.size <= MAX_ITEMS else value
        if isinstance(value, tuple | list | dict | set | deque):
            return self._container(value, depth) if len(value) <= MAX_ITEMS else value
        if kind.__new__ is object.__new__ and hasattr(value, "__dict__") and _is_plain(kind):
            twin = object.__new__(kind)
            vars(twin).update({name: self.copy(item, depth) for name, item in vars(value).items()})
            return twin
        return value

    def _container(self, value: Any, depth: int) -> Any:
        if isinstance(value, tuple):
            items = [self.copy(item, depth) for item in value]
            return tuple(items) if type(value) is tuple else value._make(items) if hasattr(value, "_make") else value
        twin = copy.copy(value)
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if not isinstance(value, set):
                twin[key] = self.copy(item, depth)
        return twin


def _is_plain(kind: type) -> bool:
    """True if an instance is nothing but its attributes."""
    is_written_in_python = bool(kind.__flags__ & (1 << 9))
    return is_written_in_python and not hasattr(kind, "__del__") and not getattr(kind, "__slots__", ())
