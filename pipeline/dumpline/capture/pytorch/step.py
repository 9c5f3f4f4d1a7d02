"""One recorded step: what each event in the job adds to the tape."""

import sys
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from dumpline.capture.pytorch.collectives import Collective
from dumpline.capture.pytorch.module_level import ModuleLevel
from dumpline.capture.pytorch.no_grad import NO_GRAD, NoGradCalls
from dumpline.capture.pytorch.operator_level import OperatorLevel
from dumpline.capture.pytorch.pipeline_stages import PipelineStages
from dumpline.capture.pytorch.places import Place
from dumpline.capture.pytorch.scene import Guard, Scene, Visit, with_type
from dumpline.capture.pytorch.tensors import is_spoilt, named_tensors, tensors_in
from dumpline.capture.pytorch.updates import Update, weights_of
from dumpline.capture.pytorch.weight_gradients import WeightGradients
from dumpline.capture.pytorch.weights import Inventory, Sources, Weight
from dumpline.capture.tape import Value
from dumpline.kernel import record
from dumpline.model.tensors import NEG_INF, RUNNING_STATISTICS, is_float

_NO_MODULES = (
    "Some recorded steps saw no module run, and hold only the loss, the weights and their gradients. "
    "Give the recorder the model that is called, and what torch.compile returned for it"
)
_COMPILED = "A compiled module was recorded as one call. To see inside it, use torch.compiler.set_stance('force_eager')"


class Step:
    def __init__(
        self, scene: Scene, inventory: Inventory, level: str, guard: Guard, no_grad: NoGradCalls | None
    ) -> None:
        """With no optimizer there is no `no_grad`, and every call is recorded."""
        self.scene, self._no_grad = scene, no_grad
        self._sources = Sources(scene, inventory)
        self.gradients = WeightGradients(scene, self._sources)
        kind = ModuleLevel if level == "module" else OperatorLevel
        self.level: ModuleLevel | OperatorLevel = kind(scene, self._sources, self.gradients, guard)
        self.pipeline = PipelineStages(self, inventory.root)
        self.busy = False
        """Whether the model or backward has run."""
        self._called: set[Place] = set()
        self._outputs: list[Value] = []
        self._scaled = self._has_loss = self._updating = False
        self._update: Update | None = None
        self._scales: list[tuple[Value, list[Value], bool]] = []

    def enter(self, place: Place, module: Any, frame: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        scene, parent = self.scene, self.scene.visits[-1]
        visit, outermost = Visit(place, module, frame), parent.place is None and not scene.in_backward
        scene.visits.append(visit)
        no_grad = self._no_grad if outermost and _is_under_no_grad() else None
        if parent.ignored or (no_grad and not no_grad.may_train(place)):
            visit.ignored = True
            return
        visit.site = scene.sites.of(frame, parent.frame, parent.site)
        if no_grad and not no_grad.admit(place, visit.site):
            visit.ignored = True
            return
        visit.suffix = NO_GRAD if no_grad else parent.suffix
        if outermost and self.pipeline.running is not None:
            visit.stage = self.pipeline.running.stage_index
        elif parent.place is place:  # a compiled wrapper has let its module run
            visit.stage = parent.stage
        parent.has_children = True
        self.busy |= not visit.suffix  # evaluation after the last step makes no step of its own
        if outermost:
            self._begin_forward(place, learns=not no_grad)
            received, scene.received = scene.received, []
            given = {place.argument_name(position): each for position, each in enumerate(args)} | kwargs
            for name, tensor in named_tensors(given):
                known = scene.gauge.find(tensor)
                made = tensor.grad_fn is not None or (known and known.call.role not in ("input", "constant"))
                if not made and any(value.kinds > NEG_INF for value in received) and is_spoilt(tensor):
                    parent.loose += received  # the loop has made it of what another rank sent
                    self.level.value_of(tensor, parent, visit.site)
                elif not made and not self._sources.inventory.find(tensor):
                    scene.model_input(name + visit.suffix, visit.site, place.mark, tensor)
        visit.buffers = self._sources.buffers(place)
        self.level.enter(visit, parent, tensors_in((*args, *kwargs.values())))

    def leave(self, place: Place, module: Any, frame: FrameType, args: Any, kwargs: Any, output: Any = None) -> None:
        visits = self.scene.visits
        if not any(each.module is module for each in visits):
            return
        while (visit := visits.pop()).module is not module:
            pass
        visit.frame = None
        if visit.ignored:
            if len(visits) == 1 and any(map(is_spoilt, tensors_in(output))):
                self.scene.spoilt_by = place.name
            return
        if module is not place.module and visit.has_children:  # the compiled wrapper let its module run as it is
            visits[-1].loose += visit.loose[len(visit.arguments) :]
            outputs = list(filter(None, map(self.scene.gauge.find, tensors_in(output))))
        else:
            if module is not place.module:
                self.scene.tape.caveats[_COMPILED] = None
            outputs = self.level.leave(visit, visits[-1], tensors_in(output))
        if len(visits) == 1:
            self._outputs += [] if visit.suffix else outputs
            if not self.level.sees_writes and any(is_float(each.dtype) for each in outputs):
                self.scene.returned.extend({each.call.name: None for each in outputs})
        if vars(module).get("track_running_stats") and module.training and not self.scene.in_backward:
            self._note_running_statistics(visit, tensors_in((*args, *kwargs.values())))

    def note_loss(self, losses: Any, *, scaled: bool = False) -> None:
        """`scaled` says that backward will be called on a multiple of it."""
        self.busy = True
        if self.scene.in_backward:
            return
        self._sources.find_wrappers()
        if self._no_grad:
            self._no_grad.note_backward()
        if self.pipeline.running is None:  # a schedule says which of its tensors is the loss
            self.mark_losses(losses, scaled=scaled)

    def mark_losses(self, losses: Any, *, scaled: bool = False) -> None:
        scene = self.scene
        site = scene.sites.of(sys._getframe(1))
        for tensor in tensors_in(losses):
            if self._scaled and not scaled:
                self.level.value_of(tensor, scene.visits[0], site)
            elif tensor.numel() == 1:
                call = self.level.loss_of(tensor, site)
                call.result = call.attributes["loss"] = self._has_loss = True
            else:  # a pipeline's stage, whose gradient comes from the next
                self.level.value_of(tensor, scene.visits[0], site).call.result = True
        self._scaled = scaled

    def note_arrival(self, weight: Weight, gradient: Tensor) -> None:
        if isinstance(self.level, OperatorLevel):
            self.level.note_arrival(weight, gradient)

    def note_accumulated(self, weight: Weight, parameter: Tensor) -> None:
        self.busy = self.scene.after_backward = True
        # FSDP also runs the hooks of the shard, once it has reduced the gradient.
        if parameter.grad is not None and (weight.stand_in is None or parameter is weight.stand_in):
            self.level.place_gradient(self.gradients.accumulate(weight, parameter.grad))

    def note_collective(self, collective: Collective) -> None:
        """A collective is about to run. Whichever part records it sets its `conclude`."""
        scene, visit, gradients = self.scene, self.scene.visits[-1], self.gradients
        if visit.ignored or collective.caller == "schedule":
            return
        leaf = getattr(torch._C._current_autograd_node(), "variable", None)
        arriving = None if leaf is None else self._sources.inventory.find(leaf)
        if collective.caller == "wrapper" or (arriving and arriving.under_ddp):
            gradients.note_wrapper_collective(collective, arriving)
            scene.after_backward |= scene.in_backward  # FSDP's flat parameters show no gradient arriving
            return
        if self._update and self._updating:
            self._update.note_collective(collective, gradients.weights_in(collective.given))
            return
        in_loop = visit.place is None and not scene.in_backward
        if in_loop and not collective.moves_floats:  # counters, flags and pickled objects
            return
        if in_loop:
            self.end_backward()
        reduced = gradients.note_all_reduce(collective) if collective.op_type == "AllReduce" else []
        if arriving:
            gradients.exchange(collective, arriving, self.level.place_gradient)
        elif collective.caller == "compiled" and not scene.in_backward:
            visit.collectives = with_type(visit.collectives, collective.op_type)
        elif reduced and in_loop and not self.level.sees_writes:
            gradients.reduce_in_place(collective, reduced)
        else:
            self.level.note_collective(collective)

    def is_evaluating(self) -> bool:
        return self._no_grad is not None and _is_under_no_grad()

    def end_backward(self) -> None:
        self.level.end_backward()
        self.gradients.end_backward()

    def before_update(self, optimizer: Any) -> None:
        groups = weights_of(optimizer, self._sources.inventory)
        if not (self._update and self._update.optimizer is optimizer):
            self._update = Update(self.scene, self._sources, optimizer, groups, self.scene.sites.of(sys._getframe(1)))
        self._update.take(self._final(list(groups)))
        self._updating = True

    def before_closure(self) -> None:
        """An optimizer that calls its closure again has moved the weights meanwhile."""
        self._updating = False
        for weight in self._sources.calls if self._update else ():
            self.scene.gauge.spot(weight.parameter, written=True)

    def after_update(self) -> None:
        update, self._update, self._updating = self._update, None, False
        if update:
            update.finish(with_state=self.level.sees_writes)

    def note_scaler(self, optimizer: Any, scale: Tensor, found: list[Tensor], stepped: bool) -> None:
        """A fused optimizer is called even when the step is to be skipped, which only `found` then shows."""
        scene = self.scene
        if not stepped:
            self._final(list(weights_of(optimizer, self._sources.inventory)))
        call = scene.tape.source("loss_scale", "optimizer", "Optimizer", scene.sites.of(sys._getframe(1)), None, 0)
        call.wanted = call.attributes["loss_scale"] = True
        call.shown = scene.gauge.output(call, scale, written=True)
        flags = [scene.gauge.value(call, 0, each, written=True, measured=True) for each in found]
        self._scales.append((call.shown, flags, stepped))

    def finish(self) -> None:
        scene = self.scene
        if self._no_grad:
            self._no_grad.end_step()
        for value in self._final(self._sources.inventory.weights).values():
            value.call.result = not self._no_grad
        if not self._has_loss:
            for value in self._outputs:
                value.call.result = True
        if self.busy and not self._outputs and not self._called:
            scene.tape.caveats[_NO_MODULES] = None
        self._sources.show_endings()

    def note_skips(self) -> None:
        """Once the readings are complete."""
        for scale, flags, stepped in self._scales:
            found = any(each.reading and record.unpack(each.reading.packed)[0]["max"] != 0 for each in flags)
            scale.details = {"loss_scale": True, "skipped": found or not stepped}

    def _note_running_statistics(self, visit: Visit, arguments: list[Tensor]) -> None:
        """A normalisation updates them in place, which neither its operator's schema nor their versions show."""
        scene, kept = self.scene, [each for each in visit.buffers if each[1].is_floating_point()]
        read = [self.level.value_of(each, scene.visits[-1], visit.site) for each in arguments]
        call = scene.draft(visit, RUNNING_STATISTICS, RUNNING_STATISTICS, "bookkeeping", visit.site)
        call.inputs, call.quiet = [*read, *(value for value, _ in kept)], 0
        for _, tensor in kept:
            scene.gauge.output(call, tensor, written=True)
        scene.examine(scene.tape.place(call))

    def _final(self, weights: list[Weight]) -> dict[Weight, Value]:
        self.end_backward()
        return self.gradients.finish(weights, sees_writes=self.level.sees_writes)

    def _begin_forward(self, place: Place, *, learns: bool) -> None:
        """A micro-batch begins with the first call after a backward pass, or with the whole model's second call."""
        self.end_backward()
        scene = self.scene
        again = scene.after_backward or (place in self._called and not place.path)
        if self._called and again and self.pipeline.running is None:
            scene.tape.turn += 1
            scene.visits[0].loose.clear()
            scene.visits[0].results.clear()
            scene.returned.clear()
            self._called.clear()
        scene.after_backward = False
        if learns:
            self._called.add(place)
            self.gradients.note_forward()


def _is_under_no_grad() -> bool:
    """A reentrant checkpoint is not, and turns off both kinds of autograd."""
    return not torch.is_grad_enabled() and (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
