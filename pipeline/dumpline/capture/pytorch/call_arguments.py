"""Note a call's whole argument list as plain JSON, so that it can be run again. No tensor is kept alive."""

import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import resolve_name

from dumpline.capture.pytorch import private
from dumpline.capture.step_record import RecordedNode

MAX_ITEMS = 1_000
MAX_NESTING = 4
_PLAIN = (type(None), bool, int, str)
_PREFIXES = {"linalg_": "torch.linalg.", "special_": "torch.special.", "fft_": "torch.fft."}


class CallArguments:
    """`document` gives the detail `call` of an offender's row."""

    __slots__ = (
        *("_args", "_function", "_kwargs", "_numbers", "_outputs", "_slots", "_tensors"),
        *("autocast", "call", "device", "forward", "inputs"),
    )

    def __init__(
        self, call: RecordedNode, function: Any, args: Sequence[Any], kwargs: dict[str, Any], read: list[Tensor | None]
    ) -> None:
        """`read` has the tensor of each input slot. Of any other tensor, only the type and shape count."""
        self.call, self.inputs, self._function = call, list(call.inputs), function
        self._slots = {id(tensor): slot for slot, tensor in enumerate(read)}
        self._numbers: dict[int, int] = {}
        self._tensors: list[tuple[int | None, torch.dtype, torch.Size, bool]] = []
        self._outputs: list[tuple[str, int] | None] = []
        self.device = "cpu"
        self.autocast: torch.dtype | None = None
        self.forward: CallArguments | None = None
        """For an autograd node, this is the call that made it, and the function is its name and its turn."""
        self._args = [self._encode(argument) for argument in args]
        self._kwargs = {name: self._encode(argument) for name, argument in kwargs.items()}

    def locate(self, outputs: Iterable[Tensor], returned: list[Tensor]) -> "CallArguments":
        """Note where each output is found: among the arguments, or among the tensors that the call returned."""
        places = {id(tensor): ("returned", at) for at, tensor in enumerate(returned)}
        for key in map(id, outputs):
            self._outputs.append(("written", self._numbers[key]) if key in self._numbers else places.get(key))
        return self

    def document(self) -> dict[str, Any]:
        tensors = [
            {"slot": slot, "dtype": _name(dtype), "shape": [*shape], "requires_grad": requires_grad}
            for slot, dtype, shape, requires_grad in self._tensors
        ]
        document = {"args": self._args, "kwargs": self._kwargs, "tensors": tensors, "outputs": self._outputs}
        if self.forward:
            return document | {"node": self._function, "forward": self.forward.document()}
        autocast = self.autocast and _name(self.autocast)
        return document | {"function": _public_name(self._function), "device": self.device, "autocast": autocast}

    def _encode(self, value: Any, depth: int = 0) -> Any:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if isinstance(value, Tensor):
            return self._encode_tensor(value)
        if isinstance(value, np.integer | np.bool_):
            return value.item()
        if isinstance(value, float | np.floating):
            return float(value) if math.isfinite(value) else {"float": json.dumps(float(value))}
        if isinstance(value, list | tuple) and len(value) <= MAX_ITEMS and depth < MAX_NESTING:
            items = [self._encode(item, depth + 1) for item in value]
            return items if kind is list else {"tuple": items}
        if kind is slice:
            return {"slice": [self._encode(end, MAX_NESTING) for end in (value.start, value.stop, value.step)]}
        if kind in (torch.dtype, torch.layout, torch.memory_format):
            return {"torch": _name(value)}
        if kind is torch.device or value is Ellipsis:
            return {kind.__name__: None}
        return None if kind is torch.Generator else {"unsupported": kind.__name__}

    def _encode_tensor(self, tensor: Tensor) -> Any:
        if tensor.layout is not torch.strided or tensor.is_nested:
            return {"unsupported": "sparse or nested tensor"}
        if (number := self._numbers.get(id(tensor))) is None:
            number = self._numbers[id(tensor)] = len(self._tensors)
            self._tensors.append((self._slots.get(id(tensor)), tensor.dtype, tensor.shape, tensor.requires_grad))
            if not tensor.is_cpu:
                self.device = tensor.device.type
        return {"tensor": number}


def item_of(argument: Any, at: int) -> Any:
    """Narrow an argument of a foreach call to a list of one item."""
    return [argument[at]] if isinstance(argument, list | tuple) else argument


def _name(constant: object) -> str:
    return str(constant).removeprefix("torch.")


def _public_name(function: Any) -> str:
    if isinstance(function, private.OpOverload | private.OpOverloadPacket):
        return f"torch.ops.{function}"
    name = str(getattr(function, "__name__", type(function).__name__))
    for prefix, space in _PREFIXES.items():
        if name.startswith(prefix):
            return space + name.removeprefix(prefix)
    for space, owner in (("torch", torch), ("torch.Tensor", Tensor), ("torch.nn.functional", torch.nn.functional)):
        if getattr(owner, name, None) is function:
            return f"{space}.{name}"
    return resolve_name(function) or name
