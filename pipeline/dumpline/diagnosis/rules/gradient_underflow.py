"""Gradients that are too small for float16."""

from dataclasses import dataclass, field

import numpy as np

from dumpline.diagnosis.evidence import Statistics, finding_of, statistics_of
from dumpline.diagnosis.reader import Reader
from dumpline.diagnosis.rows import Positions, Rows
from dumpline.diagnosis.rule import Candidate, RankSummary, Rule, Step
from dumpline.diagnosis.streaks import Streak, Streaks
from dumpline.model.rows import is_zero
from dumpline.model.verdict import Finding
from dumpline.results.records import RankStep

FAINT = 2.0**-18
"""A float16 tensor with no larger value keeps at most six bits of any."""
FAINT_STEPS = 3


@dataclass(frozen=True, slots=True)
class Suspect:
    step: RankStep
    since: int


@dataclass(frozen=True, slots=True)
class Evidence:
    tensor: Statistics
    lost_share: float | None


@dataclass
class GradientUnderflow(Rule[bool, Suspect, Finding | None]):
    """For 3 steps, most float16 gradients have no value above 4e-6.

    **Why it matters.** Float16 keeps only a few bits of such values, and rounds the smaller ones to zero.

    **Stays silent** for bfloat16 and float32, and for gradients that are exactly zero.

    **Try** a loss scaler, or bfloat16.

    **Evidence.** `node` is the first such tensor, and `lost_share` the share of their values that are zero.
    """

    name = "gradient_underflow"
    kinds = ("precision",)
    version = 1
    needs = ("gradients",)
    absorbs = ("lost_updates", "frozen_weight")

    streaks: Streaks = field(default_factory=Streaks)

    @staticmethod
    def summarize(rows: Rows) -> bool:
        largest = rows.largest[rows.per_layout(_in_float16)]
        return bool(2 * np.count_nonzero(largest >= FAINT) < np.count_nonzero(largest > 0))

    def update(self, step: Step[bool, Suspect, Finding | None]) -> None:
        def explain(sign: int, rank: RankSummary[bool], streak: Streak) -> Finding | None:
            return step.explain(Suspect(rank.reference, streak.since))

        signs = {rank.rank: [0] for rank in step.ranks if any(rank.summaries)}
        self.streaks.update(step.ranks, signs, FAINT_STEPS, explain)

    @staticmethod
    def explain(suspect: Suspect, reader: Reader) -> Finding | None:
        view = reader.step(suspect.step)
        halves = view.rows.per_layout(_in_float16)
        faint = [view.rows.dicts[at] for at in halves if view.rows.largest[at] < FAINT]
        if (first := next((row for row in faint if not is_zero(row)), None)) is None:
            return None
        counted = [row for row in faint if row["zero_count"] is not None]
        share = sum(row["zero_count"] for row in counted) / sum(row["count"] for row in counted) if counted else None
        summary = f"{len(faint):,} of {len(halves):,} float16 gradients have no value as large as {FAINT:.1g}"
        summary += f", and {100 * share:.3g}% of their values are zero" if share else ""
        summary += ". Scale the loss, or use bfloat16"
        evidence = Evidence(statistics_of(first), share)
        return finding_of(
            "precision", "warning", view.rank, suspect.since, first, view.source(first), summary, evidence
        )

    def findings(self) -> list[Candidate]:
        return self.streaks.findings()


def _in_float16(rows: Rows) -> Positions:
    positions: Positions = rows.backward_pass[rows.equals("dtype", "float16")[rows.backward_pass]]
    return positions
