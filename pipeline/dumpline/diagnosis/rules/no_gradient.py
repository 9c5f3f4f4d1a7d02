"""Weights that the loss depends on, and that no gradient reaches."""

from dataclasses import dataclass, field

from dumpline.diagnosis.rule import LOOP, Candidate, Rule, Step
from dumpline.diagnosis.sightings import Sighting, and_others, note_sighting
from dumpline.model.observations import CutGradient, MendedGradient
from dumpline.model.verdict import Finding, Severity

_CUTS = {
    "checkpoint": (
        "a reentrant checkpoint has no input that requires a gradient",
        "Pass use_reentrant=False, or make its input require a gradient",
    ),
    "no_grad": ("it is computed under no_grad", "If that is meant, turn requires_grad off"),
    "data": (".data cuts it from the graph", "Pass the tensor itself on"),
    "detach": (
        "detach() cuts it from the graph",
        "Pass the tensor itself on, or turn requires_grad off if that is meant",
    ),
}


@dataclass
class NoGradient(Rule[None, None, None]):
    """An optimizer holds a trainable weight, what that weight computes goes on into a trained layer or into the loss's
    prediction, and no gradient has ever come back to it. Under `no_grad`, which is seldom an accident, it is a note.

    **Why it matters.** That part of the model stays as it began, while the rest learns to work round it.

    **Stays silent** for teachers and stop-gradient targets, for modules in eval mode, for idle experts, for a head
    whose result is not used, and for weights that get a gradient later or change without one.

    **Try** to take out the `detach`, or the new tensor that was made of the old one's values. Give a checkpoint
    `use_reentrant=False`.

    **Evidence.** `source` is where autograd lost track, and `how` the function there. `weights` are cut off, and
    `reader` is the weight or loss that reads their result.
    """

    name = "no_gradient"
    kinds = ("no_gradient",)
    version = 1
    needs = (LOOP,)
    sees_light_steps = True

    sightings: dict[str, Sighting[CutGradient]] = field(default_factory=dict)

    def update(self, step: Step[None, None, None]) -> None:
        for rank, seen in step.observed(CutGradient):
            note_sighting(self.sightings, f"{seen.how} {seen.source}", step.number, rank, seen)
        if mended := {seen.weight for _, seen in step.observed(MendedGradient)}:
            self.sightings = {key: one for key, one in self.sightings.items() if one.first.weights[0] not in mended}

    def findings(self) -> list[Candidate]:
        return [Candidate(_finding(sighting)) for sighting in self.sightings.values()]


def _finding(sighting: Sighting[CutGradient]) -> Finding:
    seen = sighting.first
    cause, advice = _CUTS.get(
        seen.how, (f"{seen.how}() makes a tensor with no history of it", "Pass the tensor itself on")
    )
    weights = and_others(seen.weights, seen.count)
    summary = f"No gradient reaches {weights}, although {seen.reader} is trained on the result: {cause}. {advice}"
    severity: Severity = "note" if seen.how == "no_grad" else "warning"
    return sighting.finding("no_gradient", seen.weights[0], summary, severity, seen.since)
