"""Listen to a MindSpore job in PyNative mode, and tell the recording what it does. No failure reaches the job.

Cells' own hooks would be compiled along with a cell under `jit`, so it is the call of a cell that is wrapped.
"""

import contextlib
import logging
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import mindspore
from mindspore import nn

from dumpline.capture.call_stacks import NOWHERE, CallStacks
from dumpline.capture.job import JobOptions
from dumpline.capture.mindspore import loss_scaling, private
from dumpline.capture.mindspore.backward_pass import Flow
from dumpline.capture.mindspore.cell_tree import CellEntry, CellTree, argument_names
from dumpline.capture.mindspore.operators import Dispatch
from dumpline.capture.mindspore.optimizers import Optimizers
from dumpline.capture.mindspore.recording import Recording
from dumpline.capture.mindspore.tags import job_tags
from dumpline.capture.mindspore.tensors import tensors_in
from dumpline.capture.patches import Patch
from dumpline.capture.step_record import StepRecord, StepTooLarge
from dumpline.capture.value_files import ValueFiles
from dumpline.errors import BadArgument

MINDSPORE = os.path.dirname(mindspore.__file__) + os.sep

log = logging.getLogger("dumpline")


class Job:
    def __init__(self, network: Any, optimizers: list[Any], options: JobOptions) -> None:
        _check_setup(options.level)
        if options.reference is not None:
            raise BadArgument("A reference model is for PyTorch. Put it in one cell with the network.")
        if options.probe:
            log.warning("Probes are for PyTorch, and are left out of a MindSpore job")
        if isinstance(network, nn.TrainOneStepCell):
            network, optimizers = network.network, optimizers or [network.optimizer]
        self._options, self._tree, self.optimizers = options, CellTree(network), Optimizers(optimizers)
        self.call_stacks, self.framework = CallStacks({MINDSPORE: 0}), f"mindspore {mindspore.__version__}"
        self._recording, self._scaling = Recording(self._tree, self.call_stacks, options), loss_scaling.LossScaling()
        self._patches: list[Patch] = []
        self._dispatch, self._is_dispatching = Dispatch(self._run_operator), False
        self._thread, self._pauses, self._is_live, self._has_run = threading.get_ident(), 0, False, False
        self._graphs = 0
        """So many forward passes are being differentiated, one inside the other."""
        self._calls: list[tuple[FrameType, int]] = []
        """These are the frames and stacks of the cells' calls that are under way."""
        self._result: Any = None

    @property
    def busy(self) -> bool:
        return self._recording.busy

    @property
    def blocks(self) -> list[str]:
        return self._recording.groups.names

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1

    def tags(self) -> dict[str, object]:
        return job_tags(self._tree.root.cell, self.optimizers.optimizers)

    def attach(self) -> set[bool | None]:
        wrapped = {"new_graph": self._begin_graph, "end_graph": self._end_graph, "grad": self._backward}
        self._patches = [Patch(private.Executor, name, around) for name, around in wrapped.items()]
        self._patches.append(Patch(nn.Cell, "__call__", self._call))
        return {entry.mark for entry in self._tree.root.walk()}

    def detach(self) -> None:
        self.begin(None, None)
        for patch in reversed(self._patches):
            patch.remove()
        if not self._has_run:
            log.warning("The recorder saw no call of the network. Record a step that jit compiles with dumpline.Dumper")

    def begin(self, record: StepRecord | None, values: ValueFiles | None) -> None:
        self._follow_operators(False)
        self._recording.begin(record, values)
        self._thread, self._is_live = threading.get_ident(), record is not None
        self._graphs, self._calls, self._result = 0, [], None

    def note_boundary(self) -> None:
        self._follow_operators(False)

    def finish(self) -> bool:
        self._follow_operators(False)
        with self.paused():
            return self._recording.finish()

    @property
    def _is_listening(self) -> bool:
        return not (self._pauses or self._options.boundaries.is_evaluating) and threading.get_ident() == self._thread

    def _guard(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if not (self._is_live and (record := self._recording.record)):
            return None
        self._pauses += 1
        try:
            return function(*arguments)
        except Exception as error:
            cause = str(error) if isinstance(error, StepTooLarge) else f"the recorder failed with {error!r:.200}"
            record.problems[f"was recorded only in part: {cause}"], self._is_live = None, False
            self._options.warn(f"Step {record.step} is recorded only in part: {cause}")
        finally:
            self._pauses -= 1

    def _stack(self, frame: FrameType) -> int:
        return self.call_stacks.of(frame, *self._calls[-1] if self._calls else (None, NOWHERE))

    def _follow_operators(self, follows: bool) -> None:
        step = self._recording.step
        follows = follows and private.HAS_DISPATCH and bool(step and step.operators)
        if follows != self._is_dispatching:
            self._dispatch.__enter__() if follows else self._dispatch.__exit__(None, None, None)
            self._is_dispatching = follows

    def _run_operator(self, function: Any, args: tuple[Any, ...]) -> Any:
        if not (self._is_listening and (step := self._recording.step) and step.operators):
            return function(*args)
        read = self._guard(step.operators.before, function.name, args)
        result = function(*args)
        self._guard(step.operators.after, function.name, args, read, result, sys._getframe(1))
        return result

    def _call(self, original: Callable[..., Any], cell: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not self._is_listening:
            return original(cell, *args, **kwargs)
        if entry := self._tree.entries.get(id(cell)):
            self._has_run, self._options.pulse.ticks = True, self._options.pulse.ticks + 1
            if cell.requires_grad and not self._graphs:  # it begins and ends a graph itself, inside this call
                self._begin_pass({}, sys._getframe(1))
            is_training = self._graphs or self._calls or cell.requires_grad or not self.optimizers.optimizers
            if is_training and self._recording.follows(entry):
                return self._call_cell(original, entry, args, kwargs)
        elif any(cell is optimizer for optimizer in self.optimizers.optimizers):
            return self._update(original, cell, args, kwargs)
        elif isinstance(cell, nn.DistributedGradReducer):
            return self._reduce(original, cell, args, kwargs)
        return original(cell, *args, **kwargs)

    def _call_cell(self, original: Callable[..., Any], entry: CellEntry, args: Any, kwargs: dict[str, Any]) -> Any:
        frame, output = sys._getframe(), None
        self._guard(self._recording.enter, entry, args, kwargs, frame, stack := self._stack(frame))
        self._calls.append((frame, stack))
        self._follow_operators(True)
        try:
            output = original(entry.cell, *args, **kwargs)
            return output
        finally:
            if self._calls:  # or the job has ended the step in this call
                self._calls.pop()
                self._guard(self._recording.leave, output)
            self._follow_operators(bool(self._graphs or self._calls))

    def _begin_graph(
        self, original: Callable[..., Any], executor: Any, function: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        if self._is_listening:
            if not (self._graphs or self._calls):
                is_cell = isinstance(function, nn.Cell)
                code = getattr(function.construct if is_cell else function, "__code__", None)
                names = argument_names(code, len(args), is_method=is_cell or hasattr(function, "__self__"))
                self._begin_pass(dict(zip(names, args, strict=True)) | kwargs, sys._getframe(1))
            self._graphs += 1
            self._follow_operators(True)
        return original(executor, function, *args, **kwargs)

    def _begin_pass(self, given: dict[str, Any], frame: FrameType) -> None:
        recording = self._recording
        scale = None if recording.has_updated or recording.tally.is_finite else recording.tally.scale
        if (
            scale is not None
            and not self._options.boundaries.ends_steps
            and self._guard(self._scaling.has_skipped, scale)
        ):
            self._options.end_step()
        recording.tally.phases.start("forward")
        self._guard(recording.begin_pass, given, self._stack(frame))

    def _end_graph(
        self, original: Callable[..., Any], executor: Any, function: Any, result: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        if self._is_listening and self._graphs:
            self._graphs -= 1
            if not self._graphs:
                self._result = result
                self._follow_operators(False)
                self._recording.tally.phases.end("forward")
        return original(executor, function, result, *args, **kwargs)

    def _backward(self, original: Callable[..., Any], executor: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Its arguments are the function, what differentiates it, and the weights. Other gradients are no training."""
        weights = tensors_in(args[2]) if len(args) > 2 else []
        result, recording = self._result, self._recording
        if not self._is_listening or self._graphs or not weights or result is None:
            with self.paused():
                return original(executor, *args, **kwargs)
        self._result = None
        self._guard(self._before_backward, result, args, self._stack(sys._getframe(1)))
        recording.tally.phases.start("backward")
        with self.paused():
            gradients = original(executor, *args, **kwargs)
        recording.tally.phases.end("backward")
        self._guard(recording.after_backward, weights, tensors_in(gradients)[-len(weights) :])
        return gradients

    def _before_backward(self, result: Any, args: tuple[Any, ...], stack: int) -> None:
        scale = next(map(self._scaling.of_loss, tensors_in(result)[:1]), None)
        code = getattr(getattr(args[0], "construct", args[0]), "__code__", None)
        stack, seed = self.call_stacks.inside(code, stack), loss_scaling.of_seed(args[1], args)
        self._recording.before_backward(result, stack, self._note_flow, scale, seed)

    def _note_flow(self, flow: Flow, given: Any, taken: Any) -> None:
        if step := self._recording.step:
            self._guard(step.note_flow, flow, given, taken)

    def _reduce(self, original: Callable[..., Any], reducer: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        began = time.perf_counter()
        self._options.pulse.enter("waiting")
        gradients = original(reducer, *args, **kwargs)
        self._guard(self._recording.note_reduced, tensors_in(gradients))
        self._recording.tally.phases.add_wait(time.perf_counter() - began)
        self._options.pulse.enter("between")
        return gradients

    def _update(self, original: Callable[..., Any], optimizer: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        recording = self._recording
        self._follow_operators(False)
        self._guard(self.optimizers.note_update)
        self._guard(recording.before_update, optimizer, (args, kwargs), self._stack(sys._getframe(1)))
        recording.tally.phases.start("update")
        with self.paused():
            result = original(optimizer, *args, **kwargs)
        recording.tally.phases.end("update")
        self._guard(recording.after_update)
        if self.optimizers.ends_step(optimizer) and not self._options.boundaries.ends_steps:
            self._options.end_step()
        return result


def _check_setup(level: str) -> None:
    version = mindspore.__version__
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < private.OLDEST:
        oldest = ".".join(map(str, private.OLDEST))
        raise BadArgument(f"Recording a cell needs MindSpore {oldest} or later, and this is {version}.")
    if mindspore.get_context("mode") == mindspore.GRAPH_MODE and os.environ.get("MS_JIT") != "0":
        raise BadArgument("The recorder sees nothing of a network in GRAPH_MODE. Use dumpline.Dumper for it.")
    if level == "operator" and not private.HAS_DISPATCH:
        raise BadArgument(f"MindSpore {version} doesn't show its operators. Use 2.9 or later, or level='module'.")
