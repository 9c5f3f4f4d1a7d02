"""The answer about a run."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal

from dumpline.model.phrases import describe_status

Status = Literal["healthy", "fault", "incomplete"]
Severity = Literal["fault", "warning", "note"]

CUT_SHORT = "is cut short: the job raised"
"""How the reason begins for a step that its job did not finish."""
MAX_UNCHECKED = 4
"""So many rules that could not run are named in a sentence."""
NOT_CLOSED = "was not closed. Was the job killed, or is it still running?"
"""The reason for a recording that is open. The verdict adds the last step, so that a rank's record needn't change."""
PARTLY_SENT = "has been sent only in part. If nothing is still sending it, run the same command again"
LIGHT_CAVEAT = (
    "Some steps were recorded at the light level, which checks only the loss and the norms of gradients and weights"
)


@dataclass(frozen=True, slots=True, order=True)
class Problem:
    """Something that could not be read, or is missing."""

    path: str
    reason: str


@dataclass(frozen=True, slots=True)
class Finding:
    """One cause, at the place where it first shows."""

    kind: str
    """Each rule has its own, such as `non_finite`."""
    severity: Severity
    rank: int
    step: int
    node: str
    source: str | None
    summary: str
    evidence: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Unchecked:
    """A rule that could not run, since no step of the dump has what it needs."""

    rule: str
    needs: list[str]


@dataclass(frozen=True, slots=True)
class AttemptSummary:
    """One start of the job. Its steps are null until it has any results."""

    attempt: int
    ranks: list[int]
    first_step: int | None
    last_step: int | None
    abandoned_from: int | None
    """The first of its steps that the run's history doesn't follow."""


@dataclass(frozen=True, slots=True)
class Verdict:
    """A run's status, with its findings, most important first.

    `ranks` and `steps` are those with results. While `finished` is false, more may follow.
    `caveats` qualify the answer without changing the status. `attempts` has an entry for each start of the job.
    """

    run: str
    status: Status
    finished: bool
    ranks: list[int]
    steps: list[int]
    tensors: int
    findings: list[Finding]
    problems: list[Problem]
    caveats: list[str]
    attempts: list[AttemptSummary] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)

    def __repr__(self) -> str:
        names = [item.name for item in fields(self) if item.name not in ("run", "status")]
        details = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        return f"<Verdict {self.run!r} ({self.status_text}) {details}>"

    @property
    def faults(self) -> int:
        """How many of the findings are faults."""
        return sum(finding.severity == "fault" for finding in self.findings)

    @property
    def warnings(self) -> int:
        """How many of the findings are warnings."""
        return sum(finding.severity == "warning" for finding in self.findings)

    @property
    def status_text(self) -> str:
        """The status for people, such as "no fault, 2 warnings"."""
        return describe_status(self.status, self.faults, self.warnings)

    @property
    def unchecked_text(self) -> str:
        """A sentence on the rules that could not run. Empty if all could."""
        names = [unchecked.rule for unchecked in self.unchecked]
        rules = ", ".join(names) if len(names) <= MAX_UNCHECKED else f"{len(names)} rules, which the JSON lists"
        needs = " or ".join(dict.fromkeys(need for unchecked in self.unchecked for need in unchecked.needs))
        return f"Not checked, since the dump has no {needs}: {rules}" if rules else ""

    def to_dict(self) -> dict[str, Any]:
        """The document that `--json` prints."""
        return asdict(self)
