"""Watch a step at the light level: hold the model's calls, and reduce their results and the weights to numbers."""

import math
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dumpline.capture.boundaries import Boundaries
from dumpline.capture.call_stacks import CallStacks
from dumpline.capture.pytorch import private, tensor_tracker
from dumpline.capture.pytorch.collectives import Collective
from dumpline.capture.pytorch.grouped import Reduced, maxima_of, norms_of
from dumpline.capture.pytorch.held_calls import MAX_HELD, HeldCall, HeldCalls
from dumpline.capture.pytorch.module_tree import ModuleEntry
from dumpline.capture.pytorch.step_context import Guard
from dumpline.capture.pytorch.tally import Tally
from dumpline.capture.pytorch.tensors import tensors_in
from dumpline.capture.pytorch.weight_norms import Norms
from dumpline.capture.pytorch.weights import Inventory
from dumpline.model.tensors import NAN, NEG_INF, POS_INF

MAX_OUTPUTS = 4
MAX_RESULTS = 1_024
WHOLE_WEIGHTS_EVERY = 16


class Result(NamedTuple):
    """This is a tensor that a block or an outermost call has returned."""

    entry: ModuleEntry
    dtype: torch.dtype
    shape: tuple[int, ...]


class Exchange(NamedTuple):
    """This is a collective that the model's code, or its backward pass, has run."""

    op_type: str
    call: "LightCall"
    entry: ModuleEntry
    in_backward: bool
    given: Reduced
    """These are the norms of what this rank gave."""


@dataclass(eq=False, slots=True)
class LightCall:
    entry: ModuleEntry
    held: HeldCall
    results: list[Result] = field(default_factory=list)
    reduced: tuple[Reduced, Reduced] | None = None
    """These are the sums of the results' magnitudes, and their maxima, unless the call's own are known to be finite."""
    gradients: dict[int, Reduced] = field(default_factory=dict)
    """If it cannot be run again, these are the norms of the results' gradients on this rank, by position."""

    def kinds(self) -> list[int]:
        """Return the worst kind of non-finite value in each result."""
        if not self.reduced:
            return [0] * len(self.results)
        sums, maxima = (reduced.numbers().tolist() for reduced in self.reduced)
        return [
            NAN if math.isnan(total) else POS_INF if most == math.inf else NEG_INF * (total == math.inf and most < 1e30)
            for total, most in zip(sums, maxima, strict=True)
        ]


class LightStep:
    def __init__(
        self, inventory: Inventory, tally: Tally, held: HeldCalls, call_stacks: CallStacks, guard: Guard
    ) -> None:
        self.tally, self.held, self._call_stacks = tally, held, call_stacks
        self._guard, self.is_sharded = guard, any(weight.sharded for weight in inventory.weights)
        self.calls: list[LightCall] = []
        self.micro_batch, self.busy, self.boundaries = 0, False, Boundaries()
        self.exchanges: list[Exchange] = []
        self._running: tuple[LightCall, ModuleEntry] | None = None
        """This is the block whose forward or backward pass began last."""
        self._edges: list[tuple[Any, int]] = []
        self._open: list[Any] = []
        """These are the hooked modules that are running."""
        self._call: LightCall | None = None
        self._tensors: list[Tensor] = []
        self._called: set[ModuleEntry] = set()
        self._passes = 0

    def enter(self, entry: ModuleEntry, module: Any, frame: FrameType, args: Any, kwargs: dict[str, Any]) -> None:
        self._open.append(module)
        if self._call:
            self._running = self._call, entry
        if len(self._open) > 1 or not torch.is_grad_enabled() or private.current_graph_task_id() != -1:
            return
        if (declared := self.boundaries.micro_batch) is not None:
            self.micro_batch = declared
        elif self._called and (self.tally.pass_count != self._passes or (entry in self._called and not entry.path)):
            self.micro_batch += 1
            self._called.clear()
        self._called.add(entry)
        self._passes, self.busy = self.tally.pass_count, True
        self._call = LightCall(
            entry, self.held.hold(entry, args, kwargs, self._call_stacks.of(frame), self.micro_batch)
        )
        self.calls[MAX_HELD - 1 :], self._running = [self._call], (self._call, entry)
        self.tally.phases.start("forward")

    def leave(
        self, entry: ModuleEntry, module: Any, frame: FrameType, args: Any, kwargs: Any, output: Any = None
    ) -> None:
        if not any(module is running for running in self._open):
            return
        while self._open.pop() is not module:
            pass
        if not (call := self._call):
            return
        outputs, self._running = tensors_in(output), (call, call.entry)
        floats = [tensor for tensor in outputs if tensor.is_floating_point() and getattr(tensor, "completed", True)]
        is_inner = bool(self._open)
        if not is_inner or (entry is not call.entry and len(self._tensors) < MAX_RESULTS):
            for tensor in floats[: 1 if is_inner else MAX_OUTPUTS]:
                self._edges.append((tensor.grad_fn, tensor.output_nr))
                self._tensors.append(tensor)
                call.results.append(Result(entry, tensor.dtype, () if tensor.is_nested else tuple(tensor.shape)))
        if not is_inner:
            self.tally.phases.end("forward")
            tensors, edges, self._tensors, self._edges, self._call = self._tensors, self._edges, [], [], None
            for position, (node, number) in enumerate(edges if self.is_sharded or self.exchanges else ()):
                if node is not None:
                    node.register_prehook(partial(self._guard, self._note_gradient, call, position, number))
            own = (tensor for tensor, result in zip(tensors, call.results, strict=True) if result.entry is call.entry)
            if not all(map(_is_seen_finite, own)):  # the blocks' results only explain the call's own
                call.reduced = norms_of(tensors, 1), maxima_of(tensors)
            self.held.watch(call.held, outputs)

    def note_collective(self, collective: Collective) -> None:
        """It passes one rank's NaN to all within a block, so only what each rank gave shows whose it was."""
        in_backward = private.current_graph_task_id() != -1
        is_the_models = (in_backward or self._call) and collective.caller in ("job", "compiled")
        if self._running and is_the_models and len(self.exchanges) < MAX_RESULTS:
            self.exchanges.append(Exchange(collective.op_type, *self._running, in_backward, norms_of(collective.given)))

    def is_suspect(self, *, scaled: bool) -> bool:
        """True if the loss, the gradients, or with no loss a result, may not be finite. This waits for the device."""
        tally = self.tally
        if (loss := tally.loss()) is not None and not math.isfinite(loss):
            return True
        if tally.passes and not scaled and tally.scale is None:
            return not np.isfinite(tally.passes[-1].norms.numbers()).all()
        kinds = (zip(call.results, call.kinds(), strict=True) for call in self.calls if loss is None)
        return any(kind > NEG_INF and not result.entry.path for pairs in kinds for result, kind in pairs)

    def check_weights(
        self, step: int, norms: Norms, *, sampled: bool
    ) -> Literal["finite", "non-finite", "non-finite by now"]:
        """Where the norms are of samples, the weights are read whole now and then."""
        if not all(map(math.isfinite, norms.values())):
            return "non-finite"
        if step % WHOLE_WEIGHTS_EVERY or not sampled:
            return "finite"
        whole = norms_of([weight.parameter for weight in norms]).numbers()
        return "finite" if np.isfinite(whole).all() else "non-finite by now"

    def _note_gradient(self, call: LightCall, position: int, number: int, gradients: tuple[Any, ...]) -> None:
        entry = call.results[position].entry
        if entry is not call.entry or not call.gradients:
            self._running = call, entry
        if getattr(gradients[number], "completed", True):
            call.gradients[position] = norms_of([gradients[number]])


def _is_seen_finite(tensor: Tensor) -> bool:
    """On the host, a sum is the quickest way to tell."""
    is_plain = (
        type(tensor) is Tensor and tensor.layout is torch.strided and not tensor.is_nested and tensor.itemsize > 1
    )
    return is_plain and tensor.is_cpu and tensor_tracker.KERNEL_READS_HOST and math.isfinite(tensor.detach().sum())
