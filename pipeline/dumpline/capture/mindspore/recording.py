"""Record the step that is under way, lightly or in detail."""

import math
from collections.abc import Callable
from dataclasses import replace
from types import FrameType
from typing import Any

import numpy as np

from dumpline.capture.block_groups import BlockGroups
from dumpline.capture.call_stacks import NOWHERE, CallStacks
from dumpline.capture.job import JobOptions
from dumpline.capture.mindspore.cell_tree import CellEntry, CellTree
from dumpline.capture.mindspore.optimizers import settings_of
from dumpline.capture.mindspore.private import HAS_DISPATCH
from dumpline.capture.mindspore.step import Step
from dumpline.capture.mindspore.step_context import StepContext
from dumpline.capture.mindspore.tally import Norms, Tally, norms_of
from dumpline.capture.mindspore.tensor_tracker import TensorTracker
from dumpline.capture.mindspore.tensors import tensors_in
from dumpline.capture.mindspore.updates import Gradients
from dumpline.capture.step_record import StepRecord
from dumpline.capture.surprise_watch import NormHistory, SurpriseWatch
from dumpline.capture.value_files import ValueFiles
from dumpline.config.choice import Choice
from dumpline.graph.stacks import pack_stack, user_frame
from dumpline.model.observations import Surprise
from dumpline.model.totals import spelt

MAX_HARMS = 4
"""So many light steps are turned into detailed ones. After them, the totals alone show what is not finite."""
NO_FORWARD = (
    "has an update but no forward pass, which jit compiles out of the recorder's sight. Record a compiled step with "
    "dumpline.Dumper"
)

FEWER_RULES = "A MindSpore job's training loop is not watched for silent errors, nor its collectives for hangs"

_Event = tuple[Callable[..., None], tuple[Any, ...], dict[str, Any]]


class Recording:
    def __init__(self, tree: CellTree, call_stacks: CallStacks, options: JobOptions) -> None:
        self._tree, self._call_stacks, self._options = tree, call_stacks, options
        self.groups = BlockGroups(tree.root, [block for block in tree.blocks if any(c.weights for c in block.walk())])
        self._blocks = {tree.root, *tree.blocks}
        self._watch, self._history, self._harms = SurpriseWatch(), NormHistory(), 0
        self._keeps_all = (choice := Choice(options.config)).keeps_tensors and not choice.overflow_only
        self.begin(None, None)

    def begin(self, record: StepRecord | None, values: ValueFiles | None) -> None:
        self.record, self._values, self.tally = record, values, Tally(self._options.pulse)
        self.step: Step | None = None
        self._held: list[_Event] = []
        """A light step holds the events of its latest pass, and becomes a detailed one if they have gone wrong."""
        self._surprises: tuple[Surprise, ...] = ()
        self._weights: list[Any] = []
        self._loss_stack, self._has_forward = NOWHERE, False
        self.busy = self.has_updated = False

    def follows(self, entry: CellEntry) -> bool:
        return bool(self.record and (not self.record.is_light or entry in self._blocks))

    def begin_pass(self, given: dict[str, Any], stack: int) -> None:
        self.busy, self._held = True, []
        self._tell(Step.begin_pass, self.tally.passes, given, stack)

    def enter(self, entry: CellEntry, args: Any, kwargs: dict[str, Any], frame: FrameType, stack: int) -> None:
        assert self.record
        self.busy = self._has_forward = True
        self._tell(Step.enter, entry, args, kwargs, None if self.record.is_light else frame, stack)

    def leave(self, output: Any) -> None:
        self._tell(Step.leave, output)

    def before_backward(self, result: Any, stack: int, hook: Any, scale: float | None, seed: float | None) -> None:
        """A scaler has multiplied the loss by `scale`, or the loss will get `seed` as its gradient."""
        self.tally.scale, self._loss_stack = scale or seed or self.tally.scale, stack
        for loss in tensors_in(result)[:1]:
            self.tally.note_loss(loss, scale or 1.0)
        self._tell(Step.before_backward, result, stack, hook, is_scaled=scale is not None)

    def after_backward(self, weights: list[Any], gradients: list[Any]) -> None:
        self._weights, self.tally.passes = weights, self.tally.passes + 1
        own = self._by_weight(weights, gradients)
        self.tally.note_gradients(own, is_scaled=True)
        self._tell(Step.after_backward, own)
        self._check(self.tally.is_finite or (self.tally.scale is not None and math.isfinite(sum(self.tally.losses))))

    def note_reduced(self, gradients: list[Any]) -> None:
        if [gradient.shape for gradient in gradients] == [weight.shape for weight in self._weights]:
            reduced = self._by_weight(self._weights, gradients)
            self._tell(lambda step: step.updates.reduce(reduced))
            if self.tally.scale is None:  # or the job may have unscaled them first
                self.tally.note_gradients(reduced, is_scaled=False)

    def before_update(self, optimizer: Any, given: Any, stack: int) -> None:
        assert self.record
        gradients = self._by_weight(optimizer.parameters, tensors_in(given))
        settings = dict(zip(gradients, settings_of(optimizer), strict=False))
        self.busy, self.tally.lr = True, next(iter(settings.values()), {}).get("lr")
        if not self._has_forward:
            self.record.problems[NO_FORWARD] = None
        if self.tally.passes != 1:
            self.tally.note_gradients(gradients, is_scaled=False)
        self._look_at_surprise(self.record.step)
        label, is_light = type(optimizer).__name__, self.record.is_light
        self._tell(lambda step: step.updates.before_update(label, gradients, settings, stack, is_over=is_light))

    def after_update(self) -> None:
        self.has_updated = True
        self._tell(lambda step: step.updates.after_update())

    def finish(self) -> bool:
        """Complete the step's record, and return whether non-finite values did harm."""
        record, tally = self.record, self.tally
        assert record
        norms = self._weight_norms()
        self._check(math.isfinite(sum(norms.values())) and (tally.is_finite or tally.scale is not None))
        self._check(tally.is_finite)
        if self.step and tally.scale is not None:
            self.step.note_scale(np.array(tally.scale, np.float32), skipped=not self.has_updated)
        is_harmed = bool(self.step and self.step.finish(has_scaler=tally.scale is not None))
        self._harms += is_harmed
        self._watch.end_step(tally.worst_loss, tally.norm)
        self._history.add(record.step, {weight.name: norm for weight, norm in norms.items()})
        record.totals = replace(
            tally.totals(),
            gradient_norms=self._by_block(tally.norms if self._options.level == "light" else {}, 4),
            weight_norms=self._by_block(norms, 6),
            observations=self._surprises,
        )
        return is_harmed

    def _tell(self, event: Callable[..., None], *arguments: Any, **options: Any) -> None:
        if self.record and self.record.is_light:
            self._held.append((event, arguments, options))
        else:
            event(self.step or self._begin_in_detail(), *arguments, **options)

    def _begin_in_detail(self, *, is_past: bool = False) -> Step:
        assert self.record and self._values
        options, self.record.caveats[FEWER_RULES] = self._options, None
        tracker = TensorTracker(self._values, options.evidence_bytes * (not self._harms), keeps_all=self._keeps_all)
        context = StepContext(self.record, tracker, self._tree, self._call_stacks)
        has_peers = options.pulse.has_peers
        self.step = Step(context, options.level, exact=options.rerun, has_peers=has_peers, is_past=is_past)
        return self.step

    def _check(self, is_sound: bool) -> None:
        if self.record and self.record.is_light and not is_sound and self._harms < MAX_HARMS:
            self.record.is_light, held, self._held = False, self._held, []
            step = self._begin_in_detail(is_past=True)
            step.reruns = self._options.rerun and HAS_DISPATCH and not math.isfinite(sum(self.tally.losses[-1:]))
            step.reruns &= not self.has_updated
            for event, arguments, options in held:
                event(step, *arguments, **options)
            step.reruns = False

    def _look_at_surprise(self, step: int) -> None:
        """The weights are still those that made the loss."""
        losses = self.tally.losses
        if not self._surprises and self._watch.takes_a_look(self.tally.worst_loss, self.tally.norm):
            mover = self._history.mover(step, {weight.name: norm for weight, norm in self._weight_norms().items()})
            frame = user_frame(pack_stack(self._call_stacks.frames(self._loss_stack)))
            worst = max(range(len(losses)), key=losses.__getitem__, default=0)
            self._surprises = (Surprise(mover, worst, (), str(frame) if frame else None),)

    def _weight_norms(self) -> Norms:
        weights = [weight for weight in self._tree.weights.values() if weight.parameter.requires_grad]
        return dict(zip(weights, norms_of(weight.parameter for weight in weights), strict=True))

    def _by_weight(self, parameters: Any, gradients: list[Any]) -> Gradients:
        return {self._tree.weight_of(one): gradient for one, gradient in zip(parameters, gradients, strict=False)}

    def _by_block(self, norms: Norms, digits: int) -> tuple[Any, ...]:
        combined = self.groups.combine((weight.entry, norm) for weight, norm in norms.items())
        return tuple(spelt(norm, digits) for norm in combined)
