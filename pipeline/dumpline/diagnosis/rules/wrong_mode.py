"""Training in eval mode, and dropout in evaluation."""

from dataclasses import dataclass, field

from dumpline.diagnosis.rule import LOOP, Candidate, Rule, Step
from dumpline.diagnosis.sightings import Sighting, and_others, note_sighting
from dumpline.model.observations import EvalDropout, EvalMode
from dumpline.model.phrases import counted
from dumpline.model.verdict import Finding

LEAST_STEPS = 3
EFFECT_STEPS = 16


@dataclass
class WrongMode(Rule[None, None, None]):
    """A module that had trained in train mode goes on training in eval mode for 3 steps or more. Or a module in eval
    mode applies dropout.

    **Why it matters.** In eval mode, dropout is off and normalisations use old statistics, so the job trains another
    model than it did. Dropout in evaluation makes the results worse, and different each time.

    **Stays silent** for frozen normalisations and frozen parts, for eval mode from the start, for a model with no layer
    that acts on the mode, for one that is in eval mode for only some of a step's calls, and for sampling and noise.
    Dropout whose line spells out `training=True` gives a note.

    **Try** `model.train()` after each evaluation. Give functional dropout `training=self.training`.

    **Evidence.** `source` is the call of `eval` or of the dropout. `layers` are those that act on the mode. Dropout has
    its `function` and `probability`.
    """

    name = "wrong_mode"
    kinds = ("wrong_mode",)
    version = 1
    needs = (LOOP,)
    sees_light_steps = True
    absorbs = ("exploding_values", "spike")

    modes: dict[str, Sighting[EvalMode]] = field(default_factory=dict)
    dropouts: dict[str, Sighting[EvalDropout]] = field(default_factory=dict)

    def update(self, step: Step[None, None, None]) -> None:
        for rank, mode in step.observed(EvalMode):
            known = self.modes.get(str(mode.source))
            if known and known.steps < LEAST_STEPS and known.last_step < step.number - 1:
                del self.modes[str(mode.source)]
            note_sighting(self.modes, str(mode.source), step.number, rank, mode)
        for rank, dropout in step.observed(EvalDropout):
            note_sighting(self.dropouts, str(dropout.source), step.number, rank, dropout)

    def findings(self) -> list[Candidate]:
        lasting = (sighting for sighting in self.modes.values() if sighting.steps >= LEAST_STEPS)
        return list(map(Candidate, [*map(_of_mode, lasting), *map(_of_dropout, self.dropouts.values())]))

    @staticmethod
    def absorb(cause: Finding, effect: Finding) -> Finding | None:
        return cause if "layers" in cause.evidence and 0 <= effect.step - cause.step <= EFFECT_STEPS else None


def _of_mode(sighting: Sighting[EvalMode]) -> Finding:
    seen = sighting.first
    summary = (
        f"{seen.module} had trained in train mode, and from step {sighting.step} it trains in eval mode, for "
        f"{counted(sighting.steps, 'step')} in all. That changes the layer{'s' * (len(seen.layers) > 1)} "
        f"{and_others(seen.layers, len(seen.layers), 'layer')}. "
        "Call train() after each evaluation"
    )
    return sighting.finding("wrong_mode", seen.module, summary)


def _of_dropout(sighting: Sighting[EvalDropout]) -> Finding:
    seen = sighting.first
    advice = "Pass dropout_p=0 unless self.training" if "attention" in seen.function else "Pass training=self.training"
    summary = (
        f"{seen.module} is in eval mode, and {seen.function} still drops {seen.probability:.0%} of its values. {advice}"
    )
    return sighting.finding("wrong_mode", seen.module, summary, "note" if seen.is_spelt_out else "warning")
