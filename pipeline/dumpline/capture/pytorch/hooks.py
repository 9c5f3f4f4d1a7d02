"""Hooks on a model's modules, which come off again and don't travel with a copy of the model."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import Module

from dumpline.capture.pytorch.places import Place

Listener = Callable[..., None]


class Hook:
    def __init__(self, listener: Listener | None = None, place: Place | None = None) -> None:
        self._listener, self._place = listener, place

    def __call__(self, module: Module, *given: Any) -> None:
        # Compiled code is left as it is: a break in its graph would change what is fused, and so the rounding.
        if not torch.compiler.is_compiling() and self._listener:
            self._listener(self._place, module, sys._getframe(1), *given)

    def __reduce__(self) -> tuple[Any, ...]:
        return Hook, ()


class ModuleHooks:
    def __init__(self, root: Place, before: Listener, after: Listener) -> None:
        self._before, self._after = before, after
        self._handles: dict[Place, list[Any]] = {}
        self._fusing = [each for each in root.walk() if isinstance(each.module, torch.nn.TransformerEncoderLayer)]
        for place in root.walk():
            self._add(place)
        self.spare_fused_layers()

    def spare_fused_layers(self) -> None:
        """In evaluation, PyTorch's encoder layer takes a fused path with other rounding, unless it has hooks."""
        for layer in self._fusing:
            if layer.module.training != (layer in self._handles):
                for place in layer.walk():
                    self._add(place) if layer.module.training else self._take(place)

    def remove(self) -> None:
        for place in list(self._handles):
            self._take(place)

    def _add(self, place: Place) -> None:
        handles = self._handles.setdefault(place, [])
        for module in [] if handles else [*place.compiled, place.module]:
            if not isinstance(module, torch.jit.ScriptModule):
                # Innermost, so that FSDP has gathered the weights and the job's own hooks are outside the module.
                handles.append(module.register_forward_pre_hook(Hook(self._before, place), with_kwargs=True))
                after = Hook(self._after, place)
                handles.append(module.register_forward_hook(after, prepend=True, with_kwargs=True, always_call=True))

    def _take(self, place: Place) -> None:
        for handle in self._handles.pop(place, ()):
            handle.remove()
