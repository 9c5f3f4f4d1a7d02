"""Gathering the problems and caveats that came with a run's steps."""

from dataclasses import dataclass, field

from dumpline.diagnosis.rule import Rule, Step
from dumpline.model.verdict import Problem

MAX_PROBLEMS = 1_000
MAX_CAVEATS = 20


@dataclass
class StepProblems(Rule[None, None, None]):
    name = "step_problems"
    kinds = ()
    version = 1

    problems: list[Problem] = field(default_factory=list)
    unlisted: int = 0
    noted: list[str] = field(default_factory=list)

    def update(self, step: Step[None, None, None]) -> None:
        for summary in (summary for rank in step.ranks for summary in rank.entry.summaries):
            self._add(summary.problems)
            self.unlisted += summary.unlisted_problems
            self.noted = list(dict.fromkeys([*self.noted, *summary.caveats]))[:MAX_CAVEATS]
        if step.compared and step.compared.failure:
            reason = f"could not be compared across ranks: {step.compared.failure}"
            self._add([Problem(step.ranks[0].entry.location, reason)])

    def caveats(self) -> list[str]:
        return self.noted

    def _add(self, problems: list[Problem]) -> None:
        room = MAX_PROBLEMS - len(self.problems)
        self.problems += problems[:room]
        self.unlisted += len(problems[room:])
