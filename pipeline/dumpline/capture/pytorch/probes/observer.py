"""Hold what the probes need of a start's first step, and run them when it ends."""

import contextlib
import logging
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import torch

from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.fence import Abandoned
from dumpline.capture.pytorch.held_calls import HeldCall, HeldCalls
from dumpline.capture.pytorch.module_tree import ModuleEntry
from dumpline.capture.pytorch.observers.observer import FunctionCall, JobView, Observer, plain
from dumpline.capture.pytorch.probes.causality import Targets, masked_sequences, predicted_sequences
from dumpline.capture.pytorch.probes.finite_difference import find_wrong_gradient
from dumpline.capture.pytorch.probes.function_calls import ApplyHook, FunctionCalls, HeldFunction
from dumpline.capture.pytorch.probes.functions import CLASS_LOSSES
from dumpline.capture.pytorch.probes.future import find_future_reads
from dumpline.capture.pytorch.probes.mixing import NO_EFFECT, ONE_SAMPLE, find_mixing
from dumpline.capture.pytorch.probes.passes import Input, Passes, inputs_of
from dumpline.capture.pytorch.rerun import reason_of
from dumpline.model.observations import Observation
from dumpline.model.probe_results import MixedSamples

MAX_STEPS = 2
MAX_CALLS, MAX_TARGETS = 4, 4

log = logging.getLogger("dumpline")


class Probes(Observer):
    functions = CLASS_LOSSES

    def __init__(self, job: JobView, budget: int) -> None:
        """`budget` is how many bytes of the custom functions' arguments may be held."""
        super().__init__(job)
        self._budget, self._steps_left, self._is_on = budget, MAX_STEPS, False
        self._hook: ApplyHook | None = None
        self._found: list[Observation] = []
        self._caveats: list[str] = []
        self._clear()

    def attach(self) -> list[Any]:
        return [self]

    def remove(self) -> None:
        if self._hook:
            self._hook.remove()
        self._hook, self._is_on = None, False

    def begin_step(self) -> None:
        self._is_on = self._steps_left > 0 and self.job.is_detailed
        if self._is_on and not self._hook:
            self._hook = ApplyHook(
                partial(self.job.guard, self._before_apply), partial(self.job.guard, self._after_apply)
            )

    def call_model(self, entry: ModuleEntry, args: Any, kwargs: dict[str, Any]) -> None:
        if not (self._is_on and torch.is_grad_enabled()) or entry in self._calls:
            return
        if len(self._calls) >= MAX_CALLS:
            self._has_more_calls = True
            return
        call = HeldCalls(self._budget, self.job.guard).hold(entry, args, kwargs, self.job.stack(), 0)
        call.versions.clear()  # its inputs are copied
        self._calls[entry] = call, inputs_of(call) if call.conditions else []

    def note_function(self, call: FunctionCall) -> None:
        ids = plain(call.argument(1, "target")) if self._is_on and len(self._targets) < MAX_TARGETS else None
        if ids is not None and not ids.is_floating_point():
            self._targets.append(Targets(ids.clone(), call.argument(4, "ignore_index", -100)))

    def run(self) -> list[str]:
        """Return the step's caveats. It never raises, and none of the recorder's modes may be on."""
        if not self._is_on:
            return []
        self._steps_left, steps_left, self._caveats = 0, self._steps_left - 1, []
        if not self._calls:
            self._caveats.append(self._caveat("sample_mixing", "the model", "the step did not train it"))
        if self._has_more_calls:
            self._caveats.append(
                f"The sample_mixing probe checked only the first {MAX_CALLS} modules that the loop calls"
            )
        for call, inputs in self._calls.values():
            with self._trying("sample_mixing", call.entry.name):
                self._found += filter(None, [self._find_mixing(call, inputs)])
        self.remove()  # the passes above have shown it the functions that are inside compiled code
        for function, variants in self._functions.held.items():
            with self._trying("wrong_backward", function.__name__):
                if not variants and function in self._functions.refused:
                    raise Abandoned(self._functions.refused[function])
                found = (find_wrong_gradient(held, self.job.inventory.root.module) for held in variants.values())
                self._found += filter(None, [next(filter(None, found), None)])
        # A layer that starts at zero hides the input until it has had an update with a learning rate.
        if not self._calls or any(caveat.endswith(NO_EFFECT) for caveat in self._caveats):
            self._steps_left = steps_left
        return self._caveats

    def end_step(self) -> Iterable[Observation]:
        found, self._found = self._found, []
        self.remove()
        self._clear()
        return found

    def _clear(self) -> None:
        self._calls: dict[ModuleEntry, tuple[HeldCall, list[Input]]] = {}
        self._has_more_calls = False
        self._targets: list[Targets] = []
        self._functions = FunctionCalls(self._budget)

    def _find_mixing(self, call: HeldCall, inputs: list[Input]) -> MixedSamples | None:
        sequences = predicted_sequences(inputs, self._targets)
        if not (data := sequences[0].data if sequences else _data_among(inputs)):
            raise Abandoned("it was given no plain tensor that could be changed")
        passes = Passes(call, inputs, self.job, list(self._functions.held))
        try:
            if found := find_mixing(passes, data, sequences[0].time if sequences else None):
                return found
        except Abandoned as error:
            if str(error) != ONE_SAMPLE:
                raise
            self._caveats.append(self._caveat("sample_mixing", call.entry.name, ONE_SAMPLE))
        return find_future_reads(passes, sequences or masked_sequences(data, passes.base))

    @contextlib.contextmanager
    def _trying(self, probe: str, name: str) -> Iterator[None]:
        try:
            with private.DisableFuncTorch():
                yield
        except (Abandoned, Exception) as error:
            log.debug("A probe was abandoned", exc_info=True)
            self._caveats.append(self._caveat(probe, name, reason_of(error)))

    def _caveat(self, probe: str, name: str, reason: str) -> str:
        return f"The {probe} probe could not check {name} at step {self.job.step}: {reason}"

    def _before_apply(self, function: Any, args: Any, kwargs: dict[str, Any], held: list[HeldFunction]) -> None:
        held += filter(None, [self._functions.hold(self.job.node, function, args, kwargs)])

    def _after_apply(self, held: HeldFunction, result: Any) -> None:
        held.note_outputs(result)


def _data_among(inputs: list[Input]) -> Input | None:
    """Return the first input that is no mask, and that has several values for each sample if any has."""

    def rank(given: Input) -> tuple[bool, bool]:
        return given.values.ndim < 2, len(given.values.flatten()[: 1 << 16].unique()) <= 2

    return min(
        (given for given in inputs if given.values.ndim and not given.values.is_complex()), key=rank, default=None
    )
