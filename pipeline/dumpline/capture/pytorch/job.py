"""Listen to a PyTorch job, and tell the recording what it does."""

import contextlib
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.amp import GradScaler

from dumpline.capture.call_stacks import CallStacks
from dumpline.capture.job import JobOptions
from dumpline.capture.pytorch import pipeline_hooks, private
from dumpline.capture.pytorch.blocks import layers_of
from dumpline.capture.pytorch.collective_hooks import CollectiveHooks, LogHooks
from dumpline.capture.pytorch.collective_log import CollectiveLog
from dumpline.capture.pytorch.collectives import Collective
from dumpline.capture.pytorch.hooks import ModuleHooks
from dumpline.capture.pytorch.loop_mode import LoopMode
from dumpline.capture.pytorch.module_tree import ModuleEntry, entry_of, root_of
from dumpline.capture.pytorch.no_grad import NoGradCalls
from dumpline.capture.pytorch.operator_level import Dispatch, OperatorLevel
from dumpline.capture.pytorch.optimizer_hooks import OptimizerHooks
from dumpline.capture.pytorch.parallelism import is_distributed
from dumpline.capture.pytorch.patches import Patch
from dumpline.capture.pytorch.recording import TORCH, Recording
from dumpline.capture.pytorch.step import Step
from dumpline.capture.pytorch.tags import job_tags
from dumpline.capture.pytorch.weights import Weight
from dumpline.capture.step_record import StepRecord
from dumpline.capture.value_files import ValueFiles


class Job:
    def __init__(self, model: Any, optimizers: list[Any], options: JobOptions) -> None:
        self._options, self._root = options, root_of(model)
        if options.reference is not None:
            self._root.children.append(entry_of(options.reference, "reference", "reference"))
        self.optimizers = OptimizerHooks(optimizers, self._root.module, self, options.boundaries)
        self._no_grad = NoGradCalls(self.optimizers.optimizers)
        self._recording = Recording(self._root, options, self._on_failure)
        self._guard, self.call_stacks = self._recording.guard, self._recording.call_stacks
        self._observers = self._recording.observers
        self.framework = f"torch {torch.__version__}"
        self._while_recording: list[Any] = []
        self._exporting: list[Patch] = []
        self._module_hooks = ModuleHooks(self._root, self._enter, self._leave)
        self._watched: set[ModuleEntry] = set()
        self._is_hooked_lightly = False
        self._pipeline_hooks: pipeline_hooks.PipelineHooks | None = None
        self._collective_hooks: CollectiveHooks | None = None
        self._log_hooks: LogHooks | None = None
        self._weight_hooks: dict[int, list[Any]] = {}
        self._dispatch, self._loop_mode = Dispatch(self._recording.fail), LoopMode()
        self._thread = self._loop_thread = 0
        self._in_backward = self._ends_after_backward = False

    @property
    def busy(self) -> bool:
        return self._recording.busy

    def paused(self) -> Any:
        return private.DisableTorchDispatch()

    @property
    def blocks(self) -> list[str]:
        return self._recording.groups.names

    def tags(self) -> dict[str, object]:
        return job_tags(self._root.module, self.optimizers.optimizers)

    def attach(self) -> set[bool | None]:
        """Returns the marks that the modules have."""
        self.optimizers.attach()
        self._observers.attach()
        self._exporting = [Patch(owner, name, self._export) for owner, name in private.TORCHSCRIPT]
        return {entry.mark for entry in self._root.walk()}

    def detach(self) -> None:
        self.begin(None, None)
        self._module_hooks.remove()
        self._observers.detach()
        for patch in self._exporting:
            patch.remove()
        self.optimizers.detach()
        if self._collective_hooks:
            self._collective_hooks.remove()
        if self._log_hooks:
            self._log_hooks.remove()

    def begin(self, record: StepRecord | None, values: ValueFiles | None) -> None:
        """Begin a step. With no record, the model has no hooks, and nothing is measured."""
        self._thread, self._loop_thread, self._ends_after_backward = 0, threading.get_ident(), False
        if not self._log_hooks and is_distributed():
            log = CollectiveLog(self._options.pulse, CallStacks({TORCH: 0}), self._add_wait)
            self._log_hooks = LogHooks(log)
        self._recording.begin(record, values, self._no_grad if self.optimizers.last else None)
        self._guard(self._hook) if record else self._unhook()
        self._listen(True)

    def finish(self) -> bool:
        """Complete the step's record, and return whether non-finite values did harm."""
        self._listen(False)
        self.optimizers.report_unended()
        return self._recording.finish()

    def end_step(self) -> None:
        """An optimizer may run in a gradient's hook, and the rest of that backward pass still belongs to its step."""
        if self._in_backward:
            self._ends_after_backward = True
        else:
            self._options.end_step()

    def note_merged(self, trouble: str) -> None:
        self._recording.note_problem(trouble)

    def note_boundary(self) -> None:
        self._listen(True)

    def before_closure(self, *, again: bool) -> None:
        """The first call may be only the last of a step's micro-batches, as Lightning's is."""
        self._recording.tell(Step.before_closure)
        if again:
            self._recording.tally.forget_passes()
            self._recording.let_go()
        self._listen(True)

    def before_update(self, optimizer: Any, *, scaled: bool) -> None:
        self._listen(False)
        self._recording.before_update(optimizer, scaled=scaled)
        self._recording.tally.phases.start("update")
        if (loop := self._recording.loop) and not type(optimizer).step.__module__.startswith("torch."):
            loop.in_update = True
            self._follow_loop(True)

    def after_update(self, optimizer: Any) -> None:
        self._follow_loop(False)
        self._recording.tally.phases.end("update")
        if loop := self._recording.loop:
            loop.in_update = False
        self._recording.after_update(optimizer)
        self._recording.let_go(None if optimizer is self.optimizers.last else optimizer)

    def after_scaler(self, scaler: Any, given: Any, optimizer: Any, stepped: bool) -> None:
        self._guard(self._recording.after_scaler, scaler, given, optimizer, stepped)

    def between_updates(self) -> None:
        if self.optimizers.candidate and not self._watched:  # they show where the next step begins
            self._hook()
        self._listen(True)

    def _hook(self) -> None:
        if self._watched and self._is_hooked_lightly != bool(self._recording.light):
            self._unhook()
        if not self._watched:
            outermost, self._is_hooked_lightly = (
                {self._root, *self._recording.inventory.called},
                bool(self._recording.light),
            )
            self._watched = (
                outermost.union(*map(layers_of, outermost)) if self._recording.light else set(self._root.walk())
            )
            self._module_hooks.choose(self._watched)
            self._while_recording += self._module_hooks.watch_compiler()
            self._while_recording.append(Patch(torch.autograd, "backward", self._backward))
            for kind in [GradScaler, *(scaler for scaler in GradScaler.__subclasses__() if "scale" in vars(scaler))]:
                self._while_recording.append(Patch(kind, "scale", self._scale))
        if self._recording.light:
            return
        if not self._pipeline_hooks and pipeline_hooks.is_imported():
            self._pipeline_hooks = pipeline_hooks.PipelineHooks(self._tell_pipeline)
            self._while_recording.append(self._pipeline_hooks)
        if not self._collective_hooks and is_distributed():
            self._collective_hooks = CollectiveHooks(
                self._recording.in_flight, self._note_collective, self._guard_collective
            )
        self._hook_weights()

    def _hook_weights(self) -> None:
        for weight in self._recording.inventory.weights:
            for tensor in (weight.parameter, weight.stand_in):
                if tensor is not None and id(tensor) not in self._weight_hooks and tensor.requires_grad:
                    self._hook_weight(weight, tensor)

    def _hook_weight(self, weight: Weight, tensor: Any) -> None:
        if torch.nn.parameter.is_lazy(tensor) or not tensor.is_leaf:
            return
        hooks = [
            tensor.register_post_accumulate_grad_hook(partial(self._recording.tell, Step.note_accumulated, weight))
        ]
        if self._options.level == "operator":
            hooks.append(tensor.register_hook(partial(self._recording.tell, Step.note_arrival, weight)))
        self._weight_hooks[id(tensor)] = [tensor, *hooks]

    def _unhook(self) -> None:
        self._listen(False)
        if self._watched:
            self._module_hooks.choose(())
            on_weights = [hook for _, *hooks in self._weight_hooks.values() for hook in hooks]
            for handle in (*self._while_recording, *on_weights):
                handle.remove()
            self._watched, self._while_recording, self._weight_hooks = set(), [], {}
            self._pipeline_hooks = None

    def _listen(self, listens: bool) -> None:
        listens &= not self._options.boundaries.is_evaluating
        level = self._recording.live.level if self._recording.live and listens else None
        self._dispatch.show_to(level if isinstance(level, OperatorLevel) else None)
        self._follow_loop(listens)

    def _follow_loop(self, follows: bool, *, in_model: bool = False) -> None:
        """In the model, which can be run again, only the observers are told of calls."""
        if threading.get_ident() == self._loop_thread:
            is_on, loop = follows and self._recording.detailed, None if in_model else self._recording.loop
            watcher = loop.watch if loop and loop.has_room else None
            self._loop_mode.show_to(self._observers.note_function if is_on else None, watcher)

    def _follow_light_call(self) -> None:
        if self._observers.job.watcher:
            self._loop_mode.show_to(self._observers.note_function if self._observers.is_watching else None)

    def _tell_pipeline(self, event: Callable[..., None], *arguments: Any) -> None:
        if self._recording.live:
            self._guard(event, self._recording.live.pipeline, *arguments)

    def _guard_collective(self, function: Callable[..., None], *arguments: Any) -> None:
        """Other threads, such as one that saves checkpoints, are left alone. Waits count between recorded steps too."""
        if threading.get_ident() not in (self._thread, self._loop_thread) and private.current_graph_task_id() == -1:
            return
        if self._recording.live and not self._options.boundaries.is_evaluating:
            self._guard(function, *arguments)
        else:
            with contextlib.suppress(Exception), self.paused():  # there is no step whose recording could be spoiled
                function(*arguments)

    def _note_collective(self, collective: Collective) -> None:
        if self._options.boundaries.is_evaluating:
            return
        if step := self._recording.detailed:
            step.note_collective(collective)
            self._observers.tell("note_collective", collective)
        elif self._recording.light:
            self._recording.light.note_collective(collective)

    def _export(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """TorchScript would compile the hooks, and a trace would take in what the recorder computes."""
        boundaries = self._options.boundaries
        was_evaluating, boundaries.is_evaluating = boundaries.is_evaluating, True
        self._listen(False)
        try:
            with self._module_hooks.lifted():
                return original(*args, **kwargs)
        finally:
            boundaries.is_evaluating = was_evaluating
            self._listen(True)

    @property
    def _ignores_calls(self) -> bool:
        """A light step holds a call's tensors, which it cannot do for those of `vmap` and its kin."""
        return self._options.boundaries.is_evaluating or bool(self._recording.light and private.are_transforms_active())

    def _add_wait(self, seconds: float) -> None:
        self._recording.tally.phases.add_wait(seconds)

    def _on_failure(self) -> None:
        self._dispatch.level = None

    def _enter(self, entry: ModuleEntry, module: Any, *given: Any) -> None:
        recording = self._recording
        self._options.pulse.ticks += 1
        if self._ignores_calls:
            return
        if torch.is_grad_enabled() and private.current_graph_task_id() == -1:
            self.optimizers.note_training_call()
        if not recording.live and (entry is self._root or entry in recording.inventory.called):
            self._module_hooks.spare_fused_layers()
        if recording.light and entry in self._watched and threading.get_ident() == self._loop_thread:
            self._guard(recording.light.enter, entry, module, *given)
            self._observers.enter(entry, module, *given[1:])
            self._follow_light_call()
        elif (step := recording.detailed) and self._is_ours(step, entry, module):
            if len(step.context.visits) == 1 and not step.context.in_backward:
                recording.tally.phases.start("forward")
                self._module_hooks.spare_fused_layers()
            self._guard(step.enter, entry, module, *given)
            self._observers.enter(entry, module, *given[1:])
            if not step.context.in_backward:
                self._follow_loop(True, in_model=True)

    def _leave(self, entry: ModuleEntry, module: Any, *given: Any) -> None:
        recording, output = self._recording, given[3] if len(given) > 3 else None
        if self._ignores_calls:
            return
        if recording.light and entry in self._watched and threading.get_ident() == self._loop_thread:
            self._guard(recording.light.leave, entry, module, *given)
            self._observers.leave(entry, module, output)
            self._follow_light_call()
        elif (step := recording.detailed) and self._is_ours(step, entry, module):
            self._guard(step.leave, entry, module, *given)
            self._observers.leave(entry, module, output)
            if not step.context.in_backward:
                if not (in_model := len(step.context.visits) > 1):
                    recording.tally.phases.end("forward")
                self._follow_loop(True, in_model=in_model)

    def _is_ours(self, step: Step, entry: ModuleEntry, module: Any) -> bool:
        """False for a replica of the module, and for another thread's call while this thread's is under way."""
        if len(step.context.visits) == 1 or step.context.in_backward:
            self._thread = threading.get_ident()
        return self._thread == threading.get_ident() and (module is entry.module or module in entry.compiled)

    def _backward(self, original: Callable[..., Any], tensors: Any, *args: Any, **kwargs: Any) -> Any:
        recording, is_outermost = self._recording, private.current_graph_task_id() == -1
        if self._options.boundaries.is_evaluating:
            return original(tensors, *args, **kwargs)
        step, tally = recording.detailed, recording.tally
        self._follow_loop(False)
        if is_outermost:
            self._guard(recording.note_backward, tensors, args[0] if args else kwargs.get("grad_tensors"))
            tally.phases.start("backward")
            self._in_backward = True
        if step:
            self._guard(step.note_loss, tensors)
            self._guard(self._hook_weights)
            step.context.backward_frames.append(sys._getframe())
        handled = sys.exc_info()[1]
        try:
            return original(tensors, *args, **kwargs)
        finally:
            if step:
                step.context.backward_frames.pop()
            if is_outermost:
                self._in_backward = False
                if tally is recording.tally:  # the job may have ended the step in a gradient's hook
                    if self._log_hooks:
                        self._log_hooks.log.end_backward()
                    if sys.exc_info()[1] is handled:  # or the job raised in this phase
                        tally.phases.end("backward")
                    self._after_backward()

    def _after_backward(self) -> None:
        self._recording.after_backward()
        if not self.optimizers.optimizers:
            self._listen(False)
            self._recording.before_update(None, scaled=False)
            self._recording.let_go()
        self._listen(True)
        if self._ends_after_backward:
            self.end_step()

    def _scale(self, original: Callable[..., Any], scaler: Any, outputs: Any) -> Any:
        if not scaler.is_enabled():
            return original(scaler, outputs)
        if step := self._recording.detailed:
            self._guard(step.note_loss, outputs, scaled=True)
        scaled = original(scaler, outputs)
        self._guard(lambda: self._recording.note_loss(outputs, scaler._get_scale_async()))
        return scaled


private.hide_from_compiler(Job._enter, Job._leave, Job._backward, Job.before_closure, Job.before_update)
private.hide_from_compiler(Job.after_update, Job.after_scaler, Job.between_updates)
