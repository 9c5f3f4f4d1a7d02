"""Ranks, or a loader's workers, that repeat each other's batches."""

import json
from dataclasses import dataclass, field

import numpy as np

from dumpline.diagnosis.evidence import Statistics, finding_of, statistics_of, with_spread
from dumpline.diagnosis.losses import loss_row
from dumpline.diagnosis.reader import Reader, StepView
from dumpline.diagnosis.rows import Positions, Rows
from dumpline.diagnosis.rule import Candidate, RankSummary, Rule, Step
from dumpline.diagnosis.sightings import Sighting, note_sighting
from dumpline.graph.step import Call
from dumpline.model.codec import digest
from dumpline.model.observations import Dropout, RepeatedBatches
from dumpline.model.spans import describe, to_spans
from dumpline.model.topology import Group
from dumpline.model.verdict import Finding
from dumpline.results.records import RankStep
from dumpline.results.segments import signatures_of

LEAST_BATCHES = 3
MAX_RANKS = 64
MAX_DOUBTS = 3


@dataclass(frozen=True, slots=True)
class Batch:
    inputs: str
    """A digest of all that the model and the loss were given."""
    loss: float | None


@dataclass(frozen=True, slots=True)
class Suspect:
    step: RankStep
    others: list[int]
    """The ranks that had the same inputs."""
    since: int


@dataclass(frozen=True, slots=True)
class Evidence:
    tensor: Statistics
    same_on: list[int]


@dataclass
class DuplicateData(Rule[Batch, Suspect, Finding | None]):
    """Ranks that average their gradients are given the same inputs in 3 different batches in a row. Or a data loader's
    first two workers give the same batch, or the same random numbers, in both of their first two rounds.

    **Why it matters.** The job pays for many ranks and learns from one, or sees each sample many times in a row.

    **Stays silent** under tensor, pipeline and context parallelism, where only masks or other inputs are shared, for
    full-batch training, for several epochs on one rollout, and where the same inputs give another loss with no dropout.

    **Try** a `DistributedSampler`, or a seed that depends on the rank. In an `IterableDataset`, divide the samples by
    `get_worker_info()`, and seed each worker's generator anew.

    **Evidence.** `node` is the largest input, and `same_on` lists the ranks. A loader has its `workers` and the
    `tensor` that repeats, and `is_whole` if the whole batch does.
    """

    name = "duplicate_data"
    kinds = ("duplicate_data",)
    version = 1
    sees_light_steps = True

    ranks: list[int] = field(default_factory=list)
    """Those that have had the same inputs since the step `since`."""
    since: int = 0
    batches: list[str] = field(default_factory=list)
    doubts: int = 0
    finding: Finding | None = None
    loaders: dict[str, Sighting[RepeatedBatches]] = field(default_factory=dict)

    @staticmethod
    def summarize(rows: Rows) -> Batch | None:
        if not len(inputs := rows.per_layout(_inputs)):
            return None
        at = loss_row(rows)
        content = signatures_of(rows.table)[inputs].tobytes()
        return Batch(digest(content), None if at is None else float(rows.numbers("max")[at]))

    def update(self, step: Step[Batch, Suspect, Finding | None]) -> None:
        for number, seen in step.observed(RepeatedBatches):
            note_sighting(self.loaders, "", step.number, number, seen)
        given = [rank for rank in step.ranks if rank.summaries and rank.is_whole]
        if len(given) < 2 or self.finding or self.doubts == MAX_DOUBTS:
            return
        alike = _alike(given, by_loss=not step.observed(Dropout))
        if (ranks := [rank.rank for rank in alike]) != self.ranks:
            self.ranks, self.since, self.batches = ranks, step.number, []
        if alike and (batch := alike[0].summaries[0].inputs) not in self.batches:
            self.batches.append(batch)
        if len(self.batches) == LEAST_BATCHES:
            self.finding = step.explain(Suspect(alike[0].reference, ranks[1:], self.since))
            self.batches, self.doubts = [], self.doubts + 1

    @staticmethod
    def explain(suspect: Suspect, reader: Reader) -> Finding | None:
        view = reader.step(suspect.step)
        if not (others := [rank for rank in suspect.others if _averages_with(view, rank)]):
            return None
        inputs = [view.rows.dicts[at] for at in view.rows.per_layout(_inputs)]
        row, ranks = max(inputs, key=lambda row: row["count"]), [view.rank, *others]
        summary = (
            f"{describe('rank', to_spans(ranks)).capitalize()} average their gradients, and read the same batches: "
            f"{row['node']} and all other inputs are equal from step {suspect.since}. Give each rank its own part "
            "of the data, as a DistributedSampler does"
        )
        evidence = Evidence(statistics_of(row), ranks)
        found = finding_of(
            "duplicate_data", "warning", others[0], suspect.since, row, view.source(row), summary, evidence
        )
        return with_spread(found, ranks=ranks, last_step=view.step)

    def findings(self) -> list[Candidate]:
        return list(map(Candidate, filter(None, [self.finding, *map(_of_loader, self.loaders.values())])))

    def regroup(self) -> None:
        self.ranks, self.batches, self.doubts = [], [], 0


def _inputs(rows: Rows) -> Positions:
    is_given = rows.where(lambda facts: facts.kind == "parameter" and not facts.detail)
    return np.flatnonzero(is_given & rows.equals("role", "input"))


def _alike(ranks: list[RankSummary[Batch]], *, by_loss: bool) -> list[RankSummary[Batch]]:
    """The first ranks that have the same inputs."""
    groups: dict[object, list[RankSummary[Batch]]] = {}
    for rank in ranks:
        groups.setdefault((*((batch.inputs, by_loss and batch.loss) for batch in rank.summaries),), []).append(rank)
    return next((group[:MAX_RANKS] for group in groups.values() if len(group) > 1), [])


def _averages_with(view: StepView, rank: int) -> bool:
    """True if the two reduce all their gradients together, and their forward passes exchange nothing."""

    def joins(call: Call) -> bool:
        group = Group.parse(json.loads(call.attributes or "{}").get("group"))
        return not group or group.first(rank) == group.first(view.rank)

    collectives = [call for call in view.graph.dumped if call.kind == "collective"]
    forward = (call for call in collectives if call.role == "activation" and not call.node.startswith("loop/"))
    if any(map(joins, forward)) or any(
        call.facts.collectives for call in view.graph.dumped if call.role == "activation"
    ):
        return False
    reductions = [call for call in collectives if call.role != "activation" and "reduce" in call.facts.operator.name]
    reductions = [call for call in reductions if call.facts.weight] or reductions
    return bool(reductions) and all(map(joins, reductions))


def _of_loader(sighting: Sighting[RepeatedBatches]) -> Finding:
    seen = sighting.first
    if seen.is_whole:
        what = "the same batches, so each comes that many times in a row. Divide the samples by get_worker_info()"
    else:
        what = f"the same values for {seen.tensor}. Give each worker's random generator a seed of its own"
    summary = f"The data loader's {seen.workers} workers give {what}"
    return sighting.finding("duplicate_data", "loop", summary, step=seen.since)
