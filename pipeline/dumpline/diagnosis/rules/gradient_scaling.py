"""Gradients that reach the optimizer at the wrong scale."""

import math
import statistics
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from dumpline.diagnosis.reader import Reader
from dumpline.diagnosis.rows import Operands, Rows
from dumpline.diagnosis.rule import Candidate, Rule, Step
from dumpline.diagnosis.sightings import Sighting, note_sighting
from dumpline.model.observations import ScaledGradient, ShardFactor
from dumpline.results.records import RankStep

LEAST_STEPS = 2
LEAST_SCALE = 128
SHRUNK = 0.05
"""Gradients that lose more than this before they are unscaled have been clipped as if they already were."""
CLOSE = 0.02
LARGEST_LIMIT = 10.0
"""Of clipping."""
APART = 1.03
"""Shards' factors that differ by more are not one factor."""

Mistake = Literal["clipped", "twice", "never", "shards"]

_WORDS: dict[Mistake, str] = {
    "clipped": "They are clipped while they are still scaled. Unscale them first, as scaler.unscale_(optimizer) does",
    "twice": "They are divided by the loss scale twice. Leave that to one place",
    "never": "They are never unscaled. Call scaler.step(optimizer) in place of optimizer.step()",
}


@dataclass(frozen=True, slots=True)
class Scaled:
    mistake: Mistake
    scale: float
    expected: float
    actual: float
    """The gradient's norm at the update or, for shards, their highest factor. `expected` is then their lowest."""
    node: str
    source: str | None


@dataclass(frozen=True, slots=True)
class Divided:
    """What a dump's operators show of a mistake."""

    mistake: Mistake
    scale: float
    norm: float
    row: int


@dataclass(frozen=True, slots=True)
class Suspect:
    step: RankStep
    divided: Divided


@dataclass
class GradientScaling(Rule[Divided, Suspect, Scaled]):
    """At 2 steps, the optimizer gets gradients that are off by about the loss scale: they were clipped while scaled,
    unscaled twice, or never unscaled. Or the ranks multiply their shards of one gradient by different factors.

    **Why it matters.** Updates are then thousands of times too small, or lost in the optimizer's epsilon. Shards that
    are each clipped by their own norm give a gradient with another direction.

    **Stays silent** for clipping after `unscale_`, for a limit that is scaled too, for fused optimizers, for division
    by a number of tokens, and for clipping by value or weight by weight. Without a `GradScaler`, it knows a loss scale
    as a power of two from 128 on.

    **Try** `scaler.unscale_(optimizer)` before clipping, and only once. Clip shards by the norm of the whole gradient.

    **Evidence.** `mistake` is `clipped`, `twice`, `never` or `shards`. The gradient's norm is `actual`, and would be
    `expected` without the `scale`. For shards, these are the highest and the lowest factor.
    """

    name = "gradient_scaling"
    kinds = ("gradient_scaling",)
    version = 1
    absorbs = ("exploding_values", "vanishing_gradients", "gradient_underflow", "lost_updates", "frozen_weight")

    sightings: dict[str, Sighting[Scaled]] = field(default_factory=dict)

    @staticmethod
    def summarize(rows: Rows) -> Divided | None:
        (given, constant, made), divides = rows.per_layout(_scalings)
        with np.errstate(all="ignore"):
            scales = np.where(divides, rows.numbers("max")[constant], 1 / rows.numbers("max")[constant])
            chosen = (rows.numbers("count")[constant] == 1) & (scales >= LEAST_SCALE) & (np.frexp(scales)[0] == 0.5)
        if not chosen.any():
            return None
        scale = float(statistics.median_low(scales[chosen].tolist()))
        chosen &= (scales == scale) & (rows.numbers("l2")[given] > 0)
        before, after = rows.numbers("l2")[given[chosen]], rows.numbers("l2")[made[chosen]]
        if len(before) < 2:
            return None
        if 2 * (again := np.isin(before, after)).sum() == len(before) > 2:
            return Divided("twice", scale, math.hypot(*after[again]), int(made[chosen][again][0]))
        is_clipped = _is_a_limit(math.hypot(*before), 1e-3)
        return Divided("clipped", scale, math.hypot(*after), int(made[chosen][0])) if is_clipped else None

    def update(self, step: Step[Divided, Suspect, Scaled]) -> None:
        found = [(rank, _of_scaled(seen)) for rank, seen in step.observed(ScaledGradient)]
        found += _of_shards(step.observed(ShardFactor))
        for rank in () if step.totals else (rank for rank in step.ranks if len(rank.parts) == 1):
            for divided in rank.summaries:
                known = self.sightings.get(divided.mistake)
                found.append((rank.rank, known.first if known else step.explain(Suspect(rank.reference, divided))))
        for number, seen in found:
            if seen:
                note_sighting(self.sightings, seen.mistake, step.number, number, seen)
        if not step.totals:  # a norm can be a round number by chance, but not at two steps in a row
            lasting = self.sightings.items()
            self.sightings = {key: one for key, one in lasting if one.steps > 1 or one.last_step == step.number}

    @staticmethod
    def explain(suspect: Suspect, reader: Reader) -> Scaled:
        view, divided = reader.step(suspect.step), suspect.divided
        row = view.rows.dicts[divided.row]
        return Scaled(
            divided.mistake, divided.scale, divided.norm * divided.scale, divided.norm, row["node"], view.source(row)
        )

    def findings(self) -> list[Candidate]:
        lasting = [sighting for sighting in self.sightings.values() if sighting.steps >= LEAST_STEPS]
        firsts = {sighting.first.mistake == "shards": sighting for sighting in reversed(lasting)}
        return [
            Candidate(one.finding("gradient_scaling", one.first.node, _summary(one.first))) for one in firsts.values()
        ]


def _scalings(rows: Rows) -> tuple[Operands, Any]:
    """The products and quotients between backward and the update, and which of them divide."""
    calls = rows.operands("mul", "muls", "div", "divs")
    is_late = rows.equals("role", "gradient") | rows.equals("role", "optimizer")
    chosen = (calls.first >= 0) & (calls.second >= 0) & is_late[calls.output]
    calls = Operands(*(positions[chosen] for positions in calls))
    return calls, rows.where(lambda facts: facts.operator.name.startswith("div"))[calls.output]


def _is_a_limit(norm: float, tolerance: float) -> bool:
    """True for a number with one digit, such as people clip to."""
    return 0 < norm <= LARGEST_LIMIT * (1 + tolerance) and math.isclose(norm, float(f"{norm:.1g}"), rel_tol=tolerance)


def _of_scaled(seen: ScaledGradient) -> Scaled | None:
    if seen.scale < LEAST_SCALE or not seen.after_backward:
        return None
    ratio, given = seen.at_update / seen.after_backward, seen.before_unscaling
    mistake: Mistake | None = None
    if math.isclose(ratio * seen.scale, 1, rel_tol=CLOSE):
        mistake = "twice"
    elif seen.has_scaler and given is None and math.isclose(ratio, seen.scale, rel_tol=CLOSE):
        mistake = "never"
    elif (given is not None and given <= SHRUNK * seen.after_backward and given <= seen.scale**-0.5) or (
        not seen.has_scaler and ratio <= SHRUNK and _is_a_limit(seen.at_update * seen.scale, 5e-3)
    ):
        mistake = "clipped"
    return mistake and Scaled(mistake, seen.scale, seen.after_backward, seen.at_update, seen.weight, seen.source)


def _of_shards(factors: list[tuple[int, ShardFactor]]) -> list[tuple[int, Scaled | None]]:
    by_weight: dict[str, list[tuple[int, ShardFactor]]] = {}
    for rank, seen in factors:
        by_weight.setdefault(seen.weight, []).append((rank, seen))
    for weight, shards in by_weight.items():
        low, high = min(seen.factor for _, seen in shards), max(seen.factor for _, seen in shards)
        if high > APART * low:
            return [(rank, Scaled("shards", 1.0, low, high, weight, seen.source)) for rank, seen in shards]
    return []


def _summary(seen: Scaled) -> str:
    if seen.mistake == "shards":
        return (
            f"The ranks multiply their shards of one gradient by different factors, from {seen.expected:.3g} to "
            f"{seen.actual:.3g}. Clip by the norm of the whole gradient, and not by that of each rank's shards"
        )
    return (
        f"Under a loss scale of {seen.scale:,.0f}, the optimizer gets gradients with a norm of {seen.actual:.3g} in "
        f"place of {seen.expected:.3g}. {_WORDS[seen.mistake]}"
    )
