"""Checkpointed calls that give other values when they are recomputed."""

from dataclasses import dataclass, field

from dumpline.diagnosis.rule import LOOP, Candidate, Rule, Step
from dumpline.diagnosis.sightings import Sighting, note_sighting
from dumpline.model.observations import Recomputed
from dumpline.model.verdict import Finding

WITH_STATE = 0.2
"""A module that moves its buffers on with each call, as spectral normalisation does, may differ by this much."""
LEAST_STEPS = 2


@dataclass
class RecomputeMismatch(Rule[None, None, None]):
    """A module inside an activation checkpoint is given, or returns, other values in the backward pass than it did in
    the forward pass: by more than 0.1%, or 5% in 16 bits. Or its dropout draws other random numbers.

    **Why it matters.** The gradients are then those of another function than the one that made the loss. If it happens
    only now and then, on one rank, the device may be computing wrongly.

    **Stays silent** for kernels that differ only in their rounding, and for the small drift of a module that has state.
    It compares 1,024 elements and the norm of each module's first tensor, and cannot see inside compiled code.

    **Try** `preserve_rng_state=True`, and take random numbers only from PyTorch's default generators. Keep counters and
    caches out of checkpointed code. If that is not it, test the device.

    **Evidence.** `node` is the first module that differs, and `side` says in what. `difference` is relative to the
    forward pass's values.
    """

    name = "recompute_mismatch"
    kinds = ("recompute_mismatch",)
    version = 1
    needs = (LOOP,)

    sightings: dict[str, Sighting[Recomputed]] = field(default_factory=dict)

    def update(self, step: Step[None, None, None]) -> None:
        for rank, seen in step.observed(Recomputed):
            if not seen.has_state or seen.difference > WITH_STATE:
                note_sighting(self.sightings, "", step.number, rank, seen)

    def findings(self) -> list[Candidate]:
        return [Candidate(_finding(sighting)) for sighting in self.sightings.values()]


def _finding(sighting: Sighting[Recomputed]) -> Finding:
    seen = sighting.first
    if seen.side == "random numbers":
        summary = f"{seen.module} draws other random numbers when it is recomputed"
    else:
        summary = f"The {seen.side} of {seen.module} differs by {100 * seen.difference:.3g}% when it is recomputed"
    summary += ", so the gradients are wrong. "
    if sighting.steps >= LEAST_STEPS or seen.side == "random numbers":
        summary += "Give the checkpoint preserve_rng_state=True, and keep other generators and counters out of it"
    else:
        summary += "It has happened at one step only, so test this rank's device"
    return sighting.finding("recompute_mismatch", seen.module, summary)
