"""Copy the job's Python objects for a rerun, and tell afterwards whether the rerun has changed any."""

import contextlib
import copy
import enum
import logging
import os
import pickle
import random
import re
import threading
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module, Parameter

from dumpline.capture.pytorch.stand_in import LateCopy, StandIn

MAX_DEPTH = 8
MAX_ITEMS = 100_000
"""The items of a longer container are not copied, and an array of more elements can only be read."""
_ATOMS = (type(None), bool, int, float, complex, str, bytes)
_SHARED = (
    *(*_ATOMS, type, enum.Enum, range, slice, frozenset, type(...), PurePath, re.Pattern, types.ModuleType),
    *(np.generic, np.dtype, np.ufunc, logging.Logger, logging.LoggerAdapter, random.SystemRandom, weakref.ref),
    *(type(threading.Lock()), type(threading.RLock()), BaseException),
)
_WAITING = ("asyncio", "concurrent", "multiprocessing", "queue", "threading")
"""A copy of these packages' objects could wait for ever, for a thread that knows only the original."""
_METHODS = (types.BuiltinMethodType, types.MethodWrapperType)
_TORCH = os.path.dirname(torch.__file__) + os.sep
_OWN = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Copies:
    """Tensors become new leaves on the same memory. Modules stay themselves, and what cannot be copied is guarded."""

    def __init__(self) -> None:
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._checks: list[Callable[[], bool]] = []
        self.tensors: list[Tensor] = []
        self.modules: list[Module] = []

    @property
    def leaves(self) -> list[Tensor]:
        return [tensor for tensor in self.tensors if tensor.requires_grad and tensor.is_leaf]

    @property
    def have_changed(self) -> bool:
        return any(check() for check in self._checks)

    def of(self, value: Any, depth: int = 0) -> Any:
        if issubclass(type(value), _SHARED):
            return value
        if id(value) not in self._copies:
            barred = self.put(value, StandIn(LateCopy(value, may_copy=False)))  # which ends a cycle
            if issubclass(type(value), Module):
                self.modules.append(self.put(value, value))
            elif issubclass(type(value), Tensor):
                self.put(value, self._tensor(value))
            elif depth < MAX_DEPTH:
                try:
                    self.put(value, self._other(value, depth + 1))
                except (TypeError, AttributeError, RuntimeError):  # as a frozen dictionary raises
                    self.put(value, barred)
            else:  # it may yet be met by a shorter way
                return self._copies.pop(id(value))[1]
        return self._copies[id(value)][1]

    def put(self, value: Any, twin: Any) -> Any:
        self._copies[id(value)] = value, twin
        return twin

    def watch(self, attributes: dict[str, Any], names: list[str]) -> None:
        self._watch(lambda: [len(attributes), *map(attributes.get, names)])

    def _watch(self, contents: Callable[[], Iterable[Any]]) -> None:
        before = list(contents())
        self._checks.append(lambda: not _are_same(before, list(contents())))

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
        if issubclass(kind, random.Random | np.random.Generator | np.random.RandomState):
            twin = copy.deepcopy(value)
            self._watch(lambda: [pickle.dumps(twin)])
            return twin
        if issubclass(kind, np.ndarray) and not value.dtype.hasobject:
            return self._array(value)
        if issubclass(kind, tuple | list | dict | set | deque):
            return self._container(value, depth)
        if kind in (types.FunctionType, types.MethodType, partial, *_METHODS):
            return self._function(value, depth)
        if kind is object or _is_pytorchs_handle(kind) or hasattr(kind, "cache_info"):
            return value
        if kind.__module__.partition(".")[0] in _WAITING:
            return StandIn(LateCopy(value, may_copy=False))
        if _is_plain(kind):
            return self._object(value, depth)
        is_handle = issubclass(kind, Iterator) or hasattr(kind, "__del__")
        late = LateCopy(value, may_copy=not is_handle)
        self._checks.append(lambda: late.is_changed)
        return StandIn(late)

    def _array(self, array: Any) -> Any:
        if array.size > MAX_ITEMS:
            view = array.view()
            view.flags.writeable = False
            return view
        twin = array.copy()
        self._checks.append(lambda: twin.tobytes() != array.tobytes())
        return twin

    def _container(self, value: Any, depth: int) -> Any:
        is_flat = all(type(item) in _ATOMS for item in (value.values() if isinstance(value, dict) else value))
        if not is_flat and len(value) > MAX_ITEMS:
            return StandIn(LateCopy(value, may_copy=False))
        if isinstance(value, tuple):
            items = [] if is_flat else [self.of(item, depth) for item in value]
            return value if is_flat else value._make(items) if hasattr(value, "_make") else type(value)(items)
        twin = self.put(value, copy.copy(value))
        if not is_flat and not isinstance(value, set):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                twin[key] = self.of(item, depth)
        self._watch(lambda: [*twin, *twin.values()] if isinstance(twin, dict) else twin)
        return twin

    def _object(self, value: Any, depth: int) -> Any:
        kind: Any = type(value)
        twin = self.put(value, kind.__new__(kind))
        slots = [slot for base in kind.__mro__ if "__slots__" in vars(base) for slot in vars(base).values()]
        slots = [slot for slot in slots if isinstance(slot, types.MemberDescriptorType)]
        for slot, item in _filled(slots, value):
            slot.__set__(twin, self.of(item, depth))
        own = vars(twin) if kind.__dictoffset__ else {}
        own.update({name: self.of(item, depth) for name, item in vars(value).items()} if kind.__dictoffset__ else {})
        self._watch(lambda: [*own.values(), *(item for _, item in _filled(slots, twin))])
        return twin

    def _function(self, function: Any, depth: int) -> Any:
        """A function has state in what it is bound to, and in its closure."""
        if isinstance(function, partial):
            return partial(*self.of((function.func, *function.args), depth - 1), **self.of(function.keywords, depth))
        if isinstance(function, types.MethodType):
            return types.MethodType(function.__func__, self.of(function.__self__, depth))
        if isinstance(function, _METHODS):
            owner = self.of(function.__self__, depth)
            if owner is function.__self__ or type(function.__self__).__name__.startswith(("PyCapsule", "pybind11")):
                return function
            return lambda *args, **kwargs: getattr(owner, function.__name__)(*args, **kwargs)
        if not function.__closure__ or function.__code__.co_filename.startswith((_TORCH, _OWN)):
            return function
        fresh = [cell for cell in function.__closure__ if id(cell) not in self._copies]
        for cell in fresh:
            self.put(cell, types.CellType())
        cells = tuple(self._copies[id(cell)][1] for cell in function.__closure__)
        twin = types.FunctionType(function.__code__, function.__globals__, None, function.__defaults__, cells)
        twin.__kwdefaults__, twin.__dict__ = function.__kwdefaults__, dict(vars(function))
        self.put(function, twin)
        for cell in fresh:
            with contextlib.suppress(ValueError):  # it is empty
                own = self._copies[id(cell)][1]
                own.cell_contents = self.of(cell.cell_contents, depth)
                self._watch(partial(lambda cell: [cell.cell_contents], own))
        return twin


def _filled(slots: list[Any], owner: Any) -> Iterator[tuple[Any, Any]]:
    for slot in slots:
        with contextlib.suppress(AttributeError):
            yield slot, slot.__get__(owner)


def _are_same(before: list[Any], after: list[Any]) -> bool:
    return len(before) == len(after) and all(
        old is new or (type(old) is type(new) and type(old) in _ATOMS and old == new)
        for old, new in zip(before, after, strict=True)
    )


def _is_pytorchs_handle(kind: type) -> bool:
    """True for a dtype, a generator, a process group, an operator and the like, whose use the dispatcher sees."""
    module = kind.__module__ or ""
    return module in ("torch", "torch.cuda.streams") or module.startswith(
        ("torch._C", "torch._ops", "torch.distributed.")
    )


def _is_plain(kind: Any) -> bool:
    """True if an instance is nothing but its attributes."""
    is_written_in_python = bool(kind.__flags__ & (1 << 9)) and kind.__new__ is object.__new__
    return kind is types.SimpleNamespace or (is_written_in_python and not hasattr(kind, "__del__"))
