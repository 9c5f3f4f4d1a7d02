"""Weights that get gradients, and that no optimizer holds."""

from dataclasses import dataclass, field

from dumpline.diagnosis.rule import LOOP, Candidate, Rule, Step
from dumpline.diagnosis.sightings import Sighting, and_others, note_sighting
from dumpline.model.observations import UnheldWeights
from dumpline.model.phrases import counted
from dumpline.model.verdict import Finding


@dataclass
class NotOptimized(Rule[None, None, None]):
    """A trainable weight gets gradients and doesn't change, and no optimizer in the process holds it. That is a warning
    if the optimizer holds idle tensors that the model lacks. Otherwise it is a note, since training only a head is
    common.

    **Why it matters.** A layer that was replaced or added after the optimizer was built never learns, and the loss may
    still fall.

    **Stays silent** for a second optimizer's weights, for master copies, for ZeRO's shards, for weights that the job
    updates by hand, and for those that it gives to an optimizer later.

    **Try** building the optimizer after the last change to the model. To freeze a weight, turn its `requires_grad` off.

    **Evidence.** `source` is the update. `weights` are in no optimizer, and `idle` counts the optimizer's tensors that
    are in no model.
    """

    name = "not_optimized"
    kinds = ("not_optimized",)
    version = 1
    needs = (LOOP,)

    sightings: dict[str, Sighting[UnheldWeights]] = field(default_factory=dict)

    def update(self, step: Step[None, None, None]) -> None:
        for rank, seen in step.observed(UnheldWeights):
            key = seen.weights[0] if seen.weights else ""
            self.sightings = {name: one for name, one in self.sightings.items() if name == key or one.rank != rank}
            if key:
                note_sighting(self.sightings, key, step.number, rank, seen)

    def findings(self) -> list[Candidate]:
        return [Candidate(_finding(sighting)) for sighting in self.sightings.values()]


def _finding(sighting: Sighting[UnheldWeights]) -> Finding:
    seen = sighting.first
    summary = f"No optimizer holds {and_others(seen.weights, seen.count)}, so the gradients go unused"
    if not seen.idle:
        summary += ". If that is meant, turn requires_grad off to save their cost"
        return sighting.finding("not_optimized", seen.weights[0], summary, "note", seen.since)
    summary += (
        f", while the optimizer holds {counted(seen.idle, 'tensor')} that the model doesn't have. "
        "Build the optimizer after the last change to the model"
    )
    return sighting.finding("not_optimized", seen.weights[0], summary, step=seen.since)
