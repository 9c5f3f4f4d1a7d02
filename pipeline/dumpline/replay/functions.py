"""Find the function that a recording names, if it is one of PyTorch's that only compute with tensors."""

import inspect
import re
from functools import reduce
from typing import Any

import torch

from dumpline.replay.call import NARROW_CASTS, not_allowed

_IMPURE = re.compile(
    r"file|save|load|print|storage|resize|stream|_memory|assert|cache|_test_|retain|^_?backward$|^set(?:_|$)|^_foobar"
)
"""These operators reach files, the process's state or raw memory."""
_ARITHMETIC = ("add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow", "matmul")
_METHODS = {f"torch.Tensor.__{side}{name}__" for name in _ARITHMETIC for side in ("", "r", "i")}
_METHODS |= {"torch.Tensor.__setitem__", "torch.Tensor.double", "torch.Tensor.type", *NARROW_CASTS}


def resolve(name: str) -> Any:
    """The name must come from a parsed call, which allows only some namespaces. Raises CannotReplay."""
    try:
        function = reduce(getattr, name.split(".")[1:], torch)
    except (AttributeError, RuntimeError):
        raise not_allowed(name) from None
    if not (callable(function) and (name in _METHODS or _is_functional(name, function) or _is_aten(name, function))):
        raise not_allowed(name)
    return function


def _is_functional(name: str, function: Any) -> bool:
    """True for the public functions that `torch.nn.functional` builds out of operators."""
    is_public = name.startswith("torch.nn.functional.") and not name.rpartition(".")[2].startswith("_")
    return is_public and inspect.isfunction(function) and function.__module__ == "torch.nn.functional"


def _is_aten(name: str, function: Any) -> bool:
    if isinstance(function, torch._ops.OpOverload):
        return _is_pure(function)
    if name.startswith("torch.ops.") and not isinstance(function, torch._ops.OpOverloadPacket):
        return False
    packet = getattr(torch.ops.aten, getattr(function, "__name__", ""), None)
    if not isinstance(packet, torch._ops.OpOverloadPacket) or inspect.isclass(function):
        return False
    return any(_is_pure(getattr(packet, overload)) for overload in packet.overloads())


def _is_pure(operator: Any) -> bool:
    """TorchScript's built-ins, such as `save` and `manual_seed`, share the namespace but have no kernel."""
    space, _, label = operator._schema.name.partition("::")
    computes = "Tensor" in str(operator._schema) and torch._C._dispatch_has_kernel(operator.name())
    return bool(space == "aten" and computes and not _IMPURE.search(label))
