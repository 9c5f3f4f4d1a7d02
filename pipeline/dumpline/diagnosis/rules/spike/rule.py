"""The rule, which follows the loss and the gradient norm."""

import math
from dataclasses import dataclass, field

import numpy as np

from dumpline.diagnosis.losses import loss_row
from dumpline.diagnosis.reader import Reader, StepView
from dumpline.diagnosis.rows import Rows
from dumpline.diagnosis.rule import Candidate, Rule, Step
from dumpline.diagnosis.rules.spike.episode import Episode, Place
from dumpline.diagnosis.rules.spike.excuses import Excuses
from dumpline.model.bands import LEVEL_STEPS, Band, first_mover
from dumpline.model.observations import Surprise
from dumpline.model.rows import Row, extreme_of
from dumpline.results.records import RankStep

GIVEN_UP = 64
"""After this many steps out of the band, the loss has a new level."""
AT_LEVEL = 0.25
"""A value that has less than this share of the spike's height is at the level."""
MAX_EPISODES = 20
READ_STEPS = 12


@dataclass(frozen=True, slots=True)
class Numbers:
    """What stands in for the totals in a dump that has none."""

    loss: float | None
    gradient: float | None
    """The median norm of the gradients."""


@dataclass(frozen=True, slots=True)
class Suspect:
    history: list[RankStep]
    step: RankStep


_Step = Step[Numbers, Suspect, Place]


@dataclass
class Spike(Rule[Numbers, Suspect, Place]):
    """The loss, or the gradient norm before clipping, leaves its band. The loss must rise by 6 deviations of its last
    128 steps, by twice as much as it ever has, and by a quarter of itself and of its fall so far; a leap to 20 times
    its level need undo less. That is a warning at 12 deviations, where it undoes four fifths of the fall, or where a
    weight or the learning rate has jumped, and otherwise a note. The norm must reach 10 times its recent largest. The
    highest rank and micro-batch count, and the first 16 steps are never a spike.

    **Why it matters.** A spike can undo hours of training, and the cure depends on its cause. The finding names a
    weight whose norm jumped first, with that step; or a learning rate that leapt; or a batch, if the loss rose at once
    and other ranks, micro-batches or the next steps were normal. It says whether the loss came back.

    **Stays silent** for noisy losses, such as a diffusion model's. It gives only a note during a warm-up, after a warm
    restart, unfreezing, `load_state_dict` or a switch between tasks, for a batch of half the usual size or less, and
    for a job that makes its own data or trains an adversary, unless a weight has jumped. In a MindSpore or msprobe dump
    it takes the loss operator's output, or the forward pass's last mean or sum, and knows none of those excuses. In a
    folder of arrays it takes the one named `loss`.

    **Try** to look at the batch, which the recorder keeps: `dumpline value RUN Batch/NAME --step N`. For a weight,
    resume from before it moved, with a lower learning rate or tighter clipping.

    **Evidence.** `cause` is `batch`, `weights`, `learning rate` or `unknown`. What it is `of` went from its `level` to
    its `peak` at `peak_step`, and was `back_at` a step or null. `again_at` lists later spikes of that cause. A batch
    has its `micro_batch` and its kept tensors in `batch`. The norm of a `weight` went `from` one number `to` another,
    and `has_jumped` if by 15% or more in one step.
    """

    name = "spike"
    kinds = ("spike",)
    version = 1
    sees_light_steps = True
    absorbs = ("router_collapse", "dead_activation", "vanishing_gradients", "frozen_weight")

    losses: Band = field(default_factory=Band)
    norms: Band = field(default_factory=Band)
    excuses: Excuses = field(default_factory=Excuses)
    episodes: list[Episode] = field(default_factory=list)
    steps_out: int = 0
    last_loss: float | None = None
    surprises: list[tuple[int, int, Surprise]] = field(default_factory=list)
    """The latest, each with its step and rank."""
    history: list[RankStep] = field(default_factory=list)

    @staticmethod
    def summarize(rows: Rows) -> Numbers | None:
        at, norms = loss_row(rows), rows.norm[rows.gradients]
        gradient = float(np.median(norms)) if len(norms := norms[norms > 0]) else None
        return Numbers(None if at is None else float(rows.numbers("max")[at]), gradient)

    def update(self, step: _Step) -> None:
        loss, norm, rate = step.totals.across_ranks if step.totals else _numbers_of(step)
        self.excuses.update(step, loss, rate)
        if surprises := step.observed(Surprise):
            self.surprises = [*self.surprises[-4:], *((step.number, *seen) for seen in _of_worst(step, surprises))]
        if math.isfinite(loss) or math.isfinite(norm):
            self._follow(step, loss, norm)
            self.last_loss = loss if math.isfinite(loss) else None
        if not step.totals:
            self.history = [*self.history[-READ_STEPS:], step.ranks[0].reference]

    @staticmethod
    def explain(suspect: Suspect, reader: Reader) -> Place:
        view, earlier = reader.step(suspect.step), [reader.step(entry) for entry in suspect.history]
        norms = [_norms_of(one.weights) for one in earlier] + [_norms_of(_as_read(reader.step(suspect.step)))]
        names, steps = list(view.weights), [one.step for one in (*earlier, view)]
        mover = first_mover(names, steps, np.array([[own.get(name, math.nan) for name in names] for own in norms]))
        at = loss_row(view.rows)
        row = view.rows.dicts[view.rows.gradients[0] if at is None else at]
        return Place(row["node"], view.source(view.weights[mover.weight] if mover else row), mover)

    def findings(self) -> list[Candidate]:
        groups: dict[tuple[object, ...], list[Episode]] = {}
        for episode in self.episodes:
            mover = episode.place.mover if episode.has_jumped else None
            key = (
                (True,)
                if episode.is_excused
                else (episode.cause if episode.cause == "batch" else "", mover and mover.weight)
            )
            groups.setdefault(key, []).append(episode)
        return [Candidate(first.finding([later.step for later in rest])) for first, *rest in groups.values()]

    def regroup(self) -> None:
        """Other ranks have other batches, and their highest loss another level."""
        self.losses, self.norms, self.steps_out, self.history = Band(), Band(), 0, []

    def _follow(self, step: _Step, loss: float, norm: float) -> None:
        is_loss_out = math.isfinite(loss) and self.losses.is_left_by_loss(loss)
        is_norm_out = math.isfinite(norm) and self.norms.is_left_by_norm(norm)
        is_out = is_loss_out or is_norm_out
        episode = self.episodes[-1] if self.episodes else None
        if is_out and not self._goes_on(step.number):
            episode = self._begin(step, loss, norm, is_loss_out)
        elif episode and is_loss_out and episode.of != "loss":
            episode.of, episode.level, episode.back_below = "loss", self.losses.level, self._back_below
            episode.peak, episode.peak_step, episode.is_abrupt, episode.has_dropped = loss, step.number, False, False
        if episode and is_out:
            episode.is_clear |= is_norm_out or self.losses.is_left_clearly(loss)
        if episode and (is_out or episode.back_at is None):
            self._extend(episode, step.number, loss if episode.of == "loss" else norm, is_out)
        is_out |= bool(self.steps_out and episode and episode.back_at is None)
        self._add(loss, norm, is_out, is_noise=self._is_noise)

    @property
    def _is_noise(self) -> bool:
        return any(not (episode.is_clear or episode.has_jumped) for episode in self.episodes[-1:])

    def _goes_on(self, step: int) -> bool:
        """True if a value that is out of the band belongs to the last spike."""
        if not (episode := next(reversed(self.episodes), None)):
            return False
        is_aftermath = episode.cause != "batch" and not episode.is_excused and step - episode.last_step <= LEVEL_STEPS
        return bool(self.steps_out) or is_aftermath

    def _add(self, loss: float, norm: float, is_out: bool, *, is_noise: bool) -> None:
        """A spike doesn't widen the band, and noise does."""
        self.steps_out = self.steps_out + 1 if is_out else 0
        if self.steps_out == GIVEN_UP:
            self.losses, self.norms, self.steps_out = Band(), Band(), 0
        for band, value in () if self.steps_out and not is_noise else ((self.losses, loss), (self.norms, norm)):
            if math.isfinite(value):
                band.add(value)

    @property
    def _back_below(self) -> float:
        band = self.losses
        return band.level + max(AT_LEVEL * abs(band.level), 0.1 * ((band.top or 0.0) - band.level), band.record)

    def _begin(self, step: _Step, loss: float, norm: float, is_loss_out: bool) -> Episode:
        number, band, value = step.number, self.losses if is_loss_out else self.norms, loss if is_loss_out else norm
        below = self._back_below if is_loss_out else 2 * max(band.recent)
        rank, micro_batch, lowest = _worst(step, is_loss_out)
        episode = Episode(
            number, rank, "loss" if is_loss_out else "gradient norm", band.level, below, value, number, number
        )
        calm = band.level + AT_LEVEL * (value - band.level)
        episode.micro_batch, episode.is_uneven = micro_batch, is_loss_out and lowest < calm
        episode.is_abrupt = max(band.recent[-2:]) < min(calm, below)
        episode.rates, episode.excuse = self.excuses.leap_before(number), self.excuses.at(number)
        if step.totals:
            episode.place = self._place(number, rank)
        else:
            episode.place = step.explain(
                Suspect(self.history, next(one for one in step.ranks if one.rank == rank).reference)
            )
        if len(self.episodes) == MAX_EPISODES:
            del self.episodes[max(range(MAX_EPISODES), key=lambda at: (self.episodes[at].is_excused, at))]
        self.episodes.append(episode)
        return episode

    def _extend(self, episode: Episode, step: int, value: float, is_out: bool) -> None:
        if not math.isfinite(value):
            return
        if value > episode.peak:
            episode.peak, episode.peak_step = value, step
        last = self.last_loss if episode.of == "loss" else episode.peak
        if last is not None and last > episode.back_below and step - episode.step <= LEVEL_STEPS:
            is_tall = last - episode.level > 0.5 * (episode.peak - episode.level)
            episode.has_dropped |= is_tall and value - episode.level < AT_LEVEL * (last - episode.level)
        if value - episode.level > 0.5 * (episode.peak - episode.level):  # a plateau's noise is no batch
            episode.has_dropped &= episode.back_at is not None
        episode.back_at = None if is_out or value > episode.back_below else step
        episode.last_step = step if episode.back_at is None else episode.last_step

    def _place(self, step: int, rank: int) -> Place:
        recent = [(at, number, seen) for at, number, seen in self.surprises if step - at <= LEVEL_STEPS]
        movers = [seen.mover for _, _, seen in recent if seen.mover]
        mover = max(movers, key=lambda mover: (mover.has_jumped, abs(mover.after - mover.before)), default=None)
        own = next((seen for at, number, seen in recent if (at, number) == (step, rank)), None)
        source = next((seen.source for _, _, seen in reversed(recent)), None)
        return Place(source=own.source if own else source, mover=mover, kept=own.kept if own else ())


def _numbers_of(step: _Step) -> tuple[float, float, float]:
    found = [numbers for rank in step.ranks if not rank.has_nan for numbers in rank.summaries]
    losses, norms = [one.loss for one in found if one.loss is not None], [one.gradient for one in found if one.gradient]
    return max(losses, default=math.nan), max(norms, default=math.nan), math.nan


def _of_worst(step: _Step, surprises: list[tuple[int, Surprise]]) -> list[tuple[int, Surprise]]:
    """Those of the rank with the highest loss, of the one with the highest norm, and of the first."""
    ranks = {surprises[0][0], _worst(step, True)[0], _worst(step, False)[0]}
    return [(rank, seen) for rank, seen in surprises if rank in ranks]


def _worst(step: _Step, by_loss: bool) -> tuple[int, int | None, float]:
    """The rank with the highest value, its micro-batch with the highest loss, and the lowest loss of any."""
    if not (totals := step.totals):
        found = [(one.loss if by_loss else one.gradient, rank.rank) for rank in step.ranks for one in rank.summaries]
        known = [(value, rank) for value, rank in found if value is not None]
        return max(known, key=lambda pair: pair[0])[1], None, min(known)[0]
    values = totals.worst_losses if by_loss else totals.numbers("grad_norm")
    at = int(np.nan_to_num(values, nan=-math.inf).argmax())
    losses: list[float] = totals.values("losses")[at]
    lowest = min([float(np.fmin.reduce(totals.worst_losses)), *(loss * len(losses) for loss in losses)])
    return totals.ranks[at], losses.index(max(losses)) if losses and by_loss else None, lowest


def _as_read(view: StepView) -> dict[str, Row]:
    """A weight's own row may show it after the update, which a bad batch has already moved."""
    inputs = (given for call in reversed(view.graph.dumped) if call.role == "activation" for given in call.inputs)
    read = {given.value.call.node: given.record for given in inputs if given.value.call and given.record}
    own = {name: row for name, row in view.weights.items() if row["side"] == "input"}
    return {name: row for name, row in read.items() if name in view.weights} | own or view.weights


def _norms_of(weights: dict[str, Row]) -> dict[str, float]:
    return {name: row["l2"] or abs(extreme_of(row)) for name, row in weights.items()}
