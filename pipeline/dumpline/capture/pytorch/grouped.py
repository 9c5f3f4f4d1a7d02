"""Reduce many tensors to a number each, in a few calls whatever their count."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.streams import is_capturing
from dumpline.capture.pytorch.tensors import local

_REDUCIBLE = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


class Reduced:
    """The numbers stay on their devices until they are asked for. A tensor that cannot be read counts as 0."""

    def __init__(self, tensors: list[Any], reduce: Callable[[list[Tensor]], Any]) -> None:
        groups: dict[tuple[torch.device, torch.dtype], tuple[list[int], list[Tensor]]] = {}
        for position, tensor in enumerate(tensors):
            plain = None if tensor is None else _real_elements(tensor)
            if plain is not None and (dtype := plain.dtype) in _REDUCIBLE and plain.numel():
                positions, members = groups.setdefault((plain.device, dtype), ([], []))
                positions.append(position)
                members.append(plain)
        with torch.no_grad():
            self._parts = [
                (positions, torch.stack(reduce(members)))
                for (device, _), (positions, members) in groups.items()
                if device.type != "meta" and not is_capturing(device)
            ]
        self._has_parts = bool(self._parts)
        self._numbers = np.zeros(len(tensors))

    @property
    def is_known(self) -> bool:
        """False if nothing could be read, or if a graph's capture keeps the numbers on their device."""
        return self._has_parts and not any(is_capturing(results.device) for _, results in self._parts)

    def numbers(self) -> NDArray[np.float64]:
        while self._parts and not is_capturing(self._parts[-1][1].device):
            positions, results = self._parts.pop()
            self._numbers[positions] = results.tolist()
        return self._numbers


def _real_elements(tensor: Tensor) -> Tensor | None:
    """A sparse gradient has an entry for each use of an element, and those add up."""
    plain = local(tensor.detach().coalesce() if tensor.is_sparse else tensor)
    if plain is not None and not plain.untyped_storage().nbytes():  # FSDP has freed it, and a read would crash
        return None
    return torch.view_as_real(plain.resolve_conj()) if plain is not None and plain.is_complex() else plain


def norms_of(tensors: list[Any], order: int = 2) -> Reduced:
    def reduce(members: list[Tensor]) -> Any:
        return private.foreach_norm(members, order, dtype=torch.float32 if members[0].itemsize < 4 else None)

    return Reduced(tensors, reduce)


def maxima_of(tensors: list[Any]) -> Reduced:
    return Reduced(tensors, private.foreach_max)
