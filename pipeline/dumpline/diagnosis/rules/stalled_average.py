"""A 16-bit moving average of the weights that no longer follows them."""

from dataclasses import dataclass, field

from dumpline.diagnosis.rule import LOOP, Candidate, Rule, Step
from dumpline.diagnosis.sightings import Sighting, note_sighting
from dumpline.model.observations import LaggingAverage
from dumpline.model.verdict import Finding

GAP = 0.02
"""That is several times the rounding of bfloat16."""
LOST = 0.75
LEAST_STEPS = 2


@dataclass
class StalledAverage(Rule[None, None, None]):
    """The job writes a 16-bit copy of a weight in every step, as for a moving average. At 2 steps it is over 2% away
    from that weight, and three quarters of its elements have not changed.

    **Why it matters.** The average's small updates round to nothing, so the model that is evaluated or saved stays near
    its first weights.

    **Stays silent** for a float32 average, for a copy that keeps up, for a frozen reference, and for stochastic
    rounding. It follows the first such copy of a step, whether the recorder was given it or not.

    **Try** to keep the average in float32.

    **Evidence.** `source` is the write. The `copy` of `weight` is a `gap` away from it, and `lost_share` of its
    elements stood still.
    """

    name = "stalled_average"
    kinds = ("precision",)
    version = 1
    needs = (LOOP,)

    sightings: dict[str, Sighting[LaggingAverage]] = field(default_factory=dict)

    def update(self, step: Step[None, None, None]) -> None:
        for rank, seen in step.observed(LaggingAverage):
            if seen.gap >= GAP and seen.lost_share >= LOST:
                note_sighting(self.sightings, "", step.number, rank, seen)

    def findings(self) -> list[Candidate]:
        return [Candidate(_finding(one)) for one in self.sightings.values() if one.steps >= LEAST_STEPS]


def _finding(sighting: Sighting[LaggingAverage]) -> Finding:
    seen = sighting.first
    summary = (
        f"The {seen.dtype} average of {seen.weight} doesn't follow it: it is {seen.gap:.1%} away, and "
        f"{seen.lost_share:.0%} of its elements did not change, since their updates round to nothing. Keep it in "
        f"float32"
    )
    return sighting.finding("precision", seen.copy or seen.weight, summary)
