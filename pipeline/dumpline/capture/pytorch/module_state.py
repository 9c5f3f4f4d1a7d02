"""Remember the attributes and buffers that a model's own modules have as a call begins, which the call may change."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from dumpline.capture.pytorch.hooks import has_job_hooks
from dumpline.capture.pytorch.module_tree import ModuleEntry
from dumpline.capture.pytorch.tensors import tensors_in, version_of

COPIED_BYTES = 4 << 20
"""For each call, at most this much is copied of the tensors that the job writes in place."""
_STANDARD = frozenset(vars(Module())) - {"training"}
_MISSING = object()

Place = tuple[Module, str]


class ModuleState:
    """It refers to the values, and copies only those tensors that have been written since the call before."""

    def __init__(self, entry: ModuleEntry) -> None:
        self.attributes: dict[Module, dict[str, Any]] = {}
        self.buffers: dict[Module, dict[str, Any]] = {}
        self.copies: dict[int, tuple[Tensor, Tensor]] = {}
        """Each copied tensor is here by its id, with its copy."""
        self._versions: list[tuple[Tensor, int]] = []
        self._room = COPIED_BYTES
        for inner in entry.own_code:
            module = inner.module
            if inner is not entry and has_job_hooks(module._forward_pre_hooks):
                continue  # they may prepare its attributes, as `weight_norm` does, and a rerun has no hooks
            own = {name: value for name, value in vars(module).items() if name not in _STANDARD}
            self.attributes[module], self.buffers[module] = own, dict(module._buffers)
            for name, value in (*own.items(), *module._buffers.items()):
                if type(value) is Tensor:
                    self._note(inner, name, value)

    @property
    def is_intact(self) -> bool:
        return all(version_of(tensor) == version for tensor, version in self._versions)

    def reassigned(self) -> list[Place]:
        return [
            (module, name)
            for module, own in self.attributes.items()
            for name, value in vars(module).items()
            if name not in _STANDARD and own.get(name, _MISSING) is not value
        ]

    def kept_alive(self, reassigned: list[Place]) -> list[Tensor]:
        """Return the tensors that the model itself doesn't hold."""
        old = [tensor for module, name in reassigned for tensor in tensors_in(self.attributes[module].get(name))]
        for module, buffers in self.buffers.items():
            old += [one for name, one in buffers.items() if one is not None and module._buffers.get(name) is not one]
        return [*old, *(copy for _, copy in self.copies.values())]

    def restore(self, module: Module, state: dict[str, Any]) -> dict[str, Any]:
        """Return a module's `__dict__` as it was."""
        if module not in self.attributes:
            return state
        standard = {name: value for name, value in state.items() if name in _STANDARD}
        return standard | self.attributes[module] | {"_buffers": self.buffers[module]}

    def _note(self, entry: ModuleEntry, name: str, tensor: Tensor) -> None:
        version = version_of(tensor)
        is_written, entry.versions[name] = version != entry.versions.get(name), version
        is_plain = tensor.layout is torch.strided and not (tensor.requires_grad or tensor.is_nested)
        if is_written and is_plain and tensor.nbytes <= self._room:
            self._room -= tensor.nbytes
            self.copies[id(tensor)] = tensor, tensor.clone()
        else:
            self._versions.append((tensor, version))


def tensors_at(places: list[Place]) -> list[Tensor]:
    return [tensor for module, name in places for tensor in tensors_in(vars(module).get(name))]
