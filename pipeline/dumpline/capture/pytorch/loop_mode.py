"""See the calls of PyTorch's functions that the job makes, and stay out of code that would notice."""

import os
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.patches import Patch

Watcher = Callable[[Any, Any, dict[str, Any]], Any]
"""A watcher is given a function with its arguments and keywords, and calls it."""
Listener = Callable[[Any, Any, dict[str, Any], Any], None]
"""A listener is given the same, and what the call returned."""


class LoopMode(TorchFunctionMode):  # type: ignore[misc]
    """A function mode works above the dispatcher, so every operator takes the same path as it would without.

    Two things do ask whether one is active: `torch.compile`, and the fused path of PyTorch's attention layers. The mode
    leaves before either looks.
    """

    def __init__(self) -> None:
        super().__init__()
        self._watcher: Watcher | None = None
        self._listener: Listener | None = None
        self._patches: list[Patch] = []
        self._busy, self._owner = False, os.getpid()

    def show_to(self, listener: Listener | None, watcher: Watcher | None = None) -> None:
        """It lies below the job's own modes, so that it can come and go while those are active."""
        if listener and not self._patches and _is_in_compiled_function():
            listener = None
        self._listener, self._watcher = listener, watcher if listener else None
        if self._busy or bool(listener) == bool(self._patches):
            return
        modes = [private.pop_mode() for _ in private.get_current_function_mode_stack()][::-1]
        modes = [mode for mode in modes if mode is not self]
        if listener:
            has_default_device = (
                bool(modes) and isinstance(modes[0], private.DeviceContext) and hasattr(modes[0], "old_device")
            )
            modes.insert(int(has_default_device), self)  # which must stay lowest
            self._patches.append(Patch(*private.BEFORE_COMPILED_CODE, self._before_compiled))
            self._patches.append(Patch(torch.backends.mha, "get_fastpath_enabled", self._before_attention))
        while self._patches and not listener:
            self._patches.pop().remove()
        for mode in modes:
            private.push_mode(mode)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._busy = True
        try:
            kwargs, listener = kwargs or {}, self._listener
            if listener is None or os.getpid() != self._owner:  # a data loader's fork inherits the mode
                return function(*args, **kwargs)
            result = self._watcher(function, args, kwargs) if self._watcher else function(*args, **kwargs)
            listener(function, args, kwargs, result)
            return result
        finally:
            self._busy = False

    def _before_compiled(self, original: Callable[..., Any], callback: Any) -> Any:
        if callback is not None:
            self._leave()
        return original(callback)

    def _before_attention(self, original: Callable[[], bool]) -> bool:
        if getattr(sys._getframe(2).f_locals.get("self"), "training", False) is not True:  # training has no fused path
            self._leave()
        return original()

    def _leave(self) -> None:
        if self in private.get_current_function_mode_stack():  # another thread's stack doesn't have it
            self.show_to(None)


private.hide_from_compiler(LoopMode.show_to, LoopMode._before_compiled)


def _is_in_compiled_function() -> bool:
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if private.is_compiled_call(frame.f_code):
            return True
    return False
