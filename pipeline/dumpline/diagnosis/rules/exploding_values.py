"""Values that grow from step to step, and where that began."""

import math
import statistics
from dataclasses import dataclass, field, replace
from operator import itemgetter

import numpy as np

from dumpline.diagnosis.evidence import Statistics, finding_of, statistics_of, with_spread
from dumpline.diagnosis.reader import Reader, StepView
from dumpline.diagnosis.rows import Flags, Positions, Rows
from dumpline.diagnosis.rule import Candidate, Rule, Step
from dumpline.graph.masks import has_finite_mask
from dumpline.model.rows import Row, extreme_of
from dumpline.model.verdict import Finding
from dumpline.results.records import RankStep
from dumpline.results.segments import TENSOR_ID

ROLES = ("weight", "activation", "gradient")
RECENT_STEPS = 8
MAX_GROWTHS = 20
# Levels and their differences are in powers of two.
CALM = 0.25
"""A level no further above the recent median is not growing."""
RISE = 0.5
GENTLE = 2.0
"""A smaller climb that ends in a leap was ordinary learning, and the leap is where the growth began."""
ALARMING = {"weight": 6.6, "activation": 10.0, "gradient": 6.6}
"""Above the highest level from before the climb."""
TELLING = 3.3
"""A climb that is worth telling of once something has overflowed. No climb counts that ends below this level."""
NOISE = 6.6
"""One batch can raise activations and gradients this far above their record. Weights don't follow a single batch."""
WIDESPREAD = 0.25
"""The share of gradients that must have grown. One alone can be a wild intermediate value."""
_SEARCHES = (("weight", 1.5, 4), ("activation", 2, 8), ("weight", 0, 4), ("activation", 0, 8), ("gradient", 0, 8))
"""Where to look for what led, in order: the role, and the factors by which it grew early on and in all."""
_IDENTITY = itemgetter(*TENSOR_ID)

Levels = list[float | None]
"""Those of the largest weight, activation and gradient."""
_Sizes = dict[str, dict[tuple[object, ...], tuple[float, Row]]]


@dataclass(frozen=True, slots=True)
class Suspect:
    calm: RankStep
    early: RankStep
    """The step by which the level had doubled."""
    late: RankStep
    since: int
    is_beyond_noise: bool
    """True if some level has climbed further than the differences between batches take it."""


@dataclass(frozen=True, slots=True)
class Evidence:
    layer: str
    role: str
    from_: float
    to: float
    tensor: Statistics


@dataclass(slots=True)
class Climb:
    """The largest value of one role, since it was last calm."""

    recent: list[float] = field(default_factory=list)
    record: float = 0.0
    """The highest level before this climb."""
    base: float = 0.0
    top: float = 0.0
    """The level at the last rise."""
    rises: int = 0
    steps: list[RankStep] = field(default_factory=list)
    """The last calm step, the first after it, the one by which the level had doubled, and the latest."""
    explained: int = 0
    """1 once it has been looked into as telling, and 2 as alarming."""

    def update(self, level: float, step: RankStep) -> None:
        if not self.recent or level <= statistics.median(self.recent) + CALM:
            self.record = max(self.record, self.top, level) if self.recent else level
            self.base, self.top, self.rises, self.steps, self.explained = level, level, 0, [step], 0
        else:
            climbed = self.recent[-1] - self.base
            if climbed < GENTLE and level - self.recent[-1] > 2 * max(climbed, RISE):
                self.record = max(self.record, self.recent[-1])
                self.base, self.top, self.rises, self.steps = self.recent[-1], self.recent[-1], 0, self.steps[-1:]
            if len(self.steps) == 1:
                self.steps += [step] * 3
            if self.top < self.base + 1:
                self.steps[2] = step
            self.steps[3] = step
            if level > self.top + RISE:
                self.top, self.rises = level, self.rises + 1
        self.recent = [*self.recent, level][-RECENT_STEPS:]

    @property
    def is_telling(self) -> bool:
        return self.rises >= 2 and self.top >= max(self.base + TELLING, self.record + 1, TELLING)

    def is_alarming(self, role: str) -> bool:
        return self.rises >= 3 and self.top >= max(self.record + ALARMING[role], TELLING)


@dataclass(slots=True)
class Growth:
    finding: Finding
    until: int
    """The last step of the climb, or the first after it."""
    alarming: bool
    """True if it is a warning even if nothing overflows."""


@dataclass
class ExplodingValues(Rule[Levels, Suspect, Finding | None]):
    """The largest weight or gradient climbs over several steps to 100 times its earlier record, or the largest
    activation to 1,000 times.

    **Why it matters.** Training is diverging, and will overflow. Growth that does end in an overflow is no warning: it
    is that fault's `growth`.

    **Stays silent** for differences between batches, for masks, for a bias that began at zero, and for a loss scale
    that doubles.

    **Try** a lower learning rate, a warm-up or gradient clipping.

    **Evidence.** `node` is the weight that led, else the first tensor that grew. It has its `layer` and `role`, and its
    largest value went `from` one number `to` another.
    """

    name = "exploding_values"
    kinds = ("exploding",)
    version = 1
    absorbs = ("attention_growth", "spike", "router_collapse")

    climbs: dict[str, Climb] = field(default_factory=dict)
    growths: list[Growth] = field(default_factory=list)

    @staticmethod
    def summarize(rows: Rows) -> Levels:
        peaks = (float(np.fmax.reduce(rows.largest[positions], initial=0.0)) for positions in _growable(rows))
        return [round(math.log2(peak), 2) if peak > 0 else None for peak in peaks]

    def update(self, step: Step[Levels, Suspect, Finding | None]) -> None:
        if self.growths and any(climb.explained for climb in self.climbs.values()):
            self.growths[-1].until = step.number
        if any(rank.has_nan for rank in step.ranks):
            self._look_into(step, [climb for climb in self.climbs.values() if climb.is_telling], alarming=False)
        for at, role in enumerate(ROLES):
            levels = [
                (level, rank) for rank in step.ranks for part in rank.summaries if (level := part[at]) is not None
            ]
            if levels:
                level, rank = max(levels, key=itemgetter(0))
                self.climbs.setdefault(role, Climb()).update(level, rank.reference)
        self._look_into(step, [climb for role, climb in self.climbs.items() if climb.is_alarming(role)], alarming=True)

    @staticmethod
    def explain(suspect: Suspect, reader: Reader) -> Finding | None:
        early, late = reader.step(suspect.early), reader.step(suspect.late)
        old, middle, new = _floored(_sizes(reader.step(suspect.calm))), _sizes(early), _sizes(late)
        for role, early_factor, factor in _SEARCHES:
            if role != "weight" and not suspect.is_beyond_noise:
                continue
            # What led the growth may have no finite value left.
            ends = dict.fromkeys(middle[role] if early_factor else (), math.inf)
            ends |= {key: size for key, (size, _) in new[role].items()}
            grown = (key for key, size in ends.items() if key in old[role] and size >= factor * old[role][key][0])
            leads = {key: middle[role].get(key, (0.0,))[0] / old[role][key][0] for key in grown}
            keys = [key for key, lead in leads.items() if lead >= early_factor]
            if keys and (role != "gradient" or len(keys) >= WIDESPREAD * len(ends)):
                key = max(keys, key=leads.__getitem__) if role == "weight" else keys[0]
                view, sizes = (late, new) if key in new[role] else (early, middle)
                return _finding(view, role, old[role][key][1], sizes[role][key][1], suspect.since)
        return None

    def findings(self) -> list[Candidate]:
        first = next((growth for growth in self.growths if growth.alarming), None)
        return [
            Candidate(
                with_spread(growth.finding, ranks=[growth.finding.rank], last_step=growth.until),
                only_as_cause=growth is not first,
            )
            for growth in self.growths
        ]

    @staticmethod
    def absorb(cause: Finding, effect: Finding) -> Finding | None:
        """A spike that knows of an earlier move of a weight is the better answer, as it is between detailed steps."""
        if effect.evidence.get("cause") == "weights" and 0 < cause.step - effect.step <= RECENT_STEPS:
            return effect
        return cause if cause.step <= effect.step + RECENT_STEPS else None

    def _look_into(self, step: Step[Levels, Suspect, Finding | None], climbs: list[Climb], *, alarming: bool) -> None:
        degree = 2 if alarming else 1
        if all(climb.explained >= degree for climb in climbs):
            return
        for climb in climbs:
            climb.explained = max(climb.explained, degree)
        climbing = [climb for climb in self.climbs.values() if climb.is_telling or climb in climbs]
        calm, first, early, late = min((climb.steps for climb in climbing), key=lambda steps: steps[1].step)
        is_beyond_noise = any(climb.top >= climb.record + NOISE for climb in climbing)
        if finding := step.explain(Suspect(calm, early, late, first.step, is_beyond_noise)):
            self._add(Growth(finding, step.number, alarming))

    def _add(self, new: Growth) -> None:
        if self.growths and (last := self.growths[-1]).until >= new.finding.step:
            finding = new.finding if new.finding.step <= last.finding.step else last.finding
            self.growths[-1] = replace(new, finding=finding, alarming=last.alarming or new.alarming)
        else:
            kept = [growth for growth in self.growths if growth.alarming][:1] + self.growths[1 - MAX_GROWTHS :]
            self.growths = [*(growth for growth in self.growths if growth in kept), new]


def _files(rows: Rows) -> Flags:
    return rows.where(lambda facts: facts.kind == "file")


def _growable(rows: Rows) -> tuple[Positions, Positions, Positions]:
    """The rows of each of `ROLES`, less the masks and constants, whose size says nothing."""
    at = rows.activations
    low, high = rows.numbers("min")[at], rows.numbers("max")[at]
    is_varied = (low < high) | rows.per_layout(_files)[at]
    return rows.weights, at[is_varied & ~has_finite_mask(low, high)], rows.gradients


def _sizes(view: StepView) -> _Sizes:
    """The largest value of each tensor, with gradients unscaled."""
    rows, facts = view.rows.dicts, view.rows.facts
    scales = (row["max"] for row, stated in zip(rows, facts, strict=True) if stated.loss_scale and row["count"] == 1)
    scale = next(scales, None) or 1.0
    sizes: _Sizes = {}
    for role, positions in zip(ROLES, _growable(view.rows), strict=True):
        # A gradient as the optimizer gets it may have been unscaled already.
        chosen = (rows[at] for at in positions if rows[at]["max"] is not None and not facts[at].final_gradient)
        divisor = scale if role == "gradient" else 1.0
        sizes[role] = {_IDENTITY(row): (abs(extreme_of(row)) / divisor, row) for row in chosen}
    return sizes


def _floored(sizes: _Sizes) -> _Sizes:
    """No tensor counts as smaller than the median of its role: a bias that began at zero has not exploded."""
    floors = {
        role: statistics.median_low([size for size, _ in own.values() if size] or [1.0]) for role, own in sizes.items()
    }
    return {
        role: {key: (max(size, floors[role]), row) for key, (size, row) in own.items()} for role, own in sizes.items()
    }


def _finding(view: StepView, role: str, first: Row, row: Row, since: int) -> Finding:
    start, end, node = abs(extreme_of(first)), abs(extreme_of(row)), row["node"]
    summary = f"{node} began to grow at step {since}: its largest value went from {start:.3g}"
    summary += f" to {end:.3g} by step {view.step}"
    layer = view.graph.call_of(row).facts.layer if role == "weight" else node.rpartition("/")[0]
    evidence = Evidence(layer or node, role, start, end, statistics_of(row))
    return finding_of("exploding", "warning", view.rank, since, row, view.source(row), summary, evidence)
