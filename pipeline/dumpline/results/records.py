"""What is stored of a run's ranks and steps.

Here, in the manifest and in notes, a later release may add fields with defaults. Anything else needs a new format.
"""

from dataclasses import dataclass, field
from typing import Annotated, Any

from dumpline.model.codec import BUILT_ONCE, digest
from dumpline.model.halts import Halt
from dumpline.model.origins import Origin
from dumpline.model.spans import Spans, to_numbers
from dumpline.model.totals import Number, Totals
from dumpline.model.verdict import CUT_SHORT, Problem
from dumpline.results.checks import Check, Memory, Reach, Watched
from dumpline.results.ignoring import IgnoreList

Coverage = list[tuple[Spans, Spans]]
"""Pairs of ranks and steps: each of those steps has exactly those ranks."""


@dataclass(frozen=True, slots=True)
class RunEntry:
    name: str
    id: str
    source: str
    """Where the first producer read the dump."""
    created: float
    shared: bool = False
    """Whether producers add to it, each its own ranks. Otherwise `analyze` made it, of the dump at `source`."""
    origin: Origin | None = None
    """That of the rank that made it, by which the job's other ranks know the run before anything else is stored."""


@dataclass(frozen=True, slots=True)
class CurvePoint:
    """What one part's tensors show of the curves. Only a recording has totals, which say more."""

    loss: Number | None = None
    loss_keys: tuple[str, ...] = ()
    """The keys of the nodes that give it."""
    doubt: int = 0
    """Of a step's parts, the one with the least has the loss."""
    lr: Number | None = None
    grad_norm: Number | None = None
    gradients: int = 0
    """How many went into that."""
    expected: int = 0
    """How many the whole step has. It is 0 if the dump doesn't say, and -1 if they give no norm."""


@dataclass(frozen=True, slots=True)
class Summary:
    """How measuring one part ended."""

    rows: int = 0
    layout: str = ""
    """Equal for segments that hold the same tensors in the same order."""
    non_finite: int = 0
    problems: list[Problem] = field(default_factory=list)
    unlisted_problems: int = 0
    caveats: list[str] = field(default_factory=list)
    retry: bool = False
    """Whether measuring the same files again could do better."""
    buried: bool = False
    overflows: list[str] | None = None
    """The nodes that the device's overflow records name. None if it wrote none."""
    failed: list[str] = field(default_factory=list)
    """The nodes whose kernels failed on the device."""
    rules: dict[str, Any] = field(default_factory=dict)
    """Each rule's summary of the rows, by its name and version. One that is missing is made from the segment."""
    totals: Totals | None = None
    in_batch: bool = False
    """True if its rows are in the segment of its part's batch."""
    point: CurvePoint | None = None


@dataclass(frozen=True, slots=True)
class Part:
    digest: str
    stamp: int
    """Tells apart two announcements of the same files, so that a key is never used again once it is deleted."""
    summary: Annotated[Summary, BUILT_ONCE] | None = None
    trimmed: bool = False
    """Whether its segment has only the rows that the step's other parts lack."""
    batch: str = ""
    """The batch of small parts whose descriptor has this one's."""


@dataclass(frozen=True, slots=True)
class RankStep:
    rank: int
    step: int
    stamp: int
    digest: str = ""
    location: str = ""
    graphs: dict[str, str] = field(default_factory=dict)
    parts: list[Part] = field(default_factory=list)
    attempt: str = ""
    listing: str = ""
    """What a scan knows it by, even under another number."""
    folders: list[str] = field(default_factory=list)
    """Those that it fills besides `location`."""
    pending: "list[RankStep]" = field(default_factory=list)
    """The step as later scans found it, oldest first. Each is measured, and then merged with this one."""

    @property
    def versions(self) -> "list[RankStep]":
        return [self, *self.pending]

    @property
    def can_merge(self) -> bool:
        return bool(self.pending) and self.measured and self.pending[0].measured

    @property
    def summaries(self) -> list[Summary]:
        return [part.summary for part in self.parts if part.summary]

    @property
    def rows(self) -> int:
        return sum(each.rows for each in self.summaries)

    @property
    def non_finite(self) -> int:
        return sum(each.non_finite for each in self.summaries)

    @property
    def measured(self) -> bool:
        return bool(self.parts) and all(part.summary for part in self.parts)

    @property
    def loss_point(self) -> CurvePoint | None:
        points = [summary.point for summary in self.summaries if summary.point and summary.point.loss_keys]
        return min(reversed(points), key=lambda point: point.doubt, default=None)

    @property
    def is_cut_short(self) -> bool:
        """Then its collectives may not have ended, and it says nothing of whether the ranks agree."""
        return any(problem.reason.startswith(CUT_SHORT) for each in self.summaries for problem in each.problems)

    @property
    def identity(self) -> str:
        """Changes whenever its rows may have."""
        return digest(self.rank, *(f"{p.digest}{p.stamp}{p.summary and p.summary.layout}" for p in self.parts))


@dataclass(frozen=True, slots=True)
class GraphFile:
    name: str
    hash: str
    path: str


@dataclass(frozen=True, slots=True)
class RankProblem:
    path: str
    reason: str
    step: int | None = None
    """The first that it concerns, if not all. It ceases to count once a restart has abandoned that step."""

    @property
    def problem(self) -> Problem:
        return Problem(self.path, self.reason)


@dataclass(frozen=True, slots=True)
class Rank:
    """One rank in one attempt."""

    rank: int
    stamp: int
    location: str
    graphs: list[GraphFile] = field(default_factory=list)
    problems: list[RankProblem] = field(default_factory=list)
    finished: bool = False
    saved_files: list[str] = field(default_factory=list)
    """The paths of the files that `save_graphs` wrote. Those that are parsed are among `graphs` too."""
    watched: bool = False
    """Whether a watcher follows it, and has yet to send its last steps."""
    watcher: str = ""
    """The id under which that watcher gives signs of life."""
    attempt: str = ""
    origin: Origin | None = None
    rotated: Spans = field(default_factory=list)
    """The steps that the recorder removed to make room before the run had them."""
    halt: Halt | None = None


@dataclass(slots=True)
class Roster:
    """An attempt's ranks."""

    ranks: dict[int, Rank] = field(default_factory=dict)
    expected: Spans = field(default_factory=list)

    @property
    def all_ranks(self) -> set[int]:
        """Those that are expected or have come."""
        return {*to_numbers(self.expected), *self.ranks}

    @property
    def graph_hashes(self) -> set[str]:
        return {file.hash for rank in self.ranks.values() for file in rank.graphs}


@dataclass(frozen=True, slots=True)
class Indexed:
    """How parsing one graph ended."""

    hash: str
    nodes: int = 0
    reasons: list[str] = field(default_factory=list)
    """What was wrong with the file."""
    retry: bool = False


@dataclass(frozen=True, slots=True)
class Closed:
    """How comparing one step's ranks ended."""

    step: int
    digest: str
    pattern: str = ""
    """Equal for steps at which the same tensors differ between the same ranks. Empty if none does."""
    failure: str = ""


@dataclass(slots=True)
class Catalog:
    """What is known of a run apart from its attempts."""

    graphs: dict[str, Indexed] = field(default_factory=dict)
    finished: int = 0
    """The stamp of the last announcement that finished the run."""
    reopened: int = 0
    watchpoints: dict[str, Watched] = field(default_factory=dict)
    memories: list[Memory] = field(default_factory=list)
    ignore: IgnoreList = field(default_factory=IgnoreList)

    @property
    def active(self) -> list[Watched]:
        """The watchpoints that have not been removed, by name."""
        return [each for _, each in sorted(self.watchpoints.items()) if each.group]

    @property
    def groups(self) -> dict[str, Reach]:
        return {each.group: each.reach for each in self.active}

    @property
    def members(self) -> dict[str, list[str]]:
        """The names in each group."""
        members: dict[str, list[str]] = {}
        for each in self.active:
            members.setdefault(each.group, []).append(each.name)
        return members

    @property
    def declared_finished(self) -> bool:
        return self.finished > self.reopened


@dataclass(slots=True)
class Page:
    """Consecutive steps of one attempt, each with all of its ranks."""

    steps: dict[int, dict[int, RankStep]] = field(default_factory=dict)
    closed: dict[int, Closed] = field(default_factory=dict)
    checks: dict[int, list[Check]] = field(default_factory=dict)
    sheet: str = ""
    """The key of the table of its light steps, which are not among `steps`."""
    light: Coverage = field(default_factory=list)

    @property
    def numbers(self) -> list[int]:
        """Those of all its steps, in order."""
        return sorted({*self.steps, *(step for _, steps in self.light for step in to_numbers(steps))})
