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
from dumpline.capture.pytorch.closer_look import MAX_RERUNS, CloserLook
from dumpline.capture.pytorch.collective_hooks import CollectiveHooks
from dumpline.capture.pytorch.collectives import Collective
from dumpline.capture.pytorch.evidence_buffer import EvidenceBuffer
from dumpline.capture.pytorch.held_calls import HeldCalls
from dumpline.capture.pytorch.hooks import ModuleHooks
from dumpline.capture.pytorch.in_flight import InFlight
from dumpline.capture.pytorch.loop_calls import LoopCalls
from dumpline.capture.pytorch.loop_mode import LoopMode
from dumpline.capture.pytorch.module_tree import ModuleEntry, root_of
from dumpline.capture.pytorch.no_grad import NoGradCalls
from dumpline.capture.pytorch.operator_level import Dispatch, OperatorLevel
from dumpline.capture.pytorch.optimizer_hooks import OptimizerHooks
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

_TORCH = os.path.dirname(torch.__file__) + os.sep
_FOLDERS = {
    "": 0,
    "utils/checkpoint.py": CHECKPOINT,
    **dict.fromkeys(("distributed/fsdp", "nn/parallel", "_functorch/_aot_autograd", "_inductor"), PLUMBING),
}


class JobOptions(NamedTuple):
    level: str
    config: DumpConfig
    evidence_bytes: int
    rerun: bool
    end_step: Callable[[], None]
    warn: Callable[[str], None]


class Job:
    def __init__(self, model: Any, optimizers: list[Any], options: JobOptions) -> None:
        self._options, self._root, self.end_step = options, root_of(model), options.end_step
        self.optimizers = OptimizerHooks(optimizers, self._root.module, self)
        self._inventory = Inventory(self._root)
        self._no_grad = NoGradCalls(self.optimizers.optimizers)
        self.call_stacks = CallStacks({_TORCH + folder.replace("/", os.sep): bits for folder, bits in _FOLDERS.items()})
        self.framework = f"torch {torch.__version__}"
        self._while_recording: list[Any] = []
        self._module_hooks: ModuleHooks | None = None
        self._pipeline_hooks: pipeline_hooks.PipelineHooks | None = None
        self._collective_hooks: CollectiveHooks | None = None
        self._in_flight = InFlight()
        self._thread = self._loop_thread = 0
        self._weight_hooks: dict[int, list[Any]] = {}
        self._dispatch, self._loop_mode = Dispatch(self._fail), LoopMode()
        self._closer_look = CloserLook(self._context_apart)
        self._step: Step | None = None
        self._live: Step | None = None
        """This is the step, unless its recording has failed."""
        self._loop: LoopCalls | None = None
        self._values: ValueFiles | None = None
        self._masks: set[str] = set()
        self._harms = 0
        config, choice = options.config, Choice(options.config)
        self._most_harms = (config.common_dump_settings.overflow_number or sys.maxsize) if choice.overflow_only else 1
        self._keeps_all = choice.keeps_tensors and not choice.overflow_only

    @property
    def busy(self) -> bool:
        return bool(self._step and self._step.busy)

    def paused(self) -> Any:
        return torch._C._DisableTorchDispatch()

    def attach(self) -> set[bool | None]:
        """Returns the marks that the modules have."""
        self.optimizers.attach()
        return {entry.mark for entry in self._root.walk()}

    def detach(self) -> None:
        self.begin(None, None)
        self.optimizers.detach()
        if self._collective_hooks:
            self._collective_hooks.remove()

    def begin(self, record: StepRecord | None, values: ValueFiles | None) -> None:
        """Begin a step. With no record, the model has no hooks, and nothing is measured."""
        self._step = self._live = self._loop = None
        self._values, self._thread, self._loop_thread = values, 0, threading.get_ident()
        if record is None:
            self._unhook()
            return
        level, kept = self._options.level, values if self._keeps_all else None
        wants_evidence = self._harms < self._most_harms and not self._keeps_all
        try:
            with self.paused():
                self._inventory.refresh()
                context = self._context(record, kept, by_version=level == "module", with_evidence=wants_evidence)
                no_grad = self._no_grad if self.optimizers.last else None
                self._step = self._live = Step(context, self._inventory, level, self._guard, no_grad)
                if self._options.rerun and self._closer_look.may_rerun:
                    self._step.held = HeldCalls(self._options.evidence_bytes, self._guard)
                if self._options.rerun and self._harms < MAX_RERUNS:
                    apart = self._context_apart(by_version=True)
                    self._loop = LoopCalls(apart, context, self._guard, with_backward=level == "module")
                self._hook()
        except Exception as error:
            self._fail(error, record)
        self._listen(True)

    def finish(self) -> bool:
        """Complete the step's record, and return whether non-finite values did harm."""
        self._listen(False)
        self._tell(Step.finish)
        self._look_closer()
        step, loop, self._step, self._live, self._loop = self._step, self._loop, None, None, None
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
                context.evidence_buffer.keep(offenders := evidence.offenders(harmed), self._values)
                if loop:
                    self._closer_look.add_followed(step, loop, offenders, self._values)
            else:
                self._masks |= context.evidence_buffer.suspects
        if step.held:
            step.held.drop(list(step.held.calls))
        for used in [context, loop.context] if loop else [context]:
            used.evidence_buffer.release()
            used.tracker.release()
        if loop:
            loop.context.record.release()
        return bool(harmed)

    def before_closure(self) -> None:
        self._tell(Step.before_closure)
        self._let_go()
        self._listen(True)

    def before_update(self, optimizer: Any, *, scaled: bool) -> None:
        self._listen(False)
        self._tell(Step.before_update, optimizer)
        self._look_closer(scaled=scaled)
        if self._loop and not type(optimizer).step.__module__.startswith("torch."):
            self._loop.in_update = True
            self._follow_loop(True)

    def after_update(self, optimizer: Any) -> None:
        self._follow_loop(False)
        if self._loop:
            self._loop.in_update = False
        self._tell(Step.after_update)
        self._let_go(None if optimizer is self.optimizers.last else optimizer)

    def after_scaler(self, scaler: Any, given: Any, optimizer: Any, stepped: bool) -> None:
        self._guard(self._note_scaler, scaler, given, optimizer, stepped)

    def between_updates(self) -> None:
        if self.optimizers.candidate and not self._module_hooks:  # they show where the next step begins
            self._hook()
        self._listen(True)

    def _context(
        self, record: StepRecord, values: ValueFiles | None, *, by_version: bool, with_evidence: bool
    ) -> StepContext:
        tracker = TensorTracker(record, values, self._in_flight, by_version=by_version)
        evidence_buffer = EvidenceBuffer(self._options.evidence_bytes * with_evidence, self._masks)
        tracker.on_device = evidence_buffer.hold
        return StepContext(record, tracker, evidence_buffer, self.call_stacks)

    def _context_apart(self, *, by_version: bool = False) -> StepContext:
        """Make a context for calls that join the step's record only if they explain a fault."""
        assert self._step
        record, with_evidence = self._step.context.record.apart(), self._harms < self._most_harms
        return self._context(record, None, by_version=by_version, with_evidence=with_evidence)

    def _look_closer(self, *, scaled: bool = False) -> None:
        """If harm has begun in the model, run it again. The job's own hooks are idle meanwhile."""
        if not ((step := self._live) and step.held and step.held.calls and self._values):
            return
        self._live = None
        try:
            with self.paused():
                suspects = self._closer_look.find_suspects(step, scaled=scaled)
            if suspects:
                self._closer_look.rerun(step, suspects, self._values)
            self._live = step
        except Exception as error:
            self._live = step
            self._fail(error)

    def _let_go(self, optimizer: Any = None) -> None:
        """Drop the held calls whose weights an optimizer has changed, or all of them."""
        if self._step and (held := self._step.held):
            changed = (
                {id(weight) for group in optimizer.param_groups for weight in group["params"]} if optimizer else ()
            )
            weights = ((call, call.entry.module.parameters()) for call in held.calls)
            held.drop([call for call, own in weights if not optimizer or any(id(weight) in changed for weight in own)])

    def _hook(self) -> None:
        if not self._module_hooks:
            self._module_hooks = ModuleHooks(self._root, self._enter, self._leave)
            self._while_recording += self._module_hooks.watch_compiler()
            self._while_recording.append(Patch(torch.autograd, "backward", self._backward))
            for kind in [GradScaler, *(scaler for scaler in GradScaler.__subclasses__() if "scale" in vars(scaler))]:
                self._while_recording.append(Patch(kind, "scale", self._scale))
        if not self._pipeline_hooks and pipeline_hooks.is_imported():
            self._pipeline_hooks = pipeline_hooks.PipelineHooks(self._tell_pipeline)
            self._while_recording.append(self._pipeline_hooks)
        if not self._collective_hooks and is_distributed():
            self._collective_hooks = CollectiveHooks(self._in_flight, self._note_collective, self._guard_collective)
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
        self._follow_loop(listens)

    def _follow_loop(self, follows: bool) -> None:
        if threading.get_ident() == self._loop_thread:
            loop = self._loop if follows and self._live else None
            self._loop_mode.show_to(loop.watch if loop and loop.has_room else None)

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
        if self.optimizers.candidate and torch.is_grad_enabled() and torch._C._current_graph_task_id() == -1:
            self.optimizers.note_training_call()
        if (step := self._live) and self._is_ours(step, entry, module):
            if len(step.context.visits) == 1 and self._module_hooks:
                self._follow_loop(False)
                self._module_hooks.spare_fused_layers()
            self._guard(step.enter, entry, module, *given)

    def _leave(self, entry: ModuleEntry, module: Any, *given: Any) -> None:
        if (step := self._live) and self._is_ours(step, entry, module):
            self._guard(step.leave, entry, module, *given)
            if len(step.context.visits) == 1 and not step.context.in_backward:
                self._follow_loop(True)

    def _is_ours(self, step: Step, entry: ModuleEntry, module: Any) -> bool:
        """False for a replica of the module, and for another thread's call while this thread's is under way."""
        if len(step.context.visits) == 1 or step.context.in_backward:
            self._thread = threading.get_ident()
        return self._thread == threading.get_ident() and (module is entry.module or module in entry.compiled)

    def _backward(self, original: Callable[..., Any], tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if not (step := self._live):
            return original(tensors, *args, **kwargs)
        self._follow_loop(False)
        self._guard(step.note_loss, tensors)
        self._guard(self._hook_weights)
        step.context.backward_frames.append(sys._getframe())
        try:
            return original(tensors, *args, **kwargs)
        finally:
            step.context.backward_frames.pop()
            if step is self._live and not step.context.in_backward:
                self._guard(step.end_backward)
                if not self.optimizers.optimizers:  # the job may be about to change the weights by hand
                    self._listen(False)
                    self._look_closer()
                    self._let_go()
                self._listen(True)

    def _scale(self, original: Callable[..., Any], scaler: Any, outputs: Any) -> Any:
        if scaler.is_enabled():
            self._tell(Step.note_loss, outputs, scaled=True)
        return original(scaler, outputs)

    def _note_scaler(self, scaler: Any, given: Any, optimizer: Any, stepped: bool) -> None:
        found = list(scaler._found_inf_per_device(given).values())
        self._tell(Step.note_scaler, optimizer, scaler._get_scale_async(), found, stepped)


hide_from_compiler(Job._guard, Job._enter, Job._leave, Job._tell, Job._backward)
hide_from_compiler(Job.before_closure, Job.before_update, Job.after_update, Job.after_scaler, Job.between_updates)
