"""Choosing the steps at which to look for a divergence."""

from dataclasses import dataclass, field

from dumpline.diagnosis.reader import Reader
from dumpline.diagnosis.rule import Candidate, Rule, Step
from dumpline.diagnosis.rules.divergence.agreement import ComparedStep
from dumpline.diagnosis.rules.divergence.first_step import first_divergence
from dumpline.diagnosis.rules.divergence.later_steps import new_divergence
from dumpline.model.verdict import Finding
from dumpline.results.records import Closed

WINDOW = 4
"""The earlier steps over which a tensor must have been equal."""


@dataclass(frozen=True, slots=True)
class Suspect:
    step: ComparedStep
    window: list[Closed]
    first: ComparedStep | None = None
    """If set, it is the suspect, and `step` is the one after it."""


@dataclass
class Divergence(Rule[None, Suspect, Finding | None]):
    """A tensor that should be equal on several ranks is not: the job declares it a replica, or it had been equal.

    **Why it matters.** The ranks now train different models, and a checkpoint holds only one of them.

    **Stays silent** for activations under data parallelism, for shards, for experts that DDP is told to ignore,
    for running statistics, for weights that are neither read nor trained, and for a step that the job cut short.

    **Try** to find what the odd ranks do that the others don't. If they do nothing else, suspect their hardware.

    **Evidence.** See [divergence](verdicts.md#divergence).
    """

    name = "divergence"
    kinds = ("divergence",)
    version = 2

    window: list[Closed] = field(default_factory=list)
    first: ComparedStep | None = None
    """The first compared step, until the second has come."""
    finding: Finding | None = None

    def update(self, step: Step[None, Suspect, Finding | None]) -> None:
        closed = step.compared
        if self.finding or not closed or closed.failure or any(rank.entry.is_cut_short for rank in step.ranks):
            return

        def compared() -> ComparedStep:
            return ComparedStep(closed, [rank.reference for rank in step.ranks])

        if self.first:
            self.finding = step.explain(Suspect(compared(), [], self.first))
        if not self.finding and self.window and closed.pattern not in ("", self.window[-1].pattern):
            self.finding = step.explain(Suspect(compared(), self.window))
        self.first = compared() if closed.pattern and not self.window else None
        self.window = [*self.window, closed][-WINDOW:]

    @staticmethod
    def explain(suspect: Suspect, reader: Reader) -> Finding | None:
        if suspect.first:
            finding = first_divergence(reader, suspect.first, suspect.step)
        else:
            finding = new_divergence(reader, suspect.window, suspect.step)
        entry = next((entry for entry in suspect.step.ranks if entry.rows), None) if finding else None
        return None if entry and any(facts.placement.local_sgd for facts in reader.step(entry).rows.facts) else finding

    def findings(self) -> list[Candidate]:
        return [Candidate(self.finding)] if self.finding else []

    def regroup(self) -> None:
        self.window, self.first = [], None
