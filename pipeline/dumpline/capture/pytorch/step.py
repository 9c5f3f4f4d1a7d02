"""Add each event of the job to the record of the step that is under way."""

import sys
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from dumpline.capture import evidence
from dumpline.capture.boundaries import Boundaries
from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.collectives import Collective
from dumpline.capture.pytorch.held_calls import HeldCalls
from dumpline.capture.pytorch.module_level import ModuleLevel
from dumpline.capture.pytorch.module_tree import ModuleEntry
from dumpline.capture.pytorch.no_grad import NO_GRAD, NoGradCalls
from dumpline.capture.pytorch.operator_level import OperatorLevel
from dumpline.capture.pytorch.pipeline_stages import PipelineStages
from dumpline.capture.pytorch.step_context import Guard, StepContext, Visit, with_type
from dumpline.capture.pytorch.tensors import has_nan_or_inf, named_tensors, tensors_in
from dumpline.capture.pytorch.updates import Update, weights_of
from dumpline.capture.pytorch.weight_gradients import WeightGradients
from dumpline.capture.pytorch.weights import Inventory, Sources, Weight
from dumpline.capture.step_record import RecordedNode, RecordedTensor
from dumpline.kernel.record import unpack
from dumpline.model.tensors import NEG_INF, RUNNING_STATISTICS, is_float

_NO_MODULES = (
    "Some recorded steps saw no module run, and hold only the loss, the weights and their gradients. "
    "Give the recorder the model that is called, and what torch.compile returned for it"
)
_COMPILED = (
    "A compiled module was recorded as one call. To see inside it at every step, use "
    "torch.compiler.set_stance('force_eager')"
)


class Step:
    def __init__(
        self, context: StepContext, inventory: Inventory, level: str, guard: Guard, no_grad: NoGradCalls | None
    ) -> None:
        """With no optimizer there is no `no_grad`, and every call is recorded."""
        self.context, self._no_grad, self.root = context, no_grad, inventory.root
        self.weights = inventory.weights
        self.held: HeldCalls | None = None
        """If this is set, the model's calls are held so that they can be run again."""
        self._sources = Sources(context, inventory)
        self.gradients = WeightGradients(context, self._sources)
        kind = ModuleLevel if level == "module" else OperatorLevel
        self.level: ModuleLevel | OperatorLevel = kind(context, self._sources, self.gradients, guard)
        self.pipeline = PipelineStages(self, inventory.root)
        self.busy = False
        """True once the model or backward has run."""
        self.began_light, self.boundaries = False, Boundaries()
        self._called: set[ModuleEntry] = set()
        self._outputs: list[RecordedTensor] = []
        self._scaled = self._has_scaler = self._has_loss = self._updating = False
        self._update: Update | None = None
        self._scales: list[tuple[RecordedTensor, list[RecordedTensor], bool]] = []

    def enter(
        self, entry: ModuleEntry, module: Any, frame: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        context, parent = self.context, self.context.visits[-1]
        visit, outermost = Visit(entry, module, frame), parent.entry is None and not context.in_backward
        context.visits.append(visit)
        no_grad = self._no_grad if outermost and _is_under_no_grad() else None
        if parent.ignored or (no_grad and not no_grad.may_train(entry)):
            visit.ignored = True
            return
        visit.stack = context.call_stacks.of(frame, parent.frame, parent.stack)
        if no_grad and not no_grad.admit(entry, visit.stack):
            visit.ignored = True
            return
        visit.suffix = NO_GRAD if no_grad else parent.suffix
        if outermost and self.pipeline.running is not None:
            visit.stage = self.pipeline.running.stage_index
        elif parent.entry is entry:  # a compiled wrapper has let its module run
            visit.stage = parent.stage
        parent.has_children = True
        self.busy |= not visit.suffix  # evaluation after the last step makes no step of its own
        if outermost:
            self._begin_forward(entry, learns=not no_grad)
            received, context.received = context.received, []
            batch = []
            for name, tensor in named_tensors(entry.named_arguments(args, kwargs)):
                known = context.tracker.find(tensor)
                made = tensor.grad_fn is not None or (known and known.call.role not in ("input", "constant"))
                if not made and any(value.kinds > NEG_INF for value in received) and has_nan_or_inf(tensor):
                    parent.loose += received  # the loop has made it of what another rank sent
                    self.level.value_of(tensor, parent, visit.stack)
                elif not made and not self._sources.inventory.find(tensor):
                    batch.append((name + visit.suffix, tensor))
            context.model_inputs(batch, visit.stack, entry.mark)
            if self.held:
                visit.held = self.held.hold(entry, args, kwargs, visit.stack, context.record.micro_batch)
        visit.buffers = self._sources.buffers(entry)
        if module is not entry.module and not context.in_backward:
            visit.inner_buffers = {inner: self._sources.buffers(inner) for inner in entry.walk() if inner is not entry}
        self.level.enter(visit, parent, tensors_in((*args, *kwargs.values())))

    def leave(
        self, entry: ModuleEntry, module: Any, frame: FrameType, args: Any, kwargs: Any, output: Any = None
    ) -> None:
        visits = self.context.visits
        if not any(open_visit.module is module for open_visit in visits):
            return
        while (visit := visits.pop()).module is not module:
            pass
        visit.frame = None
        if visit.ignored:
            if len(visits) == 1 and any(map(has_nan_or_inf, tensors_in(output))):
                self.context.non_finite_from = entry.name
            return
        if module is not entry.module and visit.has_children:  # the compiled wrapper let its module run as it is
            visits[-1].loose += visit.loose[len(visit.arguments) :]
            outputs = list(filter(None, map(self.context.tracker.find, tensors_in(output))))
        else:
            if module is not entry.module:
                self.context.record.caveats[_COMPILED] = None
            outputs = self.level.leave(visit, visits[-1], tensors_in(output))
        if self.held and visit.held:
            self.held.watch(visit.held, tensors_in(output))
        if len(visits) == 1:
            self._outputs += [] if visit.suffix else outputs
            if not self.level.sees_writes and any(is_float(output.dtype) for output in outputs):
                self.context.returned.extend({output.call.name: None for output in outputs})
        if vars(module).get("track_running_stats") and module.training and not self.context.in_backward:
            self._note_running_statistics(visit, tensors_in((*args, *kwargs.values())))

    def note_loss(self, losses: Any, *, scaled: bool = False) -> None:
        """Note what backward is called on. `scaled` says that it will be called on a multiple of these tensors."""
        self.busy = True
        if self.context.in_backward:
            return
        self._sources.find_wrappers()
        if self._no_grad:
            self._no_grad.note_backward()
        if self.pipeline.running is None:  # a schedule says which of its tensors is the loss
            self.mark_losses(losses, scaled=scaled)

    def mark_losses(self, losses: Any, *, scaled: bool = False) -> None:
        context = self.context
        stack = context.call_stacks.of(sys._getframe(1))
        for tensor in tensors_in(losses):
            if self._scaled and not scaled:
                self.level.value_of(tensor, context.visits[0], stack)
            elif tensor.numel() == 1:
                call = self.level.loss_of(tensor, stack)
                call.result = call.attributes["loss"] = self._has_loss = True
            else:  # a pipeline's stage, whose gradient comes from the next
                self.level.value_of(tensor, context.visits[0], stack).call.result = True
        self._scaled = scaled
        self._has_scaler |= scaled

    def note_arrival(self, weight: Weight, gradient: Tensor) -> None:
        if isinstance(self.level, OperatorLevel):
            self.level.note_arrival(weight, gradient)

    def note_accumulated(self, weight: Weight, parameter: Tensor) -> None:
        self.busy = self.context.after_backward = True
        # FSDP also runs the hooks of the shard, once it has reduced the gradient.
        if parameter.grad is not None and (weight.stand_in is None or parameter is weight.stand_in):
            self.level.place_gradient(self.gradients.accumulate(weight, parameter.grad))

    def note_collective(self, collective: Collective) -> None:
        """A collective is about to run. Whichever part records it sets its `conclude`."""
        context, visit, gradients = self.context, self.context.visits[-1], self.gradients
        if visit.ignored or collective.caller == "schedule":
            return
        leaf = getattr(private.current_autograd_node(), "variable", None)
        arriving = None if leaf is None else self._sources.inventory.find(leaf)
        if collective.caller == "wrapper" or (arriving and arriving.ddp):
            gradients.note_wrapper_collective(collective, arriving)
            context.after_backward |= context.in_backward  # FSDP's flat parameters show no gradient arriving
            return
        if self._update and self._updating:
            self._update.note_collective(collective, gradients.weights_in(collective.given))
            return
        in_loop = visit.entry is None and not context.in_backward
        if in_loop and not collective.moves_floats:  # counters, flags and pickled objects
            return
        if in_loop:
            self.end_backward()
        reduced = gradients.note_all_reduce(collective) if collective.op_type == "AllReduce" else []
        if arriving:
            gradients.exchange(collective, arriving, self.level.place_gradient)
        elif collective.caller == "compiled" and not context.in_backward:
            visit.collectives = with_type(visit.collectives, collective.op_type)
        elif reduced and in_loop and not self.level.sees_writes:
            gradients.reduce_in_place(collective, reduced)
        else:
            self.level.note_collective(collective)

    def harmed_so_far(self, *, scaled: bool) -> list[RecordedNode]:
        """Return the calls that have left a non-finite loss, result or, unless a scaler looks after them, gradient."""
        gradients = () if scaled or self._has_scaler else self.gradients.latest.values()
        return [*evidence.harmed(self.context.record), *(value.call for value in gradients if value.kinds)]

    def weights_as_read(self, entry: ModuleEntry) -> list[RecordedTensor]:
        """Measure the weights of a module and its children, which no update has changed yet."""
        pairs = (pair for inner in entry.walk() for pair in self._sources.inventory.of(inner))
        values = [(self._sources.as_read(weight, tensor), tensor) for weight, tensor in pairs]
        for value, tensor in values:
            self.context.tracker.measure(value, tensor)
        return [value for value, _ in values]

    def weight_norms(self) -> dict[Weight, float]:
        """Return those of the trainable weights that were measured as the step left them."""
        self.context.tracker.fetch()
        shown = ((weight, call.shown) for weight, call in self._sources.calls.items() if weight.parameter.requires_grad)
        return {weight: value.measurement.norm for weight, value in shown if value and value.measurement}

    def note_past_update(self, optimizer: Any) -> None:
        """Record an update that is already over, so that the changes cannot be measured."""
        self.before_update(optimizer)
        assert self._update
        self._update.changes.clear()
        self.after_update()

    def is_evaluating(self) -> bool:
        return self._no_grad is not None and _is_under_no_grad()

    def end_backward(self) -> None:
        self.level.end_backward()
        self.gradients.end_backward()

    def before_update(self, optimizer: Any) -> None:
        groups = weights_of(optimizer, self._sources.inventory)
        if not (self._update and self._update.optimizer is optimizer):
            self._update = Update(
                self.context, self._sources, optimizer, groups, self.context.call_stacks.of(sys._getframe(1))
            )
        self._update.take(self._final(list(groups)))
        self._updating = True

    def before_closure(self) -> None:
        """An optimizer that calls its closure again has moved the weights meanwhile."""
        self._updating = False
        for weight in self._sources.calls if self._update else ():
            self.context.tracker.locate(weight.parameter, written=True)

    def after_update(self) -> None:
        update, self._update, self._updating = self._update, None, False
        if update:
            update.finish(with_state=self.level.sees_writes)

    def note_scaler(self, optimizer: Any, scale: Tensor, found: list[Tensor], stepped: bool) -> None:
        """A fused optimizer is called even when the step is to be skipped, which only `found` then shows."""
        context = self.context
        if not stepped:
            self._final(list(weights_of(optimizer, self._sources.inventory)))
        call = context.record.source(
            "loss_scale", "optimizer", "Optimizer", context.call_stacks.of(sys._getframe(1)), None, 0
        )
        call.wanted = call.attributes["loss_scale"] = True
        call.shown = context.tracker.output(call, scale, written=True)
        flags = [context.tracker.value(call, 0, flag, written=True, measured=True) for flag in found]
        self._scales.append((call.shown, flags, stepped))

    def finish(self) -> None:
        context = self.context
        if self._no_grad:
            self._no_grad.end_step()
        for value in self._final(self._sources.inventory.weights).values():
            value.call.result = not self._no_grad
        if not self._has_loss:
            for value in self._outputs:
                value.call.result = True
        if self.busy and not self._outputs and not self._called and not self.began_light:
            context.record.caveats[_NO_MODULES] = None
        self._sources.show_endings()

    def note_skips(self) -> None:
        """Note whether the scaler skipped each update. The measurements must be complete."""
        for scale, flags, stepped in self._scales:
            found = any(flag.measurement and unpack(flag.measurement.packed)[0]["max"] != 0 for flag in flags)
            scale.details = {"loss_scale": True, "skipped": found or not stepped}

    def _note_running_statistics(self, visit: Visit, arguments: list[Tensor]) -> None:
        """Add a node for a normalisation's running statistics, whose update no schema or version shows."""
        context, kept = self.context, [buffer for buffer in visit.buffers if buffer[1].is_floating_point()]
        read = [self.level.value_of(argument, context.visits[-1], visit.stack) for argument in arguments]
        call = context.draft(visit, RUNNING_STATISTICS, RUNNING_STATISTICS, "bookkeeping", visit.stack)
        call.inputs, call.quiet = [*read, *(value for value, _ in kept)], 0
        for _, tensor in kept:
            context.tracker.output(call, tensor, written=True)
        context.examine(context.record.place(call))

    def _final(self, weights: list[Weight]) -> dict[Weight, RecordedTensor]:
        self.end_backward()
        return self.gradients.finish(weights, sees_writes=self.level.sees_writes)

    def _begin_forward(self, entry: ModuleEntry, *, learns: bool) -> None:
        """A micro-batch begins with the first call after a backward pass, or with the whole model's second call."""
        self.end_backward()
        context = self.context
        again = context.after_backward or (entry in self._called and not entry.path)
        if (number := self.boundaries.micro_batch) is None:
            number = context.record.micro_batch + bool(self._called and again and self.pipeline.running is None)
        if number != context.record.micro_batch:
            context.record.micro_batch = number
            context.visits[0].loose.clear()
            context.visits[0].results.clear()
            context.returned.clear()
            self._called.clear()
        context.after_backward = False
        if learns:
            self._called.add(entry)
            self._sources.inventory.called.add(entry)
            self.gradients.note_forward()


def _is_under_no_grad() -> bool:
    """True under `no_grad` or inference mode, but not in a reentrant checkpoint, which turns off forward AD too."""
    return not torch.is_grad_enabled() and (private.is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
