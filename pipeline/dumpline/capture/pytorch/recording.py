"""Record the step that is under way, lightly or in detail. A failure ends that, and never reaches the job."""

import os
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from dumpline.capture import evidence
from dumpline.capture.call_stacks import CallStacks
from dumpline.capture.job import JobOptions
from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.blocks import BlockGroups
from dumpline.capture.pytorch.closer_look import MAX_RERUNS, CloserLook
from dumpline.capture.pytorch.evidence_buffer import EvidenceBuffer
from dumpline.capture.pytorch.held_calls import HeldCalls
from dumpline.capture.pytorch.in_flight import InFlight
from dumpline.capture.pytorch.light_faults import LightFaults
from dumpline.capture.pytorch.light_step import LightStep
from dumpline.capture.pytorch.loop_calls import LoopCalls
from dumpline.capture.pytorch.module_tree import ModuleEntry
from dumpline.capture.pytorch.no_grad import NoGradCalls
from dumpline.capture.pytorch.observers.dispatch import Observers
from dumpline.capture.pytorch.optimizer_hooks import held_by
from dumpline.capture.pytorch.probes.observer import Probes
from dumpline.capture.pytorch.step import Step
from dumpline.capture.pytorch.step_context import CHECKPOINT, PLUMBING, StepContext
from dumpline.capture.pytorch.tally import Tally
from dumpline.capture.pytorch.tensor_tracker import TensorTracker
from dumpline.capture.pytorch.tensors import tensors_in
from dumpline.capture.pytorch.weight_norms import Norms, WeightNorms
from dumpline.capture.pytorch.weights import Inventory
from dumpline.capture.step_record import StepRecord, StepTooLarge
from dumpline.capture.value_files import ValueFiles
from dumpline.config.choice import Choice
from dumpline.model.totals import spelt

TORCH = os.path.dirname(torch.__file__) + os.sep
_FOLDERS = {
    "": 0,
    "utils/checkpoint.py": CHECKPOINT,
    **dict.fromkeys(("distributed/fsdp", "nn/parallel", "_functorch/_aot_autograd", "_inductor"), PLUMBING),
}


class Recording:
    def __init__(self, root: ModuleEntry, options: JobOptions, on_failure: Callable[[], None]) -> None:
        self._options, self._on_failure = options, on_failure
        self.inventory, self.groups, self.in_flight = Inventory(root), BlockGroups(root), InFlight()
        self.call_stacks = CallStacks({TORCH + folder.replace("/", os.sep): bits for folder, bits in _FOLDERS.items()})
        self._weight_norms = WeightNorms(self.inventory, samples=options.level == "light")
        self.observers = Observers(
            self.inventory, self.groups, self.call_stacks, self._weight_norms, options.evidence_bytes, options.pulse
        )
        self._probes = Probes(self.observers.job, options.evidence_bytes) if options.probe else None
        if self._probes:
            self.observers.add(self._probes)
        self._closer_look = CloserLook(self._context_apart)
        self._masks: set[str] = set()
        self._harms = 0
        config, choice = options.config, Choice(options.config)
        self._most_harms = (config.common_dump_settings.overflow_number or sys.maxsize) if choice.overflow_only else 1
        self._keeps_all = choice.keeps_tensors and not choice.overflow_only

        self._record: StepRecord | None = None
        self._values: ValueFiles | None = None
        self._no_grad: NoGradCalls | None = None
        self._step: Step | None = None
        self.live: Step | None = None
        """This is the step, unless its recording has failed."""
        self.light: LightStep | None = None
        """This stands in for the step while that is light."""
        self._light_faults: LightFaults | None = None
        self.loop: LoopCalls | None = None
        self.tally = Tally(self.inventory, options.pulse)
        self._updated: Any = None
        self._norms: Norms | None = None

    @property
    def busy(self) -> bool:
        return bool((step := self._step or self.light) and step.busy)

    @property
    def detailed(self) -> Step | None:
        """Return the step if it has been recorded in detail from its start."""
        return self.live if self.live and not self.live.began_light else None

    def begin(self, record: StepRecord | None, values: ValueFiles | None, no_grad: NoGradCalls | None) -> None:
        self._step = self.live = self.light = self._light_faults = self.loop = self._updated = None
        self._record, self._values, self._no_grad = record, values, no_grad
        if record is None:
            self.observers.begin_step(None, None, self.tally)
            return
        options, self.tally = self._options, Tally(self.inventory, self._options.pulse)
        try:
            with private.DisableTorchDispatch():
                self.inventory.refresh()
                self.observers.begin_step(record, values, self.tally)
                held = HeldCalls(options.evidence_bytes, self.guard)
                if record.is_light:
                    self.light = LightStep(self.inventory, self.tally, held, self.call_stacks, self.guard)
                    self.light.boundaries = options.boundaries
                    return
                step = self._begin_in_detail(record)
                step.held = held if options.rerun and self._closer_look.may_rerun else None
                if options.rerun and self._harms < MAX_RERUNS:
                    apart = self._context_apart(by_version=True)
                    self.loop = LoopCalls(apart, step.context, self.guard, with_backward=not step.level.sees_writes)
        except Exception as error:
            self.fail(error)

    def finish(self) -> bool:
        """Complete the step's record, and return whether non-finite values did harm."""
        self._norms = None
        self.guard(self._finish_light)
        self.tell(Step.finish)
        self._look_closer()
        self._probe()
        self.guard(self._add_totals)
        self.let_go()
        step, loop = self._step, self.loop
        self._step = self.live = self.light = self._light_faults = self.loop = None
        if not step:
            return False
        with private.DisableTorchDispatch():
            is_harmed = self._keep_evidence(step, loop)
        for context in [step.context, loop.context] if loop else [step.context]:
            context.evidence_buffer.release()
            context.tracker.release()
        if loop:
            loop.context.record.release()
        return is_harmed

    def tell(self, event: Callable[..., None], *arguments: Any, **options: Any) -> None:
        if self.live:
            self.guard(event, self.live, *arguments, **options)

    def guard(self, function: Callable[..., None], *arguments: Any, **options: Any) -> None:
        if self.live or self.light:
            try:
                with private.DisableTorchFunction(), private.DisableTorchDispatch(), private.DisableFuncTorch():
                    function(*arguments, **options)
            except Exception as error:
                self.fail(error)

    def fail(self, error: Exception) -> None:
        cause = str(error) if isinstance(error, StepTooLarge) else f"the recorder failed with {error!r:.200}"
        if (record := self._record) and not (self._step and not self.live):
            record.problems[f"was recorded only in part: {cause}"] = None
            self._options.warn(f"Step {record.step} is recorded only in part: {cause}")
        self.live = self.light = None
        self._on_failure()

    def note_problem(self, trouble: str) -> None:
        if record := self._record:
            record.problems[trouble] = None
            self._options.warn(f"Step {record.step} {trouble}")

    def note_backward(self, losses: Any, gradients: Any) -> None:
        self.note_loss(losses)
        self.tally.before_backward(losses, gradients)
        self.observers.tell("before_backward", tensors_in(losses))
        if (step := self.live or self.light) and step.held:
            step.held.note_read(tensors_in(losses))

    def note_loss(self, losses: Any, scale: Any = None) -> None:
        self.tally.note_loss(losses, self._micro_batch, self.call_stacks.of(sys._getframe(1)), scale)
        if self.light:
            self.light.busy = True

    def after_backward(self) -> None:
        self.tell(Step.end_backward)
        self.guard(self.tally.note_backward, self._micro_batch)
        self.observers.tell("after_backward")

    def before_update(self, optimizer: Any, *, scaled: bool) -> None:
        """With no optimizer, the job may be about to change the weights by hand. No mode of the recorder's is on."""
        began = time.perf_counter()
        self.guard(self._check_light, scaled=scaled)
        if optimizer:
            self.guard(self.tally.note_update, optimizer)
            self.tell(Step.before_update, optimizer)
        self._look_closer(scaled=scaled)
        if not all(weight.parameter.is_cpu for weight in self.inventory.weights[:1]):
            self.tally.phases.add_wait(time.perf_counter() - began)  # a device's collectives hold the host up only here
        if optimizer:
            self.observers.tell("before_update", optimizer)

    def after_update(self, optimizer: Any) -> None:
        self.tell(Step.after_update)
        self.observers.tell("after_update", optimizer)
        self._updated = optimizer

    def after_scaler(self, scaler: Any, given: Any, optimizer: Any, stepped: bool) -> None:
        self.tally.note_update(optimizer)
        self._check_light(scaled=True)
        found = list(scaler._found_inf_per_device(given).values())
        self.tell(Step.note_scaler, optimizer, scaler._get_scale_async(), found, stepped)

    def let_go(self, optimizer: Any = None) -> None:
        """Drop the held calls whose weights an optimizer has changed, or all of them."""
        if (step := self._step or self.light) and (held := step.held):
            changed = held_by(optimizer)
            weights = ((call, call.entry.module.parameters()) for call in held.calls)
            held.drop([call for call, own in weights if not optimizer or not changed.isdisjoint(map(id, own))])

    @property
    def _micro_batch(self) -> int:
        return self.light.micro_batch if self.light else self._record.micro_batch if self._record else 0

    def _begin_in_detail(self, record: StepRecord) -> Step:
        level = "operator" if self._options.level == "operator" else "module"
        kept = self._values if self._keeps_all else None
        budget = self._options.evidence_bytes * (self._harms < self._most_harms and not kept)
        context = self._context(record, kept, budget, by_version=level == "module")
        self._step = self.live = Step(context, self.inventory, level, self.guard, self._no_grad)
        self._step.boundaries = self._options.boundaries
        return self._step

    def _check_light(self, *, scaled: bool = False, non_finite_weights: bool = False) -> None:
        """A light step that has gone wrong is recorded in detail from here on."""
        light, record = self.light, self._record
        if light and record and self._harms < MAX_RERUNS and (non_finite_weights or light.is_suspect(scaled=scaled)):
            step, self.light, record.is_light = self._begin_in_detail(record), None, False
            step.began_light, self._light_faults = True, LightFaults(light, step)
            self._light_faults.add_nodes()
            if not (self._options.rerun and self._closer_look.may_rerun) or non_finite_weights:
                step.held = None

    def _finish_light(self) -> None:
        if not self._updated:
            self._check_light()
        if not (self.light and self._record):
            return
        self._norms = self._weight_norms.measure()
        weights = self.light.check_weights(self._record.step, self._norms, sampled=self._weight_norms.is_sampled)
        if weights != "finite":
            self._check_light(non_finite_weights=True)
            if self._updated and weights == "non-finite":
                self.tell(Step.note_past_update, self._updated)

    def _add_totals(self) -> None:
        assert self._record
        if (norms := self._norms) is None:
            is_measured = self.live and self._options.level != "light"
            norms = self.live.weight_norms() if self.live and is_measured else self._weight_norms.measure()
        self._weight_norms.end_step(self._record.step, norms)
        gradients = self.groups.norms_of(self.tally.gradient_norms()) if self._options.level == "light" else ()
        is_whole = len(norms) == len(self._weight_norms.trainable)
        self._record.totals = replace(
            self.tally.totals(),
            gradient_norms=tuple(spelt(norm, 4) for norm in gradients),
            weight_norms=tuple(spelt(norm, 6) for norm in self.groups.norms_of(norms)) if is_whole else (),
            observations=self.observers.end_step(),
        )

    def _look_closer(self, *, scaled: bool = False) -> None:
        """If harm has begun in the model, run it again. The job's own hooks are idle meanwhile."""
        if not ((step := self.live) and step.held and step.held.calls and self._values):
            return
        self.live = None
        try:
            with private.DisableTorchDispatch():
                suspects = self._closer_look.find_suspects(step, scaled=scaled)
            if suspects:
                self._closer_look.rerun(step, suspects, self._values)
            if self._light_faults:
                self._light_faults.note_rerun()
            self.live = step
        except Exception as error:
            self.live = step
            self.fail(error)

    def _probe(self) -> None:
        """This cannot be one of the observers' events, in which the fence round a rerun would see no call."""
        if self._probes and self._record and (step := self.detailed) and not self._record.problems:
            self.live = None
            self._record.caveats |= dict.fromkeys(self._probes.run())
            self.live = step

    def _keep_evidence(self, step: Step, loop: LoopCalls | None) -> bool:
        context = step.context
        context.tracker.fetch()
        step.note_skips()
        context.record.drop_loose_ends()
        if not (harmed := evidence.harmed(context.record)):
            self._masks |= context.evidence_buffer.suspects
            return False
        self._harms += 1
        assert self._values
        offenders = evidence.offenders(harmed)
        if loop:
            self._closer_look.add_followed(step, loop, offenders, self._values)
        context.evidence_buffer.keep(offenders, self._values)
        return True

    def _context(self, record: StepRecord, values: ValueFiles | None, budget: int, *, by_version: bool) -> StepContext:
        tracker = TensorTracker(record, values, self.in_flight, by_version=by_version)
        evidence_buffer = EvidenceBuffer(budget, self._masks)
        tracker.on_device = evidence_buffer.hold
        return StepContext(record, tracker, evidence_buffer, self.call_stacks)

    def _context_apart(self, *, by_version: bool = False) -> StepContext:
        """Make a context for calls that join the step's record only if they explain a fault. They get half the room."""
        assert self._record
        budget = self._options.evidence_bytes // 2 * (self._harms < self._most_harms)
        return self._context(self._record.apart(), None, budget, by_version=by_version)


private.hide_from_compiler(Recording.guard, Recording.tell)
