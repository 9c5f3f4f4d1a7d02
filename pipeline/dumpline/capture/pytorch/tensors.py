"""Find the plain tensors in what a call takes and returns, and reach their memory."""

import ctypes
import dataclasses
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dumpline.capture.pytorch import private
from dumpline.errors import UnsupportedDtype
from dumpline.kernel.dtypes import ITEMSIZE, elements

DTYPES = {getattr(torch, name): name for name in ITEMSIZE if hasattr(torch, name)}
MAX_NESTING = 4
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_PLAIN = (Tensor, torch.nn.Parameter)
Owner = TypeVar("Owner")

_MEMORY = memoryview((ctypes.c_char * (sys.maxsize // 2)).from_address(0)).toreadonly().cast("B")
"""This is the address space. A slice of it reaches a tensor's bytes many times faster than `Tensor.numpy` does."""


def named_tensors(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Tensor]]:
    """Yield the tensors in nested tuples, lists, mappings and dataclasses, each with its path."""
    if isinstance(value, Tensor):
        yield name, value
        return
    if depth == MAX_NESTING:
        return
    items: Any = ()
    if isinstance(value, tuple | list):
        items = enumerate(value)
    elif isinstance(value, Mapping):
        items = value.items()
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        items = ((field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value))
    for key, item in items:
        if item is not None and type(item) not in (int, float, bool, str):
            yield from named_tensors(item, f"{name}.{key}" if name else str(key), depth + 1)


def tensors_in(value: Any) -> list[Tensor]:
    return [value] if isinstance(value, Tensor) else [tensor for _, tensor in named_tensors(value)]


def local(tensor: Tensor) -> Tensor | None:
    """Return this rank's elements as a strided tensor: a DTensor's shard, or a sparse or nested tensor's values.

    Under `vmap` they are those of all samples together.
    """
    if private.is_functorch_wrapped_tensor(tensor):
        return None if private.is_functional_tensor(tensor) else local(private.get_unwrapped(tensor))
    if type(tensor) not in _PLAIN:
        if hasattr(tensor, "trigger_wait"):  # a collective's result, whose memory `InFlight` keeps track of
            return local(tensor.elem)
        for name in ("_local_tensor", "_values"):
            if isinstance(inner := getattr(tensor, name, None), Tensor):
                return local(inner)
        if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__ or torch.nn.parameter.is_lazy(tensor):
            return None
    if tensor.layout is not torch.strided or tensor.is_nested:
        if tensor.is_mkldnn:
            return None
        return tensor.detach()._values() if tensor.is_sparse else tensor.detach().values()
    return tensor


def version_of(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def memory_of(tensor: Tensor, size: int) -> memoryview:
    """Return a tensor's bytes with no copy. They are valid only while its storage is."""
    start = tensor.data_ptr()
    if size and not 0 < start < len(_MEMORY):
        raise ValueError("a tensor has no memory")
    return _MEMORY[start : start + size]


def as_numpy(tensor: Tensor) -> NDArray[Any]:
    """Shares the memory of a tensor on the host. Raises UnsupportedDtype."""
    inner = getattr(tensor, "_local_tensor", tensor)
    plain = local(inner.trigger_wait() if hasattr(inner, "trigger_wait") else tensor)
    if plain is None or plain.dtype not in DTYPES or plain.is_meta:
        raise UnsupportedDtype(f"Can't measure a {type(tensor).__name__} of {tensor.dtype} on {tensor.device}.")
    with private.DisableFuncTorch():  # under `grad`, each result would be wrapped again
        plain = unexpanded(plain.detach()).cpu().resolve_conj().resolve_neg().expand(plain.shape)
        array: NDArray[Any] = plain.numpy() if plain.is_complex() else as_integers(plain).numpy()
    return array.view(np.dtype(elements(DTYPES[plain.dtype], b"").dtype))


def as_integers(tensor: Tensor) -> Tensor:
    """View the same bits as integers."""
    return tensor.view(_INTEGERS[tensor.element_size()])


def unexpanded(tensor: Tensor) -> Tensor:
    """Return a view in which each expanded dimension has a size of one."""
    strides = tensor.stride()
    if 0 not in strides:
        return tensor
    shape = [size if stride else min(size, 1) for size, stride in zip(tensor.shape, strides, strict=True)]
    return tensor.as_strided(shape, strides)


def kinds_apart(pairs: Iterable[tuple[Owner, Tensor]]) -> Iterable[tuple[list[Owner], list[Tensor]]]:
    """Split tensors and their owners by device and dtype, since a grouped call is only fast on one of each."""
    kinds: dict[object, tuple[list[Owner], list[Tensor]]] = {}
    for owner, tensor in pairs:
        owners, tensors = kinds.setdefault((tensor.device, tensor.dtype), ([], []))
        owners.append(owner)
        tensors.append(tensor)
    return kinds.values()


def first_bad_row(batch: Tensor) -> int:
    """Return the first row with NaN, else with Inf, else with the -Inf of a mask. This waits for the device."""
    rows = unexpanded(batch.detach())
    rows = rows.reshape(len(rows), -1)
    rows = rows.float() if rows.itemsize == 1 else rows
    return int((rows.isnan().any(1) * 4 + (rows == torch.inf).any(1) * 2).maximum(rows.isinf().any(1).long()).argmax())


@lru_cache(maxsize=4_096)
def extent(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, bool]:
    """Return how many elements of its storage a tensor spans, and whether it has each of those just once."""
    if 0 in shape:
        return 0, True
    span, dense = 1, True
    for stride, size in sorted(zip(strides, shape, strict=True)):
        dense &= size == 1 or stride == span
        span += (size - 1) * stride
    return span, dense


def byte_range(offset: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> tuple[int, int]:
    """Return where a tensor starts and stops in its storage."""
    return offset * dtype.itemsize, (offset + extent(shape, strides)[0]) * dtype.itemsize


def has_nan_or_inf(tensor: Tensor) -> bool:
    """True if it is seen to hold NaN or +Inf. One on an accelerator is not looked at, which would stall the job."""
    plain = None if getattr(tensor, "completed", True) is False else local(tensor)  # a collective may be writing it
    if plain is None or not (plain.is_cpu and plain.is_floating_point() and plain.itemsize > 1 and plain.numel()):
        return False
    return not unexpanded(plain.detach()).max() < torch.inf
