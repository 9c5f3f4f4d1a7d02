"""Find MindSpore's tensors among a call's arguments, and read them on the host."""

from collections.abc import Iterator, Mapping
from typing import Any

import ml_dtypes
import numpy as np
from mindspore import Tensor, bfloat16
from numpy.typing import NDArray

MAX_DEPTH = 4


def as_array(tensor: Any) -> NDArray[Any]:
    """On the CPU the array may share the tensor's memory. `asnumpy` fails on bfloat16 with some builds of NumPy."""
    if tensor.dtype == bfloat16:
        return np.frombuffer(tensor.get_bytes(), ml_dtypes.bfloat16).reshape(tensor.shape)
    array: NDArray[Any] = np.asarray(tensor.asnumpy())
    return array


def tensors_in(held: Any, depth: int = MAX_DEPTH) -> list[Any]:
    if isinstance(held, Tensor):
        return [held]
    if not (depth and isinstance(held, tuple | list | Mapping)):
        return []
    members = held.values() if isinstance(held, Mapping) else held
    return [tensor for member in members for tensor in tensors_in(member, depth - 1)]


def named_tensors(held: Any, name: str = "", depth: int = MAX_DEPTH) -> Iterator[tuple[str, Any]]:
    if isinstance(held, Tensor):
        yield name, held
    elif depth and isinstance(held, tuple | list | Mapping):
        for key, member in held.items() if isinstance(held, Mapping) else enumerate(held):
            yield from named_tensors(member, f"{name}.{key}" if name else str(key), depth - 1)
