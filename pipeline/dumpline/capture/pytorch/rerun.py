"""Run a held call of the model again, eagerly and at the operator level, with no effect on the job."""

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.conditions import Conditions
from dumpline.capture.pytorch.fence import Abandoned, Fence
from dumpline.capture.pytorch.held_calls import HeldCall
from dumpline.capture.pytorch.hooks import ModuleHooks, has_job_hooks
from dumpline.capture.pytorch.module_state import tensors_at
from dumpline.capture.pytorch.module_tree import ModuleEntry
from dumpline.capture.pytorch.operator_level import Dispatch, OperatorLevel
from dumpline.capture.pytorch.patches import Patch
from dumpline.capture.pytorch.scratch import HOOK_TABLES, Scratch
from dumpline.capture.pytorch.step import Step
from dumpline.capture.pytorch.step_context import StepContext
from dumpline.capture.pytorch.tensors import tensors_in
from dumpline.capture.pytorch.weights import Inventory
from dumpline.capture.step_record import RecordedNode, StepTooLarge


class Outcome(NamedTuple):
    ends: list[RecordedNode]
    """These nodes stand for what the call returned, and for the gradients of its weights and arguments."""
    has_backward: bool = False
    """True if its backward pass was run too, from the gradients that the job's had."""
    differences: tuple[str, ...] = ()
    """The rerun lacked these things, which the job had."""
    abandoned: str = ""
    """This says why it was not completed."""
    lacked_state: bool = False
    """True if the call changes state that could not be put back as the job's call had found it."""


def rerun(call: HeldCall, root: ModuleEntry, context: StepContext) -> Outcome:
    """Record the call in `context`, which is not the job's."""
    try:
        check_repeatable(call)
        return _Rerun(call, root, context).run()
    except (Abandoned, Exception) as error:
        return Outcome([], abandoned=reason_of(error))


def reason_of(error: BaseException) -> str:
    """Say why the job's code could not be run again."""
    if isinstance(error, Abandoned | StepTooLarge):
        return str(error)
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return "it ran out of memory"
    is_refused = isinstance(error, ValueError) and "read-only" in str(error)
    return "it would have written to a large NumPy array" if is_refused else f"it raised {type(error).__name__}"


@contextlib.contextmanager
def apart_from_job(conditions: Conditions) -> Iterator[None]:
    """Code runs eagerly and silently, from the random state of `conditions`."""
    with (
        warnings.catch_warnings(action="ignore"),
        torch.inference_mode(False),
        torch.compiler.set_stance("force_eager"),
        conditions.randomness(),
    ):
        yield


def check_repeatable(call: HeldCall) -> None:
    module = call.entry.module
    if not call.is_intact:
        raise Abandoned("its arguments had been overwritten")
    if module.training != call.training:
        raise Abandoned("the model had changed between training and evaluation")
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        raise Abandoned("the model holds TorchScript")
    wrappers = (type(wrapper) for entry in call.entry.walk() for wrapper in (*entry.wrappers, entry.module))
    under_fsdp = any(".fsdp" in base.__module__ for kind in wrappers for base in kind.__mro__)
    if under_fsdp or any(hasattr(weight, "placements") for weight in module.parameters()):
        raise Abandoned("it would have needed a collective")


class _Rerun:
    def __init__(self, call: HeldCall, root: ModuleEntry, context: StepContext) -> None:
        self._call, self._root, self._context = call, root, context
        self._scratch, self._failure = Scratch(call.state), list[Exception]()
        self._step: Step

    def run(self) -> Outcome:
        call, context, differences = self._call, self._context, _differences(self._call.entry)
        assert call.conditions
        copies = self._scratch.copies
        context.record.micro_batch = call.micro_batch
        with (
            apart_from_job(call.conditions),
            self._scratch.lent_to(self._root.module, call.arguments) as (args, kwargs),
        ):
            self._step = Step(context, Inventory(self._root), "operator", self._guard, None)
            context.visits[0].frame, context.visits[0].stack = sys._getframe(), call.stack
            ModuleHooks(call.entry, self._enter, self._leave).choose(
                call.entry.walk()
            )  # they go when the scratch state does
            fence = Fence(copies.tensors)
            try:
                with call.conditions.modes(), self._recording(fence):
                    outputs = tensors_in(call.entry.module(*args, **kwargs))
                further = tensors_at(call.reassigned)
                ends = self._ends("Result", "activation", outputs + further * call.has_side_exit)
                has_backward = self._backward(outputs + further, fence)
                ends += self._ends("Result", "gradient", [leaf.grad for leaf in copies.leaves])
                context.tracker.fetch()
                has_changed = copies.have_changed or fence.has_written_beyond(self._scratch.restored)
            finally:
                context.visits[0].frame = None
                fence.undo()
        is_stale = bool(fence.generators) or bool(call.state and not call.state.is_intact)
        return Outcome(ends, has_backward, differences, lacked_state=has_changed or is_stale)

    @contextlib.contextmanager
    def _recording(self, fence: Fence) -> Iterator[None]:
        dispatch, level = Dispatch(self._failure.append), self._step.level
        assert isinstance(level, OperatorLevel)
        patch = Patch(torch.autograd, "backward", self._in_backward)
        dispatch.show_to(level)
        try:
            with fence:
                yield
        finally:
            dispatch.show_to(None)
            patch.remove()
        if self._failure:
            raise self._failure[0]

    def _backward(self, outputs: list[Tensor], fence: Fence) -> bool:
        """Return whether it was all of the job's. Where the job's gradients were too large to hold, ones stand in."""
        held = {at: seed for at, seed in self._call.seeds.items() if at < len(outputs) and outputs[at].requires_grad}
        inner = _ancestors([outputs[at] for at in held])
        roots, seeds, is_exact = [], [], bool(held)
        for at, seed in held.items():
            if seed is not None and not _is_finite(seed):  # what made it so is outside the model, or nearer its end
                continue
            if outputs[at].grad_fn not in inner:
                roots.append(outputs[at])
                seeds.append(torch.ones_like(outputs[at]) if seed is None else seed)
                is_exact &= seed is not None
            elif seed is not None:  # it has what came from the other outputs, and what came from outside
                outputs[at].register_hook(lambda own, whole=seed: whole if _is_finite(own) else None)
        if not (roots and (leaves := self._scratch.copies.leaves)):
            return False
        is_limited = fence.met_job_graph
        with self._recording(fence):
            torch.autograd.backward(roots, seeds, inputs=leaves if is_limited else None)
        return is_exact and not is_limited

    def _ends(self, label: str, role: Any, tensors: list[Tensor | None]) -> list[RecordedNode]:
        context, ends = self._context, []
        for tensor in tensors:
            if tensor is None or not tensor.is_floating_point():
                continue
            if (known := context.tracker.find(tensor)) is None or known.call.source:
                known = self._like(tensor)
            if known:
                end = context.draft(context.visits[0], label, label, "bookkeeping", known.call.stack, role)
                end.read(known)
                end.pass_on(known)
                end.quiet = 0
                ends.append(context.record.place(end))
        return ends

    def _like(self, tensor: Tensor) -> Any:
        """Autograd copies some gradients, and adds others up, out of the recorder's sight."""
        context = self._context
        value = context.tracker.value(context.record.calls[-1], 0, tensor, measured=True, known=False)
        context.tracker.fetch()
        made = (one for call in reversed(context.record.calls) if not call.source for one in call.outputs)
        return value.kinds and next((one for one in made if one.kinds and one.shape == value.shape), None)

    def _in_backward(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._context.backward_frames.append(sys._getframe())
        try:
            return original(*args, **kwargs)
        finally:
            self._context.backward_frames.pop()

    def _enter(self, entry: ModuleEntry, module: Any, frame: FrameType, *given: Any) -> None:
        if module is entry.module:
            self._guard(self._step.enter, entry, module, frame, *given)

    def _leave(self, entry: ModuleEntry, module: Any, frame: FrameType, *given: Any) -> None:
        if module is entry.module:
            self._guard(self._step.leave, entry, module, frame, *given)

    def _guard(self, function: Callable[..., None], *arguments: Any) -> None:
        with private.DisableTorchDispatch(), private.DisableFuncTorch():
            function(*arguments)


def _differences(entry: ModuleEntry) -> tuple[str, ...]:
    tables = (vars(module).get(name, {}) for module in entry.module.modules() for name in HOOK_TABLES)
    has_hooks = any(map(has_job_hooks, tables))
    is_compiled = any(inner.compiled for inner in entry.walk())
    return ("the job's hooks",) * has_hooks + ("torch.compile",) * is_compiled


def _ancestors(outputs: list[Tensor]) -> set[Any]:
    """Return the autograd nodes that lie before any of the outputs."""
    seen: set[Any] = set()
    waiting = [output.grad_fn for output in outputs if output.grad_fn is not None]
    while waiting:
        earlier = {node for node, _ in waiting.pop().next_functions if node is not None} - seen
        seen |= earlier
        waiting += earlier
    return seen


def _is_finite(tensor: Tensor) -> bool:
    with private.DisableTorchDispatch():
        return bool(tensor.isfinite().all())
