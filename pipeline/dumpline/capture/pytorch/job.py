"""Listen to a PyTorch job. Whatever fails in here ends the step's recording, and never reaches the job."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.amp import GradScaler

from dumpline.capture import evidence
from dumpline.capture.call_stacks import CallStacks
from dumpline.capture.pytorch import pipeline_hooks
from dumpline.capture.pytorch.collective_hooks import CollectiveHooks
from dumpline.capture.pytorch.collectives import Collective
from dumpline.capture.pytorch.evidence_buffer import EvidenceBuffer
from dumpline.capture.pytorch.hooks import ModuleHooks
from dumpline.capture.pytorch.in_flight import InFlight
from dumpline.capture.pytorch.module_tree import ModuleEntry, root_of
from dumpline.capture.pytorch.no_grad import NoGradCalls
from dumpline.capture.pytorch.operator_level import Dispatch, OperatorLevel
from dumpline.capture.pytorch.parallelism import is_distributed
from dumpline.capture.pytorch.patches import Patch, hide_from_compiler
from dumpline.capture.pytorch.step import Step
from dumpline.capture.pytorch.step_context import CHECKPOINT, PLUMBING, StepContext
from dumpline.capture.pytorch.tensor_tracker import TensorTracker
from dumpline.capture.pytorch.weights import Inventory, Weight
from dumpline.capture.step_record import StepRecord, StepTooLarge
from dumpline.capture.value_files import ValueFiles
from dumpline.config.choice import Choice
from dumpline.config.dump import DumpConfig
from dumpline.errors import BadArgument

_TORCH = os.path.dirname(torch.__file__) + os.sep
_OPTIMIZER_FILE = os.path.join(_TORCH, "optim", "optimizer.py")
_FOLDERS = {
    "": 0,
    "utils/checkpoint.py": CHECKPOINT,
    **dict.fromkeys(("distributed/fsdp", "nn/parallel", "_functorch/_aot_autograd", "_inductor"), PLUMBING),
}


class JobOptions(NamedTuple):
    level: str
    config: DumpConfig
    evidence_bytes: int
    end_step: Callable[[], None]
    warn: Callable[[str], None]


class Job:
    def __init__(self, model: Any, optimizers: list[Any], options: JobOptions) -> None:
        self._options, self._root = options, root_of(model)
        # Wrappers, such as those of Accelerate and Lightning, keep PyTorch's own optimizer inside.
        self._optimizers = [getattr(optimizer, "optimizer", optimizer) for optimizer in optimizers]
        for optimizer in self._optimizers:
            if not isinstance(optimizer, torch.optim.Optimizer):
                raise BadArgument(f"The optimizer must be a PyTorch Optimizer, not a {type(optimizer).__name__}.")
        self._inventory = Inventory(self._root)
        self._no_grad = NoGradCalls(self._optimizers) if self._optimizers else None
        self.call_stacks = CallStacks({_TORCH + folder.replace("/", os.sep): bits for folder, bits in _FOLDERS.items()})
        self.framework = f"torch {torch.__version__}"
        self._lasting: list[Any] = []
        self._while_recording: list[Any] = []
        self._module_hooks: ModuleHooks | None = None
        self._pipeline_hooks: pipeline_hooks.PipelineHooks | None = None
        self._collective_hooks: CollectiveHooks | None = None
        self._in_flight = InFlight()
        self._loop_thread = 0
        self._weight_hooks: dict[int, list[Any]] = {}
        self._dispatch = Dispatch(self._fail)
        self._step: Step | None = None
        self._live: Step | None = None
        """This is the step, unless its recording has failed."""
        self._values: ValueFiles | None = None
        self._thread, self._scaling, self._stepped = 0, False, False
        self._masks: set[str] = set()
        self._harms = 0
        self._unstepped = {id(optimizer) for optimizer in self._optimizers}
        self.resumed = False
        """True if an optimizer had state before its first update."""
        config, choice = options.config, Choice(options.config)
        self._most_harms = (config.common_dump_settings.overflow_number or sys.maxsize) if choice.overflow_only else 1
        self._keeps_all = choice.keeps_tensors and not choice.overflow_only

    @property
    def busy(self) -> bool:
        return bool(self._step and self._step.busy)

    @property
    def has_optimizer_state(self) -> bool:
        return any(map(_has_state, self._optimizers))

    def paused(self) -> Any:
        return torch._C._DisableTorchDispatch()

    def attach(self) -> set[bool | None]:
        """Returns the marks that the modules have."""
        for optimizer in self._optimizers:
            self._lasting.append(optimizer.register_step_pre_hook(torch.compiler.disable(self._before_update)))
            self._lasting.append(optimizer.register_step_post_hook(torch.compiler.disable(self._after_update)))
        if self._optimizers:
            self._lasting.append(Patch(GradScaler, "step", self._scaler_step))
        return {entry.mark for entry in self._root.walk()}

    def detach(self) -> None:
        self.begin(None, None)
        while self._lasting:
            self._lasting.pop().remove()

    def begin(self, record: StepRecord | None, values: ValueFiles | None) -> None:
        """Begin a step. With no record, the model has no hooks, and nothing is measured."""
        self._step = self._live = None
        self._values, self._thread, self._loop_thread = values, 0, threading.get_ident()
        if record is None:
            self._unhook()
            return
        level = self._options.level
        tracker = TensorTracker(
            record, values if self._keeps_all else None, self._in_flight, by_version=level == "module"
        )
        wants_evidence = self._harms < self._most_harms and not self._keeps_all
        evidence_buffer = EvidenceBuffer(self._options.evidence_bytes * wants_evidence, self._masks)
        tracker.on_device = evidence_buffer.hold
        try:
            with self.paused():
                self._inventory.refresh()
                context = StepContext(record, tracker, evidence_buffer, self.call_stacks)
                self._step = self._live = Step(context, self._inventory, level, self._guard, self._no_grad)
                self._hook()
        except Exception as error:
            self._fail(error, record)
        self._listen(True)

    def finish(self) -> bool:
        """Complete the step's record, and return whether non-finite values did harm."""
        step = self._step
        self._listen(False)
        self._tell(Step.finish)
        self._step = self._live = None
        if not step:
            return False
        context = step.context
        with self.paused():
            context.tracker.fetch()
            step.note_skips()
            context.record.drop_loose_ends()
            if harmed := evidence.harmed(context.record):
                self._harms += 1
                assert self._values
                context.evidence_buffer.keep(evidence.offenders(harmed), self._values)
            else:
                self._masks |= context.evidence_buffer.suspects
        context.evidence_buffer.release()
        context.tracker.release()
        return bool(harmed)

    def _hook(self) -> None:
        if not self._module_hooks:
            self._module_hooks = ModuleHooks(self._root, self._enter, self._leave)
            self._while_recording.append(Patch(torch.autograd, "backward", self._backward))
            for kind in [GradScaler, *(scaler for scaler in GradScaler.__subclasses__() if "scale" in vars(scaler))]:
                self._while_recording.append(Patch(kind, "scale", self._scale))
        if not self._pipeline_hooks and pipeline_hooks.is_imported():
            self._pipeline_hooks = pipeline_hooks.PipelineHooks(self._tell_pipeline)
            self._while_recording.append(self._pipeline_hooks)
        if not self._collective_hooks and is_distributed():
            self._collective_hooks = CollectiveHooks(self._in_flight, self._note_collective, self._guard_collective)
            self._lasting.append(self._collective_hooks)
        self._hook_weights()

    def _hook_weights(self) -> None:
        for weight in self._inventory.weights:
            for tensor in (weight.parameter, weight.stand_in):
                if tensor is not None and id(tensor) not in self._weight_hooks and tensor.requires_grad:
                    self._hook_weight(weight, tensor)

    def _hook_weight(self, weight: Weight, tensor: Any) -> None:
        if torch.nn.parameter.is_lazy(tensor) or not tensor.is_leaf:
            return
        hooks = [tensor.register_post_accumulate_grad_hook(partial(self._tell, Step.note_accumulated, weight))]
        if self._options.level == "operator":
            hooks.append(tensor.register_hook(partial(self._tell, Step.note_arrival, weight)))
        self._weight_hooks[id(tensor)] = [tensor, *hooks]

    def _unhook(self) -> None:
        self._listen(False)
        if self._module_hooks:
            on_weights = [hook for _, *hooks in self._weight_hooks.values() for hook in hooks]
            for handle in (*self._while_recording, *on_weights, self._module_hooks):
                handle.remove()
            self._module_hooks, self._while_recording, self._weight_hooks = None, [], {}
            self._pipeline_hooks = None

    def _listen(self, listens: bool) -> None:
        level = self._live.level if self._live and listens else None
        self._dispatch.show_to(level if isinstance(level, OperatorLevel) else None)

    def _tell(self, event: Callable[..., None], *arguments: Any, **options: Any) -> None:
        if self._live:
            self._guard(event, self._live, *arguments, **options)

    def _guard(self, function: Callable[..., None], *arguments: Any, **options: Any) -> None:
        if self._live:
            try:
                with torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch():
                    function(*arguments, **options)
            except Exception as error:
                self._fail(error)

    def _tell_pipeline(self, event: Callable[..., None], *arguments: Any) -> None:
        if self._live:
            self._guard(event, self._live.pipeline, *arguments)

    def _guard_collective(self, function: Callable[..., None], *arguments: Any) -> None:
        """Other threads, such as one that saves checkpoints, are left alone. Waits count between recorded steps too."""
        if threading.get_ident() not in (self._thread, self._loop_thread) and torch._C._current_graph_task_id() == -1:
            return
        if self._live:
            self._guard(function, *arguments)
        else:
            with contextlib.suppress(Exception), self.paused():  # there is no step whose recording could be spoiled
                function(*arguments)

    def _note_collective(self, collective: Collective) -> None:
        if self._live:
            self._live.note_collective(collective)

    def _fail(self, error: Exception, record: StepRecord | None = None) -> None:
        record = record or (self._step.context.record if self._step else None)
        cause = str(error) if isinstance(error, StepTooLarge) else f"the recorder failed with {error!r:.200}"
        if record and not (self._step and not self._live):
            record.problems[f"was recorded only in part: {cause}"] = None
            self._options.warn(f"Step {record.step} is recorded only in part: {cause}")
        self._live = self._dispatch.level = None

    def _enter(self, entry: ModuleEntry, module: Any, *given: Any) -> None:
        if (step := self._live) and self._is_ours(step, entry, module):
            if len(step.context.visits) == 1 and self._module_hooks:
                self._module_hooks.spare_fused_layers()
            self._guard(step.enter, entry, module, *given)

    def _leave(self, entry: ModuleEntry, module: Any, *given: Any) -> None:
        if (step := self._live) and self._is_ours(step, entry, module):
            self._guard(step.leave, entry, module, *given)

    def _is_ours(self, step: Step, entry: ModuleEntry, module: Any) -> bool:
        """False for a replica of the module, and for another thread's call while this thread's is under way."""
        if len(step.context.visits) == 1 or step.context.in_backward:
            self._thread = threading.get_ident()
        return self._thread == threading.get_ident() and (module is entry.module or module in entry.compiled)

    def _backward(self, original: Callable[..., Any], tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if not (step := self._live):
            return original(tensors, *args, **kwargs)
        self._guard(step.note_loss, tensors)
        self._guard(self._hook_weights)
        step.context.backward_frames.append(sys._getframe())
        try:
            return original(tensors, *args, **kwargs)
        finally:
            step.context.backward_frames.pop()
            if step is self._live and not step.context.in_backward:
                self._guard(step.end_backward)

    def _scale(self, original: Callable[..., Any], scaler: Any, outputs: Any) -> Any:
        if scaler.is_enabled():
            self._tell(Step.note_loss, outputs, scaled=True)
        return original(scaler, outputs)

    def _before_update(self, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A closure does the forward and backward pass, so the update begins after it."""
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if not self._live or not callable(closure):
            self._begin_update(optimizer)
            return None

        def wrapped() -> Any:
            self._tell(Step.before_closure)
            self._listen(True)
            loss = closure()
            self._begin_update(optimizer)
            return loss

        return ((args[0], wrapped, *args[2:]), kwargs) if len(args) > 1 else (args, kwargs | {"closure": wrapped})

    def _begin_update(self, optimizer: Any) -> None:
        self._listen(False)
        if id(optimizer) in self._unstepped:
            self._unstepped.remove(id(optimizer))
            self.resumed |= _has_state(optimizer)
        self._tell(Step.before_update, optimizer)

    def _after_update(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if _is_inner_call(optimizer):
            return
        self._tell(Step.after_update)
        self._stepped = True
        if not self._scaling:
            self._end_update(optimizer)

    def _scaler_step(self, original: Callable[..., Any], scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        own = getattr(optimizer, "optimizer", optimizer)
        if not scaler.is_enabled() or own not in self._optimizers:
            return original(scaler, optimizer, *args, **kwargs)
        self._scaling, self._stepped = True, False
        try:
            result = original(scaler, optimizer, *args, **kwargs)
        finally:
            self._scaling = False
        self._guard(self._note_scaler, scaler, optimizer, own)
        self._end_update(own)
        return result

    def _note_scaler(self, scaler: Any, optimizer: Any, own: Any) -> None:
        found = list(scaler._found_inf_per_device(optimizer).values())
        self._tell(Step.note_scaler, own, scaler._get_scale_async(), found, self._stepped)

    def _end_update(self, optimizer: Any) -> None:
        if optimizer is self._optimizers[-1]:
            self._options.end_step()
        else:
            self._listen(True)


hide_from_compiler(Job._guard, Job._enter, Job._leave, Job._tell, Job._backward, Job._before_update, Job._after_update)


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
