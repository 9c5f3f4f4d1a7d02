"""Find a PyTorch job's models and optimizers as it first uses them."""

import gc
import logging
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

import torch
from torch.nn import Module, ModuleDict
from torch.optim import Optimizer

from dumpline.capture.pytorch.patches import Patch
from dumpline.integrations.outermost import Candidate, by_name, outermost

_COUNTING = ("Adam", "Adagrad", "Adadelta", "Adafactor", "ASGD", "RMSprop", "Rprop")
"""Optimizers with one of these in their name keep a count, so one with no state is at step 0."""

log = logging.getLogger("dumpline")


class Discovery:
    """It listens only from when an optimizer is made until the first call that trains with it."""

    def __init__(self, is_free: Callable[[], bool], start: Callable[..., None]) -> None:
        self._is_free, self._start = is_free, start
        self._waiting: WeakSet[Any] = WeakSet()
        self._recorded: WeakSet[Module] = WeakSet()
        self._others: WeakSet[Module] = WeakSet()
        """These modules were called, and hold no weight of the optimizers that wait."""
        self._patches: list[Patch] = []
        Patch(Optimizer, "__init__", self._note_optimizer)

    def _note_optimizer(self, original: Callable[..., None], optimizer: Any, /, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        recorded = {id(weight) for model in self._recorded for weight in model.parameters()}
        if recorded.isdisjoint(_held_by([optimizer])) and not torch.utils.data.get_worker_info():
            self._waiting.add(optimizer)
            self._others.clear()
            self._patches = self._patches or [
                Patch(Module, "__call__", self._call),
                Patch(torch.autograd, "backward", self._backward),
            ]

    def _call(self, original: Callable[..., Any], module: Module, /, *args: Any, **kwargs: Any) -> Any:
        if torch.is_grad_enabled() and module not in self._others:
            held = _held_by(list(self._waiting))
            if held and held.isdisjoint(map(id, module.parameters())):
                self._others.add(module)
            else:
                self._begin(module)
        return original(module, *args, **kwargs)

    def _backward(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """The model's call was compiled, or the optimizer holds copies of its weights. The recorder wraps this too."""
        self._begin(None)
        return (original if self._patches else torch.autograd.backward)(*args, **kwargs)

    def _begin(self, called: Module | None) -> None:
        if torch.utils.data.get_worker_info():
            return
        for patch in self._patches:
            patch.remove()
        optimizers, others, self._patches = list(self._waiting), list(self._others), []
        self._waiting.clear()
        try:
            if optimizers and self._is_free():
                self._record(_models_of(optimizers, called) or _largest(others), optimizers)
        except Exception as error:
            log.warning("This job is not recorded: %r", error)

    def _record(self, models: list[Module], optimizers: list[Any]) -> None:
        """Of several optimizers, the recorder itself finds which ends a step."""
        if not models:
            log.warning("This job is not recorded: its optimizer's weights are in no torch.nn.Module")
            return
        self._recorded = WeakSet(models)
        model = models[0] if len(models) == 1 else ModuleDict(by_name(models))
        counts = [count for optimizer in optimizers if (count := _count_of(optimizer)) is not None]
        has_state = any(any(optimizer.state.values()) for optimizer in optimizers)
        self._start(
            model, optimizers[0] if len(optimizers) == 1 else None, min(counts, default=None), has_state=has_state
        )


def _held_by(optimizers: list[Any]) -> set[int]:
    groups = (group for optimizer in optimizers for group in getattr(optimizer, "param_groups", ()))
    return {id(weight) for group in groups for weight in group["params"]}


def _models_of(optimizers: list[Any], called: Module | None) -> list[Module]:
    held, candidates = _held_by(optimizers), []
    for module in (one for one in gc.get_objects() if issubclass(type(one), Module) and "_modules" in vars(one)):
        if weights := frozenset(held.intersection(map(id, module.parameters()))):
            candidates.append(Candidate(module, weights, frozenset(map(id, module.modules()))))
    return outermost(candidates, called)


def _largest(modules: list[Module]) -> list[Module]:
    sizes = {
        module: sum(weight.numel() for weight in module.parameters() if weight.requires_grad) for module in modules
    }
    return [max(sizes, key=sizes.__getitem__)] if any(sizes.values()) else []


def _count_of(optimizer: Any) -> int | None:
    states = [state for state in optimizer.state.values() if isinstance(state, dict) and state]
    if counts := [int(state["step"]) for state in states if "step" in state]:
        return max(counts)
    return 0 if not states and any(name in type(optimizer).__name__ for name in _COUNTING) else None
