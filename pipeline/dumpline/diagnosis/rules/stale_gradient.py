"""Gradients that are not cleared between updates."""

from dataclasses import dataclass, field

from dumpline.diagnosis.rule import LOOP, Candidate, Rule, Step
from dumpline.diagnosis.sightings import Sighting, and_others, note_sighting
from dumpline.model.observations import ReusedGradient
from dumpline.model.verdict import Finding

LEAST_STEPS = 2


@dataclass
class StaleGradient(Rule[None, None, None]):
    """At 2 steps or more, backward adds to a gradient that an update has already used, and the next update uses the
    sum.

    **Why it matters.** Each update repeats all earlier ones, so the steps grow and point the wrong way.

    **Stays silent** for accumulation within a step, for tied weights, for a discriminator that is cleared before its
    own pass, and for gradients that the job zeroes or decays by hand.

    **Try** `optimizer.zero_grad()` in each step, for each optimizer.

    **Evidence.** `source` is the call of backward. `weights` had a gradient left from the update of step `used_at`,
    whose norm is `norm`.
    """

    name = "stale_gradient"
    kinds = ("stale_gradient",)
    version = 1
    needs = (LOOP,)
    sees_light_steps = True
    absorbs = ("exploding_values", "attention_growth", "spike", "dead_activation")

    sightings: dict[str, Sighting[ReusedGradient]] = field(default_factory=dict)

    def update(self, step: Step[None, None, None]) -> None:
        for rank, seen in step.observed(ReusedGradient):
            note_sighting(self.sightings, str(seen.source), step.number, rank, seen)

    def findings(self) -> list[Candidate]:
        return [Candidate(_finding(one)) for one in self.sightings.values() if one.steps >= LEAST_STEPS]


def _finding(sighting: Sighting[ReusedGradient]) -> Finding:
    seen = sighting.first
    summary = (
        f"Gradients are not cleared: at step {sighting.step}, backward added to the gradient that step "
        f"{seen.used_at}'s "
        f"update had used, for {and_others(seen.weights, seen.count)}. Call optimizer.zero_grad() in each step"
    )
    return sighting.finding("stale_gradient", seen.weights[0], summary)
