"""A custom backward that is not the derivative of its forward."""

from dataclasses import dataclass, field

from dumpline.diagnosis.rule import LOOP, Candidate, Rule, Step
from dumpline.diagnosis.sightings import Sighting, note_sighting
from dumpline.model.probe_results import WrongGradient


@dataclass
class WrongBackward(Rule[None, None, None]):
    """The `backward` of one of your own `autograd.Function`s disagrees with a finite difference of its `forward`. This
    is a [probe](probes.md), which runs only if it is asked for.

    **Why it matters.** Every weight before the function gets a wrong gradient, and nothing raises.

    **Stays silent** for straight-through estimators, surrogate gradients of step functions, and an identity whose
    gradient is reversed, scaled or clipped. So it does at kinks, for a `backward` that returns None, and for a function
    that is random, keeps state, computes in 16 bits or runs a collective.

    **Try** `torch.autograd.gradcheck` on the function, with small float64 inputs.

    **Evidence.** `node` is the class, and `source` its `backward`. `backward` and `finite_difference` are the two
    slopes along one random direction of `input`, computed in `dtype`. `module` called the function.
    """

    name = "wrong_backward"
    kinds = ("wrong_backward",)
    version = 1
    needs = (LOOP,)
    sees_light_steps = True

    sightings: dict[str, Sighting[WrongGradient]] = field(default_factory=dict)

    def update(self, step: Step[None, None, None]) -> None:
        for rank, seen in step.observed(WrongGradient):
            note_sighting(self.sightings, f"{seen.function} {seen.source}", step.number, rank, seen)

    def findings(self) -> list[Candidate]:
        return [
            Candidate(sighting.finding("wrong_backward", sighting.first.function, _summary(sighting.first)))
            for sighting in self.sightings.values()
        ]


def _summary(seen: WrongGradient) -> str:
    return (
        f"{seen.function}.backward gives a wrong gradient for its input {seen.input}. Along a random direction it "
        f"gives a slope of {seen.backward:.4g}, where a finite difference in {seen.dtype} gives "
        f"{seen.finite_difference:.4g}. Correct its formula, and test it with torch.autograd.gradcheck"
    )
