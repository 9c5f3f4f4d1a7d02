"""A restart that doesn't carry on from the step that it resumes, and optimizer state that is lost on the way."""

import math
import statistics
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from dumpline.diagnosis.evidence import with_spread
from dumpline.diagnosis.rule import LOOP, Candidate, Rule, Step
from dumpline.diagnosis.totals import StepTotals
from dumpline.model.observations import MAX_NAMES, OptimizerState, Trainable
from dumpline.model.verdict import Finding

TRACKED_RANKS = 4
KEPT_STEPS = 5
EXACT = 3e-5
"""Norms that are relatively this close are the same, but for their six digits."""
OVER_USUAL = 2.0
LOSS_STEPS = 16
SAME_RATE = 1.5
SCHEDULE_STEPS = 3
EFFECT_STEPS = 32


@dataclass(frozen=True, slots=True)
class Break:
    """One thing that did not carry on."""

    lost: Literal["weights", "optimizer", "schedule"]
    node: str
    source: str | None
    text: str
    before: float | None = None
    after: float | None = None
    weights: list[str] = field(default_factory=list)


@dataclass(slots=True)
class Track:
    """The norms of one rank's blocks at its latest steps."""

    trainable: Trainable
    step: int
    norms: list[list[float]] = field(default_factory=list)

    def broken(self, start: Trainable, ended: list[float]) -> tuple[list[int], bool]:
        """The blocks that don't carry on, and whether another shows that the checkpoint is of one of these steps.

        A job that clamps after each update starts from other norms than its last step left, but ends on such again.
        """
        alike = [(block.name, block.weights) for block in start.blocks] == [
            (one.name, one.weights) for one in self.trainable.blocks
        ]
        if (
            not alike
            or start.sampled != self.trainable.sampled
            or len(self.norms) < 2
            or len(ended) != len(start.blocks)
        ):
            return [], False
        earlier, began = np.array(self.norms), np.array([block.norm for block in start.blocks])
        usual, exact = np.abs(np.diff(earlier, axis=0)).max(axis=0), EXACT * earlier[-1]
        anchors = ((np.abs(earlier - began) <= exact) & (usual > 2 * exact)).sum(axis=1)
        last = earlier[len(anchors) - 1 - anchors[::-1].argmax()]
        is_off = (np.abs(began - last) > 10 * exact) & (np.abs(ended - last) > OVER_USUAL * usual + 10 * exact)
        return np.flatnonzero(is_off).tolist(), bool(anchors.any())


@dataclass(slots=True)
class Schedule:
    first: list[float] = field(default_factory=list)
    latest: list[float] = field(default_factory=list)
    has_fallen: bool = False
    has_cycled: bool = False
    resumed: tuple[int, int, Trainable] | None = None
    """The step and the rank of a restart whose first rates are still to come."""

    def add(self, rate: float) -> None:
        if self.latest and not self.resumed:
            self.has_cycled |= self.has_fallen and rate > self.latest[-1]
            self.has_fallen |= rate < self.latest[-1]
        self.first += [rate] * (len(self.first) < SCHEDULE_STEPS)
        self.latest = [*self.latest, rate][-2 * SCHEDULE_STEPS :]

    @property
    def has_begun_again(self) -> bool:
        """The first rate of a restart may be the one that was saved with the optimizer, so the next two tell."""
        if self.has_cycled or len(self.latest) < 2 * SCHEDULE_STEPS:
            return False
        oldest, older, last, _, *rates = self.latest
        is_cycle_over = 0 < older - last < 0.7 * (oldest - older) or last < older < 0.02 * rates[0]
        has_jumped = abs(rates[0] - last) > max(0.05 * last, 5 * abs(last - older))
        repeats = any(np.allclose(rates, self.first[at : at + 2], rtol=1e-6, atol=0) for at in (0, 1))
        return repeats and has_jumped and not is_cycle_over


@dataclass
class BadResume(Rule[None, None, None]):
    """After a [restart](restarts.md), some weights, the optimizer's state or the learning rate's schedule don't carry
    on from the step before. Or an optimizer loses its state in the middle of a run.

    **Why it matters.** The job goes on under the old step numbers, with a layer that has forgotten all it learnt, or
    with the large first updates of a new optimizer.

    **Stays silent** for a rollback of everything, for clamping, pruning and swapping in an average, for warm restarts,
    and for a new optimizer with other weights or another rate. It compares the norms of up to 24 blocks of trainable
    weights, on 4 ranks, unless the ranks or the way of measuring have changed. Where no block carries on, the loss must
    have lost half of its fall too.

    **Try** to save and load the model, the optimizer and the scheduler together, with `strict=True`.

    **Evidence.** `lost` lists what did not carry on: `weights`, `optimizer` or `schedule`. For the first of them, a
    norm or a rate was `before` and is `after`. `weights` has the largest weight of each such block.
    """

    name = "bad_resume"
    kinds = ("bad_resume",)
    version = 1
    needs = (LOOP,)
    sees_light_steps = True
    absorbs = ("exploding_values", "spike")

    tracks: dict[int, Track] = field(default_factory=dict)
    counts: dict[str, tuple[int, int | None]] = field(default_factory=dict)
    """For each optimizer and its weights: a step, and the optimizer's own count before it."""
    losses: list[float] = field(default_factory=list)
    """The run's first, and the latest."""
    schedule: Schedule = field(default_factory=Schedule)
    found: list[tuple[int, int, list[Break]]] = field(default_factory=list)
    """Each has its step and rank."""

    def update(self, step: Step[None, None, None]) -> None:
        if not (totals := step.totals):
            return
        loss, _, rate = totals.across_ranks
        states, starts = step.observed(OptimizerState), step.observed(Trainable)
        is_rollback = any(self._has_gone_back(step.number, seen) for _, seen in states)
        if starts and not is_rollback:
            self._check_weights(step.number, totals, starts, loss)
        for rank, seen in states:
            self._check_state(step.number, rank, seen)
        self.counts |= {
            _key(seen): (step.number, seen.steps) for _, seen in states[:MAX_NAMES] if len(self.counts) < 256
        }
        if starts and starts[0][1].is_start and self.schedule.latest and not is_rollback:
            self.schedule.resumed = step.number, *starts[0]
        if math.isfinite(rate):
            self._check_rate(step.number, rate)
        self._follow(step.number, totals, starts)
        if math.isfinite(loss):
            self.losses = [*self.losses[:1], *self.losses[1:][1 - LOSS_STEPS :], loss]

    def findings(self) -> list[Candidate]:
        """A job that resumes badly does so each time."""
        firsts = {(*(one.lost for one in breaks),): (step, rank, breaks) for step, rank, breaks in reversed(self.found)}
        last = max((step for step, _, _ in self.found), default=0)
        return [Candidate(with_spread(_finding(*first), ranks=[first[1]], last_step=last)) for first in firsts.values()]

    def regroup(self) -> None:
        self.tracks = {}

    @staticmethod
    def absorb(cause: Finding, effect: Finding) -> Finding | None:
        return cause if 0 <= effect.step - cause.step <= EFFECT_STEPS else None

    def _note(self, step: int, rank: int, broken: Break) -> None:
        if self.found and self.found[-1][0] == step:
            self.found[-1][2].extend([] if broken.lost in (known.lost for known in self.found[-1][2]) else [broken])
        elif len(self.found) < MAX_NAMES:
            self.found.append((step, rank, [broken]))

    def _has_gone_back(self, step: int, seen: OptimizerState) -> bool:
        since, count = self.counts.get(_key(seen), (step, None))
        return bool(seen.steps and count is not None and seen.steps < 0.9 * (count + step - since) - 1)

    def _check_weights(self, step: int, totals: StepTotals, starts: list[tuple[int, Trainable]], loss: float) -> None:
        level = statistics.median(self.losses[1:] or [math.inf])
        has_lost_ground = loss - level > max(0.5 * (self.losses or [0.0])[0] - 0.5 * level, 0.25 * abs(level))
        for rank, start in starts:
            if start.is_start and (track := self.tracks.get(rank)) and track.step == step - 1:
                broken, is_anchored = track.broken(start, totals.weight_norms(totals.ranks.index(rank)))
                if broken and (is_anchored or has_lost_ground):
                    self._note(step, rank, _of_blocks(start, broken, track.norms[-1]))

    def _check_state(self, step: int, rank: int, seen: OptimizerState) -> None:
        rates = sorted(filter(None, (seen.lr, seen.last_lr)))
        is_new_phase = (
            seen.was_reloaded
            or (len(rates) == 2 and rates[1] > SAME_RATE * rates[0])
            or seen.lr == 0 != (seen.last_lr or 0)
        )
        if seen.steps == 0 and _key(seen) in self.counts and not is_new_phase:
            text = f"{seen.optimizer} has lost its state, and begins again as at a first update"
            self._note(step, rank, Break("optimizer", seen.weight, seen.source, text))

    def _check_rate(self, step: int, rate: float) -> None:
        schedule = self.schedule
        schedule.add(rate)
        if schedule.resumed and step - schedule.resumed[0] >= SCHEDULE_STEPS - 1:
            (since, rank, start), schedule.resumed = schedule.resumed, None
            if schedule.has_begun_again:
                before, after = schedule.latest[SCHEDULE_STEPS - 1], schedule.latest[SCHEDULE_STEPS + 1]
                text = f"the learning rate goes from {before:.3g} back to {after:.3g}, where its schedule began"
                node = next((block.weight for block in start.blocks if block.weight), "loop")
                self._note(since, rank, Break("schedule", node, start.source, text, before, after))

    def _follow(self, step: int, totals: StepTotals, starts: list[tuple[int, Trainable]]) -> None:
        for rank, trainable in starts[:: -(-len(starts) // TRACKED_RANKS) or 1]:
            if rank in self.tracks or len(self.tracks) < TRACKED_RANKS:
                self.tracks[rank] = Track(trainable, step)
        ranks = totals.ranks
        for rank, track in self.tracks.items():
            norms = totals.weight_norms(ranks.index(rank)) if rank in ranks else []
            if len(norms) == len(track.trainable.blocks) and math.isfinite(sum(norms)):
                track.step, track.norms = step, [*track.norms[1 - KEPT_STEPS :], norms]


def _key(seen: OptimizerState) -> str:
    return f"{seen.optimizer} {seen.role}"


def _of_blocks(start: Trainable, broken: list[int], before: list[float]) -> Break:
    blocks, count = [start.blocks[at] for at in broken], sum(1 for block in start.blocks if block.weights)
    first, old = blocks[0], before[broken[0]]
    text = f"the weights of {first.name} have a norm of {first.norm:.4g}, where the step before left {old:.4g}"
    text += f", and {len(blocks)} of {count} blocks differ so" if len(blocks) > 1 else ""
    return Break("weights", first.weight, start.source, text, old, first.norm, [block.weight for block in blocks])


def _finding(step: int, rank: int, breaks: list[Break]) -> Finding:
    first, lost = breaks[0], [one.lost for one in breaks]
    advice = {
        "weights": "Load the checkpoint with strict=True",
        "optimizer": "Keep one optimizer, and save and load its state_dict with the model's",
        "schedule": "Save and load the scheduler's state_dict",
    }
    summary = f"Step {step} doesn't carry on from step {step - 1}: {'; '.join(one.text for one in breaks)}. "
    summary += ". ".join(advice[what] for what in lost)
    evidence = {"lost": lost, "before": first.before, "after": first.after, "weights": first.weights}
    return Finding("bad_resume", "warning", rank, step, first.node, first.source, summary, evidence)
