"""Gradients that shrink on their way back."""

import math
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from dumpline.diagnosis.evidence import Statistics, finding_of, statistics_of
from dumpline.diagnosis.reader import Reader
from dumpline.diagnosis.rows import Positions, Rows
from dumpline.diagnosis.rule import Candidate, RankSummary, Rule, Step
from dumpline.diagnosis.streaks import Streak, Streaks
from dumpline.kernel.histogram import bins
from dumpline.model.verdict import Finding
from dumpline.results.records import RankStep

STRETCHES = 8
STEEP_FALL = 13
"""A fall of the norm, in powers of two, that is always a warning."""
SHALLOW_FALL = 10
"""One that is a warning if float16 would then lose `LOST_SHARE` of the values."""
LOST_SHARE = 0.5
ZERO_IN_FLOAT16 = 2.0**-25


@dataclass(frozen=True, slots=True)
class Suspect:
    step: RankStep
    since: int
    is_steep: bool


@dataclass(frozen=True, slots=True)
class Start:
    node: str
    norm: float


@dataclass(frozen=True, slots=True)
class Evidence:
    tensor: Statistics
    norm: float
    start: Start
    lost_share: float | None


@dataclass
class VanishingGradients(Rule[list[int], Suspect, Finding | None]):
    """Gradient norms fall layer by layer, by 8,000 times, or by 1,000 if float16 would then lose half the values.

    **Why it matters.** The early layers hardly learn, and in float16 their gradients round to zero.

    **Stays silent** when one small factor makes the whole fall, as a scaled branch does.

    **Try** residual connections, normalisation, or an activation that doesn't saturate.

    **Evidence.** `node` is where the fall ends, with its `norm`. `start` has the `node` and `norm` where it begins, and
    `lost_share` the share of values that float16 loses.
    """

    name = "vanishing_gradients"
    kinds = ("vanishing",)
    version = 1
    needs = ("gradients",)
    absorbs = ("gradient_underflow", "frozen_weight")

    streaks: Streaks = field(default_factory=Streaks)

    @staticmethod
    def summarize(rows: Rows) -> list[int] | None:
        """The median norm of each stretch of the backward pass, as a power of two."""
        return [round(math.log2(rows.norm[median])) for _, median in _stretches(rows)] or None

    def update(self, step: Step[list[int], Suspect, Finding | None]) -> None:
        levels = {rank.rank: [level for part in rank.summaries for level in part] for rank in step.ranks}

        def explain(sign: int, rank: RankSummary[list[int]], streak: Streak) -> Finding | None:
            return step.explain(Suspect(rank.reference, streak.since, _falls(levels[rank.rank], STEEP_FALL)))

        signs = {rank: [0] for rank, own in levels.items() if _falls(own, SHALLOW_FALL)}
        self.streaks.update([rank for rank in step.ranks if levels[rank.rank]], signs, 1, explain)

    @staticmethod
    def explain(suspect: Suspect, reader: Reader) -> Finding | None:
        view = reader.step(suspect.step)
        rows, norms, stretches = view.rows.dicts, view.rows.norm, _stretches(view.rows)
        if not stretches:
            return None
        (_, start), (lowest, median) = (pick(stretches, key=lambda stretch: norms[stretch[1]]) for pick in (max, min))
        end = next(int(at) for at in lowest[::-1] if norms[at] <= norms[median])
        row, share = rows[end], _lost_share(view.rows, end)
        if not suspect.is_steep and (share or 0) < LOST_SHARE:
            return None
        summary = f"Gradients shrink layer by layer, from a norm of {norms[start]:.3g} to {norms[end]:.3g} here"
        if share:
            verb = "are zero" if row["dtype"] == "float16" else "would round to zero"
            summary += f", where {100 * share:.3g}% of the values {verb} in float16"
        evidence = Evidence(
            statistics_of(row), float(norms[end]), Start(rows[start]["node"], float(norms[start])), share
        )
        return finding_of("vanishing", "warning", view.rank, suspect.since, row, view.source(row), summary, evidence)

    def findings(self) -> list[Candidate]:
        return self.streaks.findings()

    @staticmethod
    def absorb(cause: Finding, effect: Finding) -> Finding | None:
        """Gradients can be too small for float16 before their fall is steep enough to count."""
        return Rule.absorb(cause, effect) if "weights" in effect.evidence else cause


def _stretches(rows: Rows) -> list[tuple[Positions, int]]:
    """The backward pass in even stretches: the rows of each, and the row of median norm.

    A median passes over side branches, and over the forward values that a backward pass copies.
    """
    positions = rows.backward_pass[rows.norm[rows.backward_pass] > 0]
    if not (number := min(STRETCHES, len(positions))):
        return []
    stretch_of = np.arange(len(positions)) * number // len(positions)
    by_norm = positions[np.lexsort((rows.norm[positions], stretch_of))]
    ends = [-(-len(positions) * stretch // number) for stretch in range(number + 1)]
    return [(positions[start:end], by_norm[(start + end - 1) // 2]) for start, end in pairwise(ends)]


def _falls(levels: list[int], least: int) -> bool:
    """True if the levels fall by `least` in several drops."""
    if len(levels) < 4 or max(levels) - min(levels) < least:
        return False
    bottom = len(levels) - 1 - levels[::-1].index(min(levels))
    top = levels.index(max(levels[: bottom + 1]))
    fall, drops = levels[top] - levels[bottom], [one - other for one, other in pairwise(levels[top : bottom + 1])]
    return fall >= least and sum(drop > 0 for drop in drops) >= 3 and 2 * max(drops) <= fall and -3 * min(drops) <= fall


def _lost_share(rows: Rows, at: int) -> float | None:
    """The share of a tensor's non-zero values that float16 would lose or, if it is float16, the share of zeros."""
    row = rows.dicts[at]
    if row["dtype"] == "float16":
        return None if row["zero_count"] is None else float(row["zero_count"] / row["count"])
    codes, counts = (rows.table[name][at].as_py() for name in ("histogram_bins", "histogram_counts"))
    edges = [(max(-one.low, one.high), one.count) for one in bins(codes or (), counts or ())]
    if total := sum(count for edge, count in edges if edge):
        return sum(count for edge, count in edges if 0 < edge <= ZERO_IN_FLOAT16) / total
    return 1.0 if rows.largest[at] <= ZERO_IN_FLOAT16 else None
