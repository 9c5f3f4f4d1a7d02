"""Listen to the optimizers that update the model, and say when a step is over."""

import contextlib
import gc
import os
import sys
from typing import Any, Protocol

import torch
from torch.amp import GradScaler
from torch.nn import Module
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.patches import Patch
from dumpline.errors import BadArgument

MAX_WRAPPERS = 4
MAX_UPDATES_AWAITED = 8
"""After this many updates, an optimizer that holds other weights of the model and has not run is taken to be unused."""
_OPTIMIZER_FILE = os.path.join(os.path.dirname(torch.__file__), "optim", "optimizer.py")


class Listener(Protocol):
    def before_closure(self) -> None: ...
    def before_update(self, optimizer: Any, *, scaled: bool) -> None: ...
    def after_update(self, optimizer: Any) -> None: ...
    def after_scaler(self, scaler: Any, given: Any, optimizer: Any, stepped: bool) -> None: ...
    def between_updates(self) -> None: ...
    def end_step(self) -> None: ...


class OptimizerHooks:
    """A step ends with the last of the given optimizers. Until that has run, others may prove to stand in for it.

    The first step of such another one ends only when the next begins, because the job may be about to end it itself.
    """

    def __init__(self, given: list[Any], model: Module, listener: Listener) -> None:
        self.optimizers = [_innermost(optimizer) for optimizer in given]
        self._given, self._model, self._listener = list(self.optimizers), model, listener
        self.last = self.optimizers[-1] if given else None
        """This optimizer's update ends a step."""
        self.candidate: Any = None
        """This optimizer was not given, and its update may have ended the step."""
        self.resumed = False
        """True if an optimizer had state before its first update."""
        self._updates: dict[Any, int] = {}
        self._handles: list[Any] = []
        self._search: Any = None
        self._job_ends_steps = self._scaling = self._stepped = False

    @property
    def has_state(self) -> bool:
        return any(map(_has_state, self.optimizers))

    def attach(self) -> None:
        for optimizer in self.optimizers:
            self._hook(optimizer)
        self._search = register_optimizer_step_pre_hook(torch.compiler.disable(self._discover))
        self._handles += (self._search, Patch(GradScaler, "step", self._scaler_step))

    def detach(self) -> None:
        while self._handles:
            self._handles.pop().remove()

    def note_explicit_step(self) -> None:
        self._job_ends_steps, self.candidate = True, None

    def note_training_call(self) -> None:
        """The model is called with gradients on, so a candidate's update was the step's last, unless more are due."""
        if self._updates.get(self.candidate, 0) >= MAX_UPDATES_AWAITED or not self._awaits_another():
            self.last = self.candidate
            self._end_step()

    def _hook(self, optimizer: Any) -> None:
        self._handles.append(optimizer.register_step_pre_hook(torch.compiler.disable(self._before_update)))
        self._handles.append(optimizer.register_step_post_hook(torch.compiler.disable(self._after_update)))

    def _discover(self, optimizer: Any, *_: Any) -> None:
        if optimizer not in self.optimizers and self.last not in self._updates and self._stands_in(optimizer):
            self.optimizers.append(optimizer)
            self._hook(optimizer)

    def _stands_in(self, optimizer: Any) -> bool:
        """True if it updates the model, and all that the last given optimizer would have updated of it."""
        weights = set(map(id, self._model.parameters()))
        held = held_by(optimizer) & weights
        return bool(held) and (self.last is None or held_by(self.last) & weights <= held)

    def _awaits_another(self) -> bool:
        left = {id(weight) for weight in self._model.parameters() if weight.requires_grad}
        left = left.difference(*map(held_by, self._updates))
        others = (one for one in gc.get_objects() if issubclass(type(one), Optimizer)) if left else ()
        return any(one not in self._given and not left.isdisjoint(held_by(one)) for one in others)

    def _before_update(self, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A closure does the forward and backward pass, so the update begins after it."""
        if optimizer is self.candidate and not _is_inner_call(optimizer):
            self.note_training_call()
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if not callable(closure):
            self._begin_update(optimizer)
            return None

        def wrapped() -> Any:
            self._listener.before_closure()
            loss = closure()
            self._begin_update(optimizer)
            return loss

        return ((args[0], wrapped, *args[2:]), kwargs) if len(args) > 1 else (args, kwargs | {"closure": wrapped})

    def _begin_update(self, optimizer: Any) -> None:
        if optimizer not in self._updates:
            self._updates[optimizer] = 0
            self.resumed |= _has_state(optimizer)
        self._listener.before_update(optimizer, scaled=self._scaling)

    def _after_update(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if _is_inner_call(optimizer):
            return
        self._listener.after_update(optimizer)
        self._stepped = True
        if not self._scaling:
            self._end_update(optimizer)

    def _scaler_step(self, original: Any, scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        own = None
        with contextlib.suppress(BadArgument):  # it is none of ours
            self._discover(own := _innermost(optimizer))
        if not scaler.is_enabled() or own not in self.optimizers:
            return original(scaler, optimizer, *args, **kwargs)
        self._scaling, self._stepped = True, False
        try:
            result = original(scaler, optimizer, *args, **kwargs)
        finally:
            self._scaling = False
        self._listener.after_scaler(scaler, optimizer, own, self._stepped)
        self._end_update(own)
        return result

    def _end_update(self, optimizer: Any) -> None:
        self._updates[optimizer] = self._updates.get(optimizer, 0) + 1
        if optimizer is self.last and (optimizer in self._given or not self._job_ends_steps):
            self._end_step()
            return
        if optimizer not in self._given and self.last not in self._updates and not self._job_ends_steps:
            self.candidate = optimizer
        self._listener.between_updates()

    def _end_step(self) -> None:
        self.candidate = None
        self._search.remove()
        self._listener.end_step()


private.hide_from_compiler(OptimizerHooks._before_update, OptimizerHooks._after_update)


def _innermost(optimizer: Any) -> Any:
    """Wrappers, such as Lightning's or PyTorch's `PostLocalSGDOptimizer`, keep the optimizer that has hooks inside."""
    inner = optimizer
    for _ in range(MAX_WRAPPERS):
        named = getattr(inner, "optimizer", None)
        if named is None and isinstance(inner, Optimizer) and "_optimizer_step_pre_hooks" in vars(inner):
            return inner
        held = [one for one in getattr(inner, "__dict__", {}).values() if isinstance(one, Optimizer)]
        if named is None and len(held) != 1:
            break
        inner = held[0] if named is None else named
    raise BadArgument(
        f"The optimizer must be a PyTorch Optimizer, not a {type(optimizer).__name__}"
        + " that never ran Optimizer.__init__" * isinstance(optimizer, Optimizer)
        + "."
    )


def held_by(optimizer: Any) -> set[int]:
    return {id(weight) for group in getattr(optimizer, "param_groups", ()) for weight in group["params"]}


def _has_state(optimizer: Any) -> bool:
    """Some optimizers make their state at once, and give it a step count of 0."""
    with contextlib.suppress(Exception):  # an optimizer of the user's own can keep anything there
        state = next(filter(None, optimizer.state.values()), None)
        return bool(state and state.get("step", 1))
    return False


def _is_inner_call(optimizer: Any) -> bool:
    """True if a subclass's `step` has called its parent's, which runs the same hooks."""
    frame: Any = sys._getframe()
    calls = 0
    while frame := frame.f_back:
        code = frame.f_code
        if code.co_name == "wrapper" and code.co_filename == _OPTIMIZER_FILE:
            calls += frame.f_locals.get("self") is optimizer
    return calls > 1
