"""Weights that have never changed, although they are trained."""

from dataclasses import dataclass, field

import numpy as np

from dumpline.diagnosis.evidence import Statistics, finding_of, source_of, statistics_of, with_spread
from dumpline.diagnosis.reader import Reader
from dumpline.diagnosis.rows import Positions, Rows
from dumpline.diagnosis.rule import LOOP, Candidate, RankSummary, Rule, Step
from dumpline.diagnosis.sightings import Sighting, and_others, note_sighting
from dumpline.diagnosis.streaks import Streak, Streaks
from dumpline.model.observations import MAX_NAMES, ClearedGradient
from dumpline.model.rows import Row, content_of, extreme_of, is_zero
from dumpline.model.verdict import Finding
from dumpline.results.records import RankStep

STILL_STEPS = 4
ROUNDING = 16 * 2.0**-23
"""An update that is relatively larger than this would show in float32."""


@dataclass(frozen=True, slots=True)
class Suspect:
    first: RankStep
    step: RankStep


@dataclass(frozen=True, slots=True)
class Evidence:
    tensor: Statistics
    gradient: Statistics
    lr: float
    weights: list[str]


@dataclass
class LostUpdates(Rule[bool, Suspect, Finding | None]):
    """A weight has a gradient and a learning rate, and has not changed in the run's first 4 recorded steps. Or, at 4
    steps, the optimizer finds the gradients cleared.

    **Why it matters.** The job runs, and those weights learn nothing.

    **Stays silent** for a warm-up from zero, for steps that a loss scaler skips, for an optimizer that waits some steps
    between its updates, and for a few weights whose updates are below the rounding.

    **Try** `zero_grad` before backward, or after the update. Check the learning rate, and that an optimizer of your own
    writes to the weight in place.

    **Evidence.** `weights` are those that stand still. The first has that `gradient` and `lr`.
    """

    name = "lost_updates"
    kinds = ("frozen",)
    version = 1
    needs = (LOOP, "weights")
    absorbs = ("frozen_weight",)

    first: dict[int, RankStep] = field(default_factory=dict)
    """The run's first step on the first few ranks."""
    streaks: Streaks = field(default_factory=Streaks)
    cleared: dict[str, Sighting[ClearedGradient]] = field(default_factory=dict)

    @staticmethod
    def summarize(rows: Rows) -> bool | None:
        gradients, changes = rows.per_layout(_updates)
        return bool(((rows.largest[changes] == 0) & (rows.largest[gradients] > 0)).any()) or None

    def update(self, step: Step[bool, Suspect, Finding | None]) -> None:
        def explain(sign: int, rank: RankSummary[bool], streak: Streak) -> Finding | None:
            return step.explain(Suspect(self.first[rank.rank], rank.reference))

        self.first = self.first or {rank.rank: rank.reference for rank in step.ranks[:4]}
        signs = {
            rank.rank: [0] for rank in step.ranks if rank.summaries and rank.rank in self.first and not rank.has_nan
        }
        self.streaks.update(step.ranks, signs, STILL_STEPS, explain)
        cleared = step.observed(ClearedGradient)
        for number, seen in cleared:
            note_sighting(self.cleared, "", step.number, number, seen)
        if not cleared and all(one.steps < STILL_STEPS for one in self.cleared.values()):
            self.cleared = {}  # the job skips a bad batch now and then

    @staticmethod
    def explain(suspect: Suspect, reader: Reader) -> Finding | None:
        first, view = reader.step(suspect.first), reader.step(suspect.step)
        rates = {name: rate for name, call in view.graph.updates.items() if (rate := call.details.get("lr"))}
        trained = [name for name in rates if name in first.weights and name in view.weights and name in view.gradients]
        still = [name for name in trained if _is_still(first.weights[name], view.weights[name], view.gradients[name])]
        is_rising = any(
            rates[name] > (first.graph.updates.get(name) or view.graph.updates[name]).details.get("lr", 0)
            for name in still
        )
        lost = [name for name in still if _would_show(view.weights[name], view.gradients[name], rates[name])]
        if not lost and (is_rising or 2 * len(still) <= len(trained)):
            return None
        row, names = view.weights[(lost or still)[0]], lost or still
        name, gradient = row["node"], view.gradients[row["node"]]
        cause = (
            "Check that the optimizer writes to the weight itself"
            if lost
            else f"Its updates are too small for {row['dtype']}: raise the rate, or use a wider type"
        )
        summary = (
            f"Updates leave {and_others((*names,), len(names))} unchanged from step {first.step}, despite a "
            f"gradient of up to "
            f"{abs(extreme_of(gradient)):.3g} and a learning rate of {rates[name]:.3g}. {cause}"
        )
        evidence = Evidence(statistics_of(row), statistics_of(gradient), rates[name], names[:MAX_NAMES])
        source = source_of(view.graph.updates[name].stack)
        return with_spread(
            finding_of("frozen", "warning", view.rank, first.step, row, source, summary, evidence), weights=len(names)
        )

    def findings(self) -> list[Candidate]:
        cleared = (_of_cleared(one) for one in self.cleared.values() if one.steps >= STILL_STEPS)
        return [*map(Candidate, cleared), *self.streaks.findings()]


def _updates(rows: Rows) -> tuple[Positions, Positions]:
    """The row of each update's gradient, and of its change, which follows."""
    is_update = rows.where(lambda facts: facts.kind == "update" and bool(facts.weight))
    changes = np.flatnonzero(is_update & rows.equals("side", "output"))
    changes = changes[is_update[changes - 1] & rows.equals("side", "input")[changes - 1]]
    return changes - 1, changes


def _is_still(before: Row, weight: Row, gradient: Row) -> bool:
    return content_of(before) == content_of(weight) and not is_zero(gradient) and not is_zero(weight)


def _would_show(weight: Row, gradient: Row, rate: float) -> bool:
    """A 16-bit weight among others that change is `frozen_weight`'s."""
    is_wide = weight["dtype"] in ("float32", "float64")
    return is_wide and rate * min(1.0, abs(extreme_of(gradient))) > ROUNDING * abs(extreme_of(weight))


def _of_cleared(sighting: Sighting[ClearedGradient]) -> Finding:
    seen = sighting.first
    summary = (
        f"The gradients of {and_others(seen.weights, seen.count)} are cleared between backward and the update, so "
        f"nothing "
        "changes. Call zero_grad() before backward, or after optimizer.step()"
    )
    return sighting.finding("frozen", seen.weights[0], summary)
