"""Attention logits that keep rising."""

from dataclasses import dataclass, field, replace

import numpy as np

from dumpline.diagnosis.evidence import to_json, with_spread
from dumpline.diagnosis.reader import Reader
from dumpline.diagnosis.rows import Positions, Rows
from dumpline.diagnosis.rule import Candidate, Rule, Step
from dumpline.model.observations import AttentionLogit
from dumpline.model.verdict import Finding, Severity
from dumpline.results.records import RankStep

HIGH, VERY_HIGH = 100.0, 1_000.0
OVER_START = 4.0
"""A pretrained model can have large logits all along."""
RISE = 1.5
"""Over the last quarter of the steps. Growth in a straight line gives 1.33."""
START_STEPS = 3
MAX_POINTS = 32
NEARBY_ROWS = 24

Point = tuple[int, float]


@dataclass(frozen=True, slots=True)
class Largest:
    logit: float
    row: int


@dataclass(frozen=True, slots=True)
class Suspect:
    step: RankStep
    largest: Largest


@dataclass(frozen=True, slots=True)
class Evidence:
    from_: float
    to: float


@dataclass
class AttentionGrowth(Rule[Largest, Suspect, AttentionLogit]):
    """The largest attention logit is past 100, is 4 times what it began as, and is rising faster than in a straight
    line; or it is past 1,000. One that has passed 100 and then slowed down gives a note.

    **Why it matters.** The softmax then picks a single token and passes almost no gradient. In large models this comes
    before the loss diverges.

    **Stays silent** for masks, for capped logits, and for a pretrained model whose logits were large from the start.
    It looks at a sample of the tokens, and cannot see inside compiled code or another library's fused kernel.

    **Try** normalising queries and keys, a cap on the logits, weight decay or a lower learning rate.

    **Evidence.** `node` is the attention with the largest logit, which went `from` one number `to` another. `step` is
    the first at which it had left its early level for good.
    """

    name = "attention_growth"
    kinds = ("attention_growth",)
    version = 1
    absorbs = ("spike",)

    start: list[float] = field(default_factory=list)
    points: list[Point] = field(default_factory=list)
    """The highest logit so far, at steps that are spread over the run."""
    since: int | None = None
    peak: tuple[int, int, AttentionLogit] | None = None
    """Its step and rank."""
    is_alarming: bool = False

    @staticmethod
    def summarize(rows: Rows) -> Largest | None:
        scores = [
            at for at in rows.per_layout(_scores).tolist() if len(rows.shape(at)) >= 3 and rows.numbers("max")[at] > 0
        ]
        at = max(scores, key=rows.numbers("max").__getitem__, default=None)
        return None if at is None else Largest(float(rows.numbers("max")[at]), at)

    def update(self, step: Step[Largest, Suspect, AttentionLogit]) -> None:
        if not (found := _logits_of(step)) or any(rank.has_nan for rank in step.ranks):
            return
        logit, rank, seen = max(found, key=lambda one: one[0])
        if len(self.start) < START_STEPS:
            self.start.append(logit)
        early, highest = max(self.start), max(logit, self.points[-1][1] if self.points else 0.0)
        self.since = (
            None if logit <= RISE * early and not self.peak else step.number if self.since is None else self.since
        )
        if logit == highest >= max(HIGH, OVER_START * early):
            if isinstance(seen, Suspect):
                seen = replace(self.peak[2], largest=logit) if self.peak else step.explain(seen)
            self.peak = step.number, rank, seen
        self._add((step.number, highest))
        self.is_alarming |= bool(self.peak) and (highest >= VERY_HIGH or (highest >= 3 * HIGH and self._is_speeding))

    @staticmethod
    def explain(suspect: Suspect, reader: Reader) -> AttentionLogit:
        view = reader.step(suspect.step)
        row = view.rows.dicts[suspect.largest.row]
        return AttentionLogit(row["node"], suspect.largest.logit, view.source(row))

    def findings(self) -> list[Candidate]:
        if not self.peak or self.since is None:
            return []
        (step, rank, seen), early = self.peak, max(self.start)
        severity: Severity = "warning" if self.is_alarming or self._is_speeding else "note"
        summary = (
            f"The largest attention logit of {seen.module} has risen since step {self.since}, from {early:.3g} to "
        )
        summary += f"{seen.largest:.4g} at step {step}. Normalise queries and keys, or lower the learning rate"
        evidence = to_json(Evidence(early, seen.largest))
        found = Finding("attention_growth", severity, rank, self.since, seen.module, seen.source, summary, evidence)
        return [Candidate(with_spread(found, ranks=[rank], last_step=step))]

    @staticmethod
    def absorb(cause: Finding, effect: Finding) -> Finding | None:
        """A weight that has jumped is the cause of both, and a bad batch is neither's."""
        if effect.evidence["cause"] == "weights" and effect.evidence["has_jumped"]:
            return effect
        return cause if cause.step <= effect.step and effect.evidence["cause"] != "batch" else None

    @property
    def _is_speeding(self) -> bool:
        (first, _), (last, highest) = self.points[0], self.points[-1]
        steps, logits = zip(*self.points, strict=True)
        return bool(highest >= RISE * np.interp(last - (last - first) / 4, steps, logits))

    def _add(self, point: Point) -> None:
        if len(self.points) == MAX_POINTS:
            gaps = [after[0] - before[0] for before, after in zip(self.points, self.points[2:], strict=False)]
            del self.points[1 + gaps.index(min(gaps))]
        self.points.append(point)


def _scores(rows: Rows) -> Positions:
    """The inputs of the softmaxes that closely follow a product of matrices."""
    inputs = rows.operands("softmax").first
    products = rows.where(lambda facts: facts.operator.name in ("matmul", "batchmatmul", "bmm", "baddbmm", "einsum"))
    return np.array([at for at in inputs if at >= 0 and products[max(0, at - NEARBY_ROWS) : at].any()], np.intp)


def _logits_of(step: Step[Largest, Suspect, AttentionLogit]) -> list[tuple[float, int, AttentionLogit | Suspect]]:
    """Each rank's largest, as the recorder saw it or else as the rows show it."""
    if step.totals:
        return [(seen.largest, rank, seen) for rank, seen in step.observed(AttentionLogit)]
    whole = (rank for rank in step.ranks if len(rank.parts) == 1)
    return [(one.logit, rank.rank, Suspect(rank.reference, one)) for rank in whole for one in rank.summaries]
