"""Note a few elements of every call's result in one pass of the model, so that passes can be compared."""

import sys
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.overrides import TorchFunctionMode

from dumpline.capture.call_stacks import CallStacks
from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.module_tree import ModuleEntry
from dumpline.capture.pytorch.observers.observer import FunctionCall, plain
from dumpline.capture.pytorch.probes import functions
from dumpline.capture.pytorch.tensors import tensors_in

CALL_ELEMENTS, OUTPUT_ELEMENTS = 2_048, 1 << 18
MAX_CALLS, MAX_OUTPUTS = 8_000, 4

Key = tuple[str, str, int]
"""This is a module, a function, and how often that module has called it before."""


class Excerpt(NamedTuple):
    """These are a tensor's elements at places that depend only on its size."""

    shape: tuple[int, ...]
    values: NDArray[np.float32]

    def indices(self, dimension: int) -> NDArray[np.intp]:
        """Return each element's index along a dimension."""
        return np.unravel_index(_places(int(np.prod(self.shape)), len(self.values)), self.shape)[dimension]


class Call(NamedTuple):
    module: str
    function: str
    stack: int
    result: Excerpt | None
    operands: list[Excerpt | None]
    """These are its first two arguments, if it is one of `functions.INSPECTED`."""
    causal_length: int
    """This is the size of its causal mask, or 0."""


@dataclass(eq=False)
class Trace:
    calls: dict[Key, Call] = field(default_factory=dict)
    outputs: list[Excerpt] = field(default_factory=list)
    """These are what the model returned. If that is only a loss, they are what the loss was computed from."""
    epsilon: float = 0.0
    """This is the rounding of the coarsest type that was computed in."""


class Tracer(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, entry: ModuleEntry, stacks: CallStacks, caller: int, statistics: dict[Key, Any]) -> None:
        """All passes share the first one's BatchNorm `statistics`, which would otherwise hide any other mixing."""
        super().__init__()
        self._running, self._statistics, self._trace = [entry], statistics, Trace()
        self._stacks, self._caller, self._frame = stacks, caller, sys._getframe(1)
        self._counts: Counter[tuple[str, str]] = Counter()
        self._loss_inputs: list[Excerpt] = []
        self._last_results: list[Tensor] = []

    def enter(self, entry: ModuleEntry, module: Any, *given: Any) -> None:
        if module is entry.module:
            self._running.append(entry)

    def leave(self, entry: ModuleEntry, module: Any, frame: FrameType, *given: Any) -> None:
        if module is entry.module and len(self._running) > 1:
            self._running.pop()
            with private.DisableTorchFunction():
                results = [one for one in tensors_in(given[2:]) if one.is_floating_point() and one.numel() > 1]
            self._last_results = results[:1] or self._last_results

    def finish(self, returned: Any) -> Trace:
        with private.DisableTorchDispatch():
            outputs = _output_excerpts(tensors_in(returned)) or self._loss_inputs
            self._trace.outputs = outputs or _output_excerpts(self._last_results)
        return self._trace

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, module, kwargs = getattr(function, "__name__", ""), self._running[-1].name, kwargs or {}
        key, call = (module, name, self._counts[module, name]), FunctionCall(name, args, kwargs, None)
        self._counts[module, name] += 1
        with private.DisableTorchDispatch():
            given = [one for one in (*args, *kwargs.values()) if isinstance(one, Tensor)]
            operands = [_excerpt(one) for one in given[:2]] if name in functions.INSPECTED else []
            if functions.is_loss(name) and len(self._loss_inputs) < MAX_OUTPUTS:
                self._loss_inputs += _output_excerpts(given[:1])
        result = self._batch_norm(function, call, key) if name == "batch_norm" else function(*args, **kwargs)
        made = tensors_in(args[0] if name == "__setitem__" else result)
        if made and "empty" not in name and len(self._trace.calls) < MAX_CALLS:
            with private.DisableTorchDispatch():
                stack = self._stacks.of(sys._getframe(1), self._frame, self._caller)
                excerpt, length = _excerpt(made[0]), functions.causal_length(call)
            self._trace.calls[key] = Call(module, name, stack, excerpt, operands, length)
            if excerpt:
                self._trace.epsilon = max(self._trace.epsilon, torch.finfo(made[0].dtype).eps)
        return result

    def _batch_norm(self, function: Any, call: FunctionCall, key: Key) -> Any:
        if not call.argument(5, "training"):
            return function(*call.args, **call.kwargs)
        given, at = call.argument(0, "input"), 1 if function is torch.batch_norm else 3
        weight, bias = call.argument(at, "weight"), call.argument(at + 1, "bias")
        if key not in self._statistics:
            others = [dimension for dimension in range(given.ndim) if dimension != 1]
            moments = torch.var_mean(given.detach().float(), others, correction=0)
            self._statistics[key] = [moment.to((given if weight is None else weight).dtype) for moment in moments]
        variance, mean = self._statistics[key]
        return torch.nn.functional.batch_norm(given, mean, variance, weight, bias, eps=call.argument(7, "eps", 1e-5))


def _output_excerpts(tensors: list[Tensor]) -> list[Excerpt]:
    excerpts = (_excerpt(tensor, OUTPUT_ELEMENTS) for tensor in tensors[: 4 * MAX_OUTPUTS])
    return [excerpt for excerpt in excerpts if excerpt and len(excerpt.values) > 1][:MAX_OUTPUTS]


def _excerpt(given: Tensor, limit: int = CALL_ELEMENTS) -> Excerpt | None:
    if (tensor := plain(given)) is None or not (tensor.is_floating_point() and tensor.ndim):
        return None
    tensor = tensor.float() if tensor.itemsize == 1 else tensor
    if tensor.numel() > limit:
        tensor = tensor.take(torch.from_numpy(_places(tensor.numel(), limit)).to(tensor.device))
    return Excerpt(tuple(given.shape), tensor.to("cpu", torch.float32, copy=True).numpy().ravel())


@lru_cache(maxsize=32)
def _places(size: int, count: int) -> NDArray[np.int64]:
    """They are random, since any stride would fall in step with some dimension."""
    return np.arange(size) if size == count else np.random.default_rng(size).integers(size, size=count)
