"""Listen to the optimizers that update the model, and say when a step is over."""

import contextlib
import gc
import itertools
import os
import sys
from typing import Any, NamedTuple, Protocol
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch.amp import GradScaler
from torch.nn import Module
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from dumpline.capture.boundaries import Boundaries
from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.patches import Patch
from dumpline.errors import BadArgument

MAX_WRAPPERS = 4
MAX_UPDATES_AWAITED = 8
"""After this many updates, an optimizer that holds other weights of the model and has not run is taken to be unused."""
MAX_INNER_UPDATES = 128
"""This many updates by other optimizers can be one step, where the job may have an inner loop, as for a critic."""
_OPTIMIZER_FILE = os.path.join(os.path.dirname(torch.__file__), "optim", "optimizer.py")


class _Role(NamedTuple):
    """Optimizers that are made anew for the same work have the same role."""

    name: str
    weights: frozenset[int]


class Listener(Protocol):
    def before_closure(self, *, again: bool) -> None: ...
    def before_update(self, optimizer: Any, *, scaled: bool) -> None: ...
    def after_update(self, optimizer: Any) -> None: ...
    def after_scaler(self, scaler: Any, given: Any, optimizer: Any, stepped: bool) -> None: ...
    def between_updates(self) -> None: ...
    def end_step(self) -> None: ...
    def note_merged(self, trouble: str) -> None: ...


class OptimizerHooks:
    """A step ends with the last of the given optimizers. Others may prove to stand in for it, or to take its place.

    The first step of such another one ends only when the next begins, because the job may be about to end it itself.
    """

    def __init__(self, given: list[Any], model: Module, listener: Listener, boundaries: Boundaries) -> None:
        self._boundaries = boundaries
        self.optimizers = [_innermost(optimizer) for optimizer in given]
        self._given, self._model, self._listener = list(self.optimizers), model, listener
        self.last = self.optimizers[-1] if given else None
        """This optimizer's update ends a step."""
        self.candidate: Any = None
        """This optimizer's update may have ended the step."""
        self.resumed = False
        """True if an optimizer had state before its first update."""
        self._updates: dict[Any, int] = {}
        """This counts the updates since the search for the step's last optimizer began."""
        self._roles: WeakKeyDictionary[Any, _Role | None] = WeakKeyDictionary()
        """Of the optimizers that were not given, those that may train the model have one."""
        self._in_step: dict[_Role, int] = {}
        """This counts their updates in the step that is under way."""
        self._usual: dict[_Role, int] = {}
        """These are the most that each has had in an earlier step."""
        self._replaced: WeakSet[Any] = WeakSet()
        self._has_inner_loop = False
        """True once the last given optimizer has run after another had updated the model in the same step."""
        self._hooks: dict[Any, list[Any]] = {}
        self._handles: list[Any] = []
        self._steps = 0
        self._job_ends_steps = self._scaling = self._stepped = False

    @property
    def has_state(self) -> bool:
        return any(map(_has_state, self.optimizers))

    def attach(self) -> None:
        for optimizer in self.optimizers:
            self._hook(optimizer)
        search = register_optimizer_step_pre_hook(torch.compiler.disable(self._before_any_update))
        self._handles += (search, Patch(GradScaler, "step", self._scaler_step))

    def detach(self) -> None:
        for handle in (*self._handles, *(hook for hooks in self._hooks.values() for hook in hooks)):
            handle.remove()
        self._handles, self._hooks = [], {}

    def note_explicit_step(self) -> None:
        self._job_ends_steps, self.candidate, self._steps = True, None, self._steps + 1

    def note_training_call(self) -> None:
        """The model is called with gradients on."""
        if self.candidate:
            self._settle_candidate()

    def report_unended(self) -> None:
        """Say so if the step holds more updates than are usual, and its last optimizer has not come to end it."""
        for role, count in self._in_step.items() if not self._job_ends_steps else ():
            if count > max(1, self._usual.get(role, 0)):
                self._listener.note_merged(f"holds {count:,} updates by {role.name}, which was not known to end a step")

    def _settle_candidate(self) -> None:
        """Training goes on, so the candidate's update was the step's last, unless more are due."""
        if self._updates.get(self.candidate, 0) >= MAX_UPDATES_AWAITED or not self._awaits_another():
            self.last = self.candidate
            self._end_step()

    def _hook(self, optimizer: Any) -> None:
        self._hooks[optimizer] = [
            optimizer.register_step_pre_hook(torch.compiler.disable(self._before_update)),
            optimizer.register_step_post_hook(torch.compiler.disable(self._after_update)),
        ]

    def _before_any_update(self, optimizer: Any, *_: Any) -> None:
        """One that goes on updating while no step ends has taken over, though it shares no weight with the last."""
        role = None if optimizer is self.last else self._discover(optimizer)
        if not role or self._job_ends_steps or _is_inner_call(optimizer):
            return
        count = self._in_step[role] = self._in_step.get(role, 0) + 1
        is_patient = self._has_inner_loop or (self.last and not self._steps)
        if count > (MAX_INNER_UPDATES if is_patient else MAX_UPDATES_AWAITED) + 2 * self._usual.get(role, 0):
            self.report_unended()
            self._replace([one for one in self.optimizers if self._roles.get(one) not in self._in_step])
            self._follow(optimizer)
            self.last = optimizer

    def _discover(self, optimizer: Any) -> _Role | None:
        """Follow an optimizer that was not given, if it has a part in the steps."""
        if optimizer not in self._roles and optimizer not in self._given:
            held = self._weights_under(optimizer)
            may_train = held or not self._has_holder(set(map(id, self._model.parameters())))
            self._roles[optimizer] = _Role(type(optimizer).__name__, frozenset(held)) if may_train else None
            if held:
                self._consider(optimizer, held)
        return self._roles.get(optimizer)

    def _consider(self, optimizer: Any, held: set[int]) -> None:
        if not (self.last in self._updates or (self._job_ends_steps and self._updates)):
            if self.last is None or self._weights_under(self.last) <= held:
                self._follow(optimizer)
            return
        # One that runs just after the last given optimizer is first met in the second step, and replaces nothing.
        may_replace = self._steps > bool(self._given) and not self._has_inner_loop
        replaced = [one for one in self.optimizers if may_replace and held & self._weights_under(one)]
        self._replace(replaced)
        if replaced or not self._given:
            self._follow(optimizer)

    def _follow(self, optimizer: Any) -> None:
        if optimizer not in self._hooks:
            self.optimizers.append(optimizer)
            self._hook(optimizer)

    def _replace(self, old: list[Any]) -> None:
        """Those that were not given are let go, so that their state can be freed."""
        self._replaced.update(old)
        if self.last in old:
            self.last = None
        for optimizer in old:
            self._updates.pop(optimizer, None)
            if optimizer not in self._given:
                self.optimizers.remove(optimizer)
                self._roles.pop(optimizer, None)
                for hook in self._hooks.pop(optimizer):
                    hook.remove()

    def _weights_under(self, optimizer: Any) -> set[int]:
        """Return the ids of the model's weights that it updates, itself or through master copies of them all."""
        if held := held_by(optimizer).intersection(map(id, self._model.parameters())):
            return held
        trained = [weight for weight in self._model.parameters() if weight.requires_grad]
        own = [weight for group in optimizer.param_groups for weight in group["params"]]
        ids = set(map(id, trained))
        return ids if _size(own) == _size(trained) and not self._has_holder(ids) else set()

    def _awaits_another(self) -> bool:
        left = {id(weight) for weight in self._model.parameters() if weight.requires_grad}
        return self._has_holder(left.difference(*map(held_by, self._updates)))

    def _has_holder(self, weights: set[int]) -> bool:
        """True if an optimizer that is in use, or may come to be, holds any of these."""
        if any(not weights.isdisjoint(held_by(one)) for one in self._updates):
            return True
        others = (one for one in gc.get_objects() if issubclass(type(one), Optimizer)) if weights else ()
        idle = (*self._given, *self._replaced)
        return any(one not in idle and not weights.isdisjoint(held_by(one)) for one in others)

    def _before_update(self, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A closure does the forward and backward pass, so the update begins after it."""
        if optimizer is self.candidate and not _is_inner_call(optimizer):
            self._settle_candidate()
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if not callable(closure):
            self._begin_update(optimizer)
            return None

        calls = itertools.count()

        def wrapped() -> Any:
            self._listener.before_closure(again=bool(next(calls)))
            loss = closure()
            self._begin_update(optimizer)
            return loss

        return ((args[0], wrapped, *args[2:]), kwargs) if len(args) > 1 else (args, kwargs | {"closure": wrapped})

    def _begin_update(self, optimizer: Any) -> None:
        if optimizer not in self._updates:
            self._updates[optimizer] = 0
            self.resumed |= not self._replaced and _has_state(optimizer)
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
        if self._given and optimizer is self._given[-1]:
            self._has_inner_loop |= optimizer is not self.last or bool(self._in_step)
            self.last = optimizer
        if self._boundaries.ends_steps:
            self._job_ends_steps = True
        elif optimizer is self.last and (optimizer in self._given or not self._job_ends_steps):
            self._end_step()
            return
        if optimizer not in self._given and self.last not in self._updates and not self._job_ends_steps:
            self.candidate = optimizer
        self._listener.between_updates()

    def _end_step(self) -> None:
        for role, count in self._in_step.items():
            self._usual[role] = max(count, self._usual.get(role, 0))
        self._in_step.clear()
        self.candidate, self._steps = None, self._steps + 1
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


def _size(weights: list[Any]) -> int:
    return sum(weight.numel() for weight in weights if not torch.nn.parameter.is_lazy(weight))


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
