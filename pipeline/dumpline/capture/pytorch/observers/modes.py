"""See modules train in eval mode, and apply dropout in it."""

import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from dumpline.capture.call_stacks import NOWHERE
from dumpline.capture.pytorch.module_tree import ModuleEntry
from dumpline.capture.pytorch.observers.observer import FunctionCall, JobView, Observer
from dumpline.capture.pytorch.parallelism import is_distributed
from dumpline.capture.pytorch.patches import Patch
from dumpline.model.observations import MAX_NAMES, Dropout, EvalDropout, EvalMode, Observation

_DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout, nn.FeatureAlphaDropout)
_ATTENTION = "scaled_dot_product_attention"
_SPELT_OUT = re.compile(r"[,=]\s*True\s*[,)]")


class Modes(Observer):
    def __init__(self, job: JobView) -> None:
        super().__init__(job)
        self._parts: dict[ModuleEntry, list[ModuleEntry]] = {}
        self._modes: dict[ModuleEntry, list[bool]] = {}
        """For each module that the step has called with gradients on, whether each part was ever in train mode."""
        self._last_modes: dict[ModuleEntry, list[bool]] = {}
        self._trained: set[ModuleEntry] = set()
        self._switched: dict[ModuleEntry, list[tuple[ModuleEntry, list[ModuleEntry]]]] = {}
        self._eval_stack = self._call_stack = NOWHERE

    def attach(self) -> list[Any]:
        return [Patch(nn.Module, "eval", self._eval)]

    def call_model(self, entry: ModuleEntry, args: Any, kwargs: dict[str, Any]) -> None:
        if torch.is_grad_enabled():
            if entry not in self._parts:
                self._parts[entry] = list(entry.walk())
            modes = [part.module.training for part in self._parts[entry]]
            if self._modes.setdefault(entry, modes) != modes:
                self._modes[entry] = list(map(max, self._modes[entry], modes))
            if modes != self._last_modes.get(entry):
                self._call_stack = self.job.stack()

    def end_step(self) -> Iterator[Observation]:
        called, self._modes = self._modes, {}
        for entry, modes in called.items():
            if modes != self._last_modes.get(entry):
                training = {part for part, mode in zip(self._parts[entry], modes, strict=True) if mode}
                self._trained |= training
                self._last_modes[entry], self._switched[entry] = modes, list(self._in_eval(entry, training, entry))
        stack = self._call_stack if self._eval_stack == NOWHERE else self._eval_stack
        for part, layers in [pair for entry in called for pair in self._switched[entry] if self._learns(pair[0])][:2]:
            yield EvalMode(part.name, tuple(layer.name for layer in layers[:MAX_NAMES]), self.job.source(stack))

    def _in_eval(
        self, entry: ModuleEntry, training: set[ModuleEntry], called: ModuleEntry
    ) -> Iterator[tuple[ModuleEntry, list[ModuleEntry]]]:
        """A part whose only such layers are normalisations has had its statistics frozen, which is a recipe."""
        if entry in training or entry not in self._trained:
            for child in entry.children:
                yield from self._in_eval(child, training, called)
            return
        layers = [
            part for part in entry.walk() if part in self._trained and part not in training and _acts_on_mode(part)
        ]
        if layers and (entry is called or not all(_keeps_statistics(layer.module) for layer in layers)):
            yield entry, layers

    def _learns(self, entry: ModuleEntry) -> bool:
        parts, norms = set(entry.walk()), self.job.weight_norms
        return any(weight.entry in parts and not norms.stood_still(weight) for weight in norms.latest)

    def _eval(self, original: Callable[..., Any], module: Any) -> Any:
        self.job.guard(self._note_eval, module)
        return original(module)

    def _note_eval(self, module: Any) -> None:
        if module.training and any(map(self.job.inventory.find, module.parameters())):
            self._eval_stack = self.job.stack()


class Dropouts(Observer):
    functions = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout", _ATTENTION)

    def __init__(self, job: JobView) -> None:
        super().__init__(job)
        self._found: dict[int, Observation | None] = {}
        self._evaluated: set[ModuleEntry] = set()

    def call_model(self, entry: ModuleEntry, args: Any, kwargs: dict[str, Any]) -> None:
        """An evaluation seldom falls in a detailed step, so each module's first is watched in any."""
        if not entry.module.training and entry not in self._evaluated:
            self._evaluated.add(entry)
            self.job.watcher = self

    def note_function(self, call: FunctionCall) -> None:
        if call.name == _ATTENTION:
            probability = call.argument(4, "dropout_p", 0.0)
        else:
            probability = call.argument(1, "p", 0.5) * call.argument(2, "training", call.kwargs.get("train", True))
        if not (isinstance(probability, float) and probability > 0 and self.job.modules):
            return
        if self.job.modules[-1].module.training:
            self._found[NOWHERE] = Dropout() if is_distributed() else None
        elif (stack := self.job.stack()) not in self._found and len(self._found) < MAX_NAMES:
            caller = _calling_module()
            entry = next((part for part in self.job.modules[-1].walk() if part.module is caller), self.job.modules[-1])
            # The function cannot tell a default from an argument.
            is_spelt_out = any(_SPELT_OUT.search(frame.code) for frame in self.job.call_stacks.frames(stack)[:1])
            seen = EvalDropout(entry.name, call.name, probability, is_spelt_out, self.job.source(stack))
            self._found[stack] = None if entry.module.training else seen

    def end_step(self) -> list[Observation]:
        found, self._found = self._found, {}
        return list(filter(None, found.values()))[:4]


def _calling_module() -> Any:
    """A light step has no hook on it."""
    frame: Any = sys._getframe()
    while (frame := frame.f_back) and not isinstance(frame.f_locals.get("self"), nn.Module):
        pass
    return frame and frame.f_locals["self"]


def _acts_on_mode(entry: ModuleEntry) -> bool:
    module = entry.module
    if isinstance(module, _DROPOUTS):
        return bool(module.p > 0)
    if isinstance(module, nn.MultiheadAttention | nn.RNNBase):
        return bool(module.dropout > 0)
    return _keeps_statistics(module) or bool(not entry.builtin and entry.code and "training" in entry.code.co_names)


def _keeps_statistics(module: Any) -> bool:
    return bool(vars(module).get("track_running_stats"))
