"""Layers that compute with an old copy of their weights."""

from dataclasses import dataclass, field

from dumpline.diagnosis.rule import LOOP, Candidate, Rule, Step
from dumpline.diagnosis.sightings import Sighting, and_others, note_sighting
from dumpline.model.observations import CachedCast
from dumpline.model.verdict import Finding

LEAST_STEPS = 2


@dataclass
class StaleWeights(Rule[None, None, None]):
    """At 2 steps, the loss reads a weight only through a cast or a copy that was made before its last update.

    **Why it matters.** The weights change and the model's results don't, so the loss is flat. Autocast keeps its casts
    until its outermost block ends, so one block round the whole loop does this.

    **Stays silent** where each step has its own block, and where the cache is off or cleared.

    **Try** to put only the forward pass and the loss inside `autocast`. Cast weights in `forward`, and keep no copy.

    **Evidence.** `source` is the update, and `under_autocast` says whether it ran inside a block. `weights` are those
    whose copies are old.
    """

    name = "stale_weights"
    kinds = ("stale_weights",)
    version = 1
    needs = (LOOP,)
    absorbs = ("exploding_values", "spike")

    sightings: dict[str, Sighting[CachedCast]] = field(default_factory=dict)

    def update(self, step: Step[None, None, None]) -> None:
        for rank, seen in step.observed(CachedCast):
            note_sighting(self.sightings, str(seen.under_autocast), step.number, rank, seen)

    def findings(self) -> list[Candidate]:
        return [Candidate(_finding(one)) for one in self.sightings.values() if one.steps >= LEAST_STEPS]


def _finding(sighting: Sighting[CachedCast]) -> Finding:
    seen = sighting.first
    weights = and_others(seen.weights, seen.count)
    summary = f"Step {sighting.step} computed with a copy of {weights} from before the last update"
    if seen.under_autocast:
        summary += (
            ": one autocast block spans several steps, and keeps its casts. End the block before optimizer.step()"
        )
    else:
        summary += ". Make the copy anew in each forward pass"
    return sighting.finding("stale_weights", seen.weights[0], summary)
