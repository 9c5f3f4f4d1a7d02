"""Micro-batches that weigh the same, whatever their number of labels."""

from dataclasses import dataclass, field

from dumpline.diagnosis.rule import LOOP, Candidate, Rule, Step
from dumpline.diagnosis.sightings import Sighting, note_sighting
from dumpline.model.observations import LabelCounts
from dumpline.model.verdict import Finding

LEAST_STEPS = 3
MISPLACED = 0.2
"""Of the gradient, on average: the share that would go to other micro-batches if all labels weighed the same."""
EQUAL = 1.02


@dataclass(slots=True)
class Tally:
    sighting: Sighting[LabelCounts]
    misplaced: float = 0.0
    count: int = 0


@dataclass
class UnevenWeighting(Rule[None, None, None]):
    """A step's micro-batches have very different numbers of labels, and each one's loss is its own mean. On average
    over 3 steps or more, that gives a fifth of the gradient to the wrong micro-batches.

    **Why it matters.** A label in a short micro-batch counts for more than one in a long one, so accumulation doesn't
    give what one large batch would.

    **Stays silent** for weighting by labels, for nearly equal counts, for a short last batch, and for a loss with
    weights of its own. It follows `cross_entropy` and `nll_loss`, and doesn't compare ranks.

    **Try** `reduction="sum"`, divided by the number of labels in the whole step.

    **Evidence.** `labels` has each micro-batch's count at that step, and `shares` its share of the gradient.
    """

    name = "uneven_weighting"
    kinds = ("uneven_weighting",)
    version = 1
    needs = (LOOP,)

    tallies: dict[str, Tally] = field(default_factory=dict)

    def update(self, step: Step[None, None, None]) -> None:
        for rank, seen in step.observed(LabelCounts):
            key, sightings = str(seen.source), {key: tally.sighting for key, tally in self.tallies.items()}
            if sum(seen.labels) and (sighting := note_sighting(sightings, key, step.number, rank, seen)):
                tally = self.tallies.setdefault(key, Tally(sighting))
                if _misplaced(sighting.first) < MISPLACED <= _misplaced(seen):
                    sighting.first, sighting.rank, sighting.step = seen, rank, step.number
                tally.misplaced, tally.count = tally.misplaced + _misplaced(seen), tally.count + 1

    def findings(self) -> list[Candidate]:
        uneven = (tally.sighting for tally in self.tallies.values() if tally.misplaced >= MISPLACED * tally.count)
        return [Candidate(_finding(sighting)) for sighting in uneven if sighting.steps >= LEAST_STEPS][:1]


def _misplaced(seen: LabelCounts) -> float:
    if max(seen.shares) > EQUAL * min(seen.shares):
        return 0.0
    return sum(abs(labels / sum(seen.labels) - 1 / len(seen.labels)) for labels in seen.labels) / 2


def _finding(sighting: Sighting[LabelCounts]) -> Finding:
    labels = [count for count in sighting.first.labels if count]
    summary = (
        f"Micro-batches with {min(labels):,} to {max(labels):,} labels are each averaged, so one label weighs "
        f"{max(labels) / min(labels):.3g} times as much as another. Sum the losses, and divide by the step's "
        f"number of labels"
    )
    return sighting.finding("uneven_weighting", sighting.first.node, summary)
