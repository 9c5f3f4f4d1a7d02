"""What a rule provides, and what it is given. docs/development.md walks through adding one."""

from abc import ABC
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Generic, Literal, TypeVar

from dumpline.diagnosis.reader import Reader, reference_to
from dumpline.diagnosis.rows import Rows
from dumpline.diagnosis.totals import Kind, StepTotals
from dumpline.model.halts import Halts
from dumpline.model.verdict import Finding
from dumpline.results.checks import Check
from dumpline.results.records import Closed, RankStep

Need = Literal["weights", "activations", "gradients", "record of the training loop"]
LOOP: Need = "record of the training loop"
"""The recorder's totals and observations."""

Summary = TypeVar("Summary")
Suspect = TypeVar("Suspect")
Explanation = TypeVar("Explanation")


@dataclass
class RankSummary(Generic[Summary]):
    """What is known of one rank's step without reading its rows."""

    entry: RankStep
    parts: list[Summary | None]
    """What `summarize` gave for each of the entry's parts. Most steps have one, and a large step several."""
    has_nan: bool
    """True if any tensor holds NaN or +Inf."""

    @property
    def rank(self) -> int:
        return self.entry.rank

    @property
    def summaries(self) -> list[Summary]:
        return [summary for summary in self.parts if summary is not None]

    @property
    def is_whole(self) -> bool:
        return not any(summary.problems for summary in self.entry.summaries)

    @cached_property
    def reference(self) -> RankStep:
        """What a state or a suspect keeps, so that `explain` can read this step."""
        return reference_to(self.entry)


@dataclass(frozen=True)
class Step(Generic[Summary, Suspect, Explanation]):
    number: int
    ranks: list[RankSummary[Summary]]
    """In order, those that have the facts that the rule needs. Unless it `sees_light_steps`, there is at least one."""
    totals: StepTotals | None
    """None if the recorder did not make the dump."""
    compared: Closed | None
    """Names the step's agreement, once its ranks have been compared."""
    checks: list[Check]
    """Those of the watchpoints."""
    explain: Callable[[Suspect], Explanation]
    """Calls the rule's `explain`, unless the runner remembers the answer."""

    def observed(self, kind: type[Kind]) -> list[tuple[int, Kind]]:
        """The recorder's observations of one kind, each with its rank."""
        return self.totals.observed(kind) if self.totals else []


@dataclass(frozen=True, slots=True)
class Candidate:
    """A finding, before it has been held against those of the other rules."""

    finding: Finding
    may_be_harmless: bool = False
    """True for a fault that is one only because the dump doesn't show otherwise. It ranks after the others."""
    only_as_cause: bool = False
    """True if it is told only as part of a fault that it led to."""


class Rule(ABC, Generic[Summary, Suspect, Explanation]):
    """A rule is a dataclass, whose fields are its state after the steps that it has seen.

    The state and the three types are stored as JSON, so they are made of dataclasses and plain values. The docstring
    becomes the rule's section of docs/findings.md.
    """

    name: ClassVar[str]
    kinds: ClassVar[tuple[str, ...]]
    """Those of its findings."""
    version: ClassVar[int]
    """Raise it with any change to the rule. Stored runs are then replayed, for this rule alone."""
    needs: ClassVar[tuple[Need, ...]] = ()
    sees_light_steps: ClassVar[bool] = False
    """If so, it is also given the steps that have only totals."""
    absorbs: ClassVar[tuple[str, ...]] = ()
    """The names of the rules whose findings can be effects of this one's."""

    @staticmethod
    def summarize(rows: Rows) -> Summary | None:
        """A few numbers for one part of a rank's step. It runs on the workers for every part, so it must be quick."""
        return None

    def update(self, step: Step[Summary, Suspect, Explanation]) -> None:
        """Takes in the next step. It reads no rows, and has `step.explain` look into what it suspects."""

    @staticmethod
    def explain(suspect: Suspect, reader: Reader) -> Explanation:
        """Reads the steps that the suspect names. The same suspect must always get the same answer."""
        raise NotImplementedError("The rule has a suspect, and no explain.")

    def findings(self) -> list[Candidate]:
        return []

    @staticmethod
    def judge(halts: Halts) -> list[Candidate]:
        """What it finds in where the attempt's ranks have stopped, which is no part of any step."""
        return []

    def caveats(self) -> list[str]:
        return []

    def gaps(self) -> list[str]:
        """What the dump lacks, so that the run cannot be called healthy. Each reads on from the dump's path."""
        return []

    def regroup(self) -> None:
        """The job has come back with other ranks, and may share its weights and data out in another way."""

    @staticmethod
    def absorb(cause: Finding, effect: Finding) -> Finding | None:
        """The cause as it is told with this effect, or None if it doesn't explain it."""
        return cause if cause.step <= effect.step else None
