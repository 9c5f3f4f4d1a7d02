"""The stored documents. A later release may add fields with defaults; anything else needs a new format version."""

from dataclasses import dataclass, field
from typing import Any, Literal

from dumpline.model.codec import digest
from dumpline.model.origins import Origin
from dumpline.model.spans import NEVER, Spans, to_numbers, united
from dumpline.model.totals import Totals
from dumpline.model.verdict import CUT_SHORT, Finding, Problem, Unchecked
from dumpline.results.attempts import Attempt
from dumpline.results.checks import Check, Counts, Linked, Memory, Reach, Watched
from dumpline.results.tiling import Compacted, Lane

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
    rules: dict[str, Any] = field(default_factory=dict)
    """Each rule's summary of the rows, by its name and version. One that is missing is made from the segment."""
    totals: Totals | None = None
    in_batch: bool = False
    """True if its rows are in the segment of its part's batch."""


@dataclass(frozen=True, slots=True)
class Part:
    digest: str
    stamp: int
    """Tells apart two announcements of the same files, so that a key is never used again once it is deleted."""
    summary: Summary | None = None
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
class Measured:
    step: int
    rank: int
    part: Part


@dataclass(frozen=True, slots=True)
class Merged:
    """How holding a rank's step against a later version of it ended."""

    step: int
    rank: int
    stamp: int
    """That of the later version."""
    parts: list[Part]
    """Those that the step has from now on."""
    changed: bool = False
    """Whether some tensor now has other values, so that the earlier rows must be kept apart."""


@dataclass(frozen=True, slots=True)
class Closed:
    """How comparing one step's ranks ended."""

    step: int
    digest: str
    pattern: str = ""
    """Equal for steps at which the same tensors differ between the same ranks. Empty if none does."""
    failure: str = ""


@dataclass(frozen=True, slots=True)
class Window:
    """A note from a producer: light steps of one attempt, in columns. They need no measuring."""

    attempt: str
    blocks: dict[int, list[str]] = field(default_factory=dict)
    """By rank, the names of the groups of blocks."""
    steps: list[int] = field(default_factory=list)
    ranks: list[int] = field(default_factory=list)
    totals: list[Totals] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Announcement:
    """A note from a producer."""

    stamp: int
    ranks: list[Rank] = field(default_factory=list)
    steps: list[RankStep] = field(default_factory=list)
    expected: Spans = field(default_factory=list)
    attempt: Attempt | None = None
    """The one whose ranks `expected` adds to."""
    finishes: bool = False
    reopens: bool = False
    """Whether it takes back every finish up to its stamp."""
    watchpoints: list[Watched] = field(default_factory=list)
    recheck: list[str] = field(default_factory=list)
    """Groups of watchpoints whose checks are to be made again, where a file was missing or a job was given up."""


@dataclass(slots=True)
class Catalog:
    """What is known of a run apart from its attempts."""

    graphs: dict[str, Indexed] = field(default_factory=dict)
    finished: int = 0
    """The stamp of the last announcement that finished the run."""
    reopened: int = 0
    watchpoints: dict[str, Watched] = field(default_factory=dict)
    memories: list[Memory] = field(default_factory=list)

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


@dataclass(frozen=True, slots=True)
class Tally:
    """What a page holds, in brief."""

    tensors: int = 0
    parts: int = 0
    waiting: int = 0
    """Parts with no result."""
    oldest: int = 0
    """The stamp of the part that has waited longest."""
    coverage: Coverage = field(default_factory=list)
    """Of all that was announced."""
    measured: tuple[Spans, Spans] = field(default_factory=lambda: ([], []))
    """The ranks and the steps that have any rows."""
    to_close: list[tuple[int, str]] = field(default_factory=list)
    to_check: int = 0
    non_finite: int = 0
    """Tensors that hold NaN or Inf."""
    to_merge: list[tuple[int, int, int]] = field(default_factory=list)
    """The step, rank and stamp of each later version that is ready to be merged."""
    patient_until: int = 0
    """When a step that lacks some ranks is to be compared without them, in nanoseconds. 0 if none waits."""
    light: Coverage = field(default_factory=list)
    may_improve: bool = True
    """False if no job of it is worth another try."""

    @property
    def reached(self) -> tuple[Spans, Spans]:
        """The ranks and the steps that have rows, or are light."""
        ranks, steps = ([*self.measured[at], *(span for pair in self.light for span in pair[at])] for at in (0, 1))
        return united(ranks), united(steps)

    @property
    def queued(self) -> int:
        return self.waiting + len(self.to_close) + self.to_check + len(self.to_merge)

    @property
    def last_step(self) -> int:
        return max((steps[-1][1] for _, steps in self.coverage), default=0)


@dataclass(frozen=True, slots=True)
class PageRef:
    """Names a page, or a volume of consecutive pages. A volume's tally is that of them all."""

    first: int
    """The page holds the steps from this one up to the next page's first."""
    key: str
    checkpoint: str = ""
    """In a run with watchpoints, the key of their plan as it stood after this page. It can be made again."""
    tally: Tally = field(default_factory=Tally)
    attempt: str = ""
    sheet: str = ""
    height: int = 0
    """0 for a page, 1 for a volume of pages, 2 for a volume of such volumes, and so on."""
    count: int = 1
    """The number of pages."""

    @property
    def place(self) -> str:
        """Stays the same while the page grows."""
        return f"{self.attempt}:{self.first}:{self.height}"

    @property
    def last(self) -> int:
        return max(self.first, self.tally.last_step)


@dataclass(frozen=True, slots=True)
class Layer:
    """A table of an attempt's curves across ranks, with a row for each of some steps."""

    key: str
    rows: int


@dataclass(frozen=True, slots=True)
class Conclusion:
    """What the verdict says of an attempt, with the steps that it resumed."""

    findings: list[Finding] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    watchpoints: dict[str, Counts] = field(default_factory=dict)
    unread_watchpoints: list[str] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class AttemptRef:
    attempt: Attempt
    roster: str = ""
    abandoned: list[PageRef] = field(default_factory=list)
    """Its pages that are not in the run's history."""
    base: str = ""
    """The key of the checkpoint from which its plan carried on."""
    conclusion: str = ""
    """A key. The latest attempt has none, since the manifest speaks for it."""
    concluded_from: str = ""
    """A digest of all that went into that."""
    faults: list[Finding] = field(default_factory=list)
    """Those of its conclusion."""
    unread: list[Problem] = field(default_factory=list)
    """One of the problems of its abandoned steps, if they have any."""
    unplanned: int = NEVER
    """The step from which the checks of its watchpoints have yet to be planned."""
    rechecked: list[str] = field(default_factory=list)
    """The groups whose checks that planning is to ask for again."""
    curves: list[Layer] = field(default_factory=list)
    """A later layer's row for a step takes the place of an earlier one's."""


@dataclass(frozen=True, slots=True)
class CheckpointRef:
    """The rules as they stood after a page. It can be made again."""

    key: str
    page: str
    """The key of the page as it then was."""
    before: str
    """A digest of all pages before it."""
    inputs: str
    """The same, with the page."""
    rules: str
    """A digest of their names and versions."""


@dataclass(frozen=True, slots=True)
class Diagnosed:
    """How far the diagnosis has come."""

    revision: int = -1
    """That of the manifest which it read."""
    rules: str = ""
    checkpoints: dict[str, CheckpointRef] = field(default_factory=dict)
    """By the place of their page. A volume has one if all of its pages have."""
    is_whole: bool = True
    """False while pages are left for another job, and the findings are older than the checkpoints."""
    steps: Spans = field(default_factory=list)
    """Those of the history that had results when the findings were made."""
    frontier: tuple[str, int] | None = None
    """The attempt and step at which the next job carries on. No volume may hold that step."""


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """How one diagnose job ended."""

    diagnosed: Diagnosed
    """With only the checkpoints that are new."""
    written: list[str]
    """The keys of the objects that it made."""
    concluded: list[AttemptRef]
    """The earlier attempts that have new conclusions."""
    conclusion: Conclusion | None
    """That of the run. None if pages are left for another job."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """A note from a stage. One of the results is set."""

    indexed: Indexed | None = None
    measured: Measured | None = None
    closed: Closed | None = None
    linked: Linked | None = None
    compacted: Compacted | None = None
    merged: Merged | None = None
    diagnosis: Diagnosis | None = None
    batch: list[Measured] = field(default_factory=list)
    attempt: str = ""


@dataclass(frozen=True, slots=True)
class Manifest:
    name: str
    source: str
    revision: int = 0
    updated: float = 0.0
    catalog: str = ""
    pages: list[PageRef] = field(default_factory=list)
    """The run's history: the latest attempt, after the steps of those that it resumed."""
    attempts: list[AttemptRef] = field(default_factory=list)
    """In order."""
    watchers: dict[str, Spans] = field(default_factory=dict)
    """By id, the ranks of each watcher that has yet to send its last steps."""
    finished: bool = False
    changed: int = -1
    """The last revision that brought something which the diagnosis must see."""
    diagnosed: Diagnosed = field(default_factory=Diagnosed)
    indexing: int = 0
    """Graphs with no result."""
    findings: list[Finding] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    watchpoints: dict[str, Counts] = field(default_factory=dict)
    unread_watchpoints: list[str] = field(default_factory=list)
    """Those for which a file was missing or a job was given up."""
    unchecked: list[Unchecked] = field(default_factory=list)
    lanes: list[Lane] = field(default_factory=list)
    retired: list[str] = field(default_factory=list)
    """Objects and folders that this revision no longer names. Its writer deletes them, and so does the next."""
    format: Literal[2] = field(kw_only=True)
    """A later release raises it to keep this one from a single run, whose new fields a rewrite would drop."""

    @property
    def all_pages(self) -> list[PageRef]:
        return [*self.pages, *(page for ref in self.attempts for page in ref.abandoned)]

    @property
    def own_pages(self) -> dict[str, list[PageRef]]:
        """By the attempt's name, and in order."""
        pages: dict[str, list[PageRef]] = {ref.attempt.name: [] for ref in self.attempts}
        for page in self.all_pages:
            pages[page.attempt].append(page)
        return pages

    @property
    def index_keys(self) -> set[str]:
        """The objects in `index/` that it names itself."""
        of_pages = (key for page in self.all_pages for key in (page.key, page.checkpoint, page.sheet))
        of_attempts = (key for ref in self.attempts for key in (ref.roster, ref.conclusion))
        layers = (layer.key for ref in self.attempts for layer in ref.curves)
        checkpoints = (ref.key for ref in self.diagnosed.checkpoints.values())
        return {self.catalog, *of_pages, *of_attempts, *layers, *checkpoints} - {""}

    @property
    def may_have_hits(self) -> bool:
        """The watchpoints' totals come with the diagnosis, and so can lag behind their checks."""
        lagging = self.is_undiagnosed and any(page.checkpoint for page in self.pages)
        return lagging or any(counts.hits for counts in self.watchpoints.values())

    @property
    def undiagnosed_pages(self) -> list[PageRef]:
        """Those whose steps may yet bring a finding."""
        seen = {ref.page for ref in self.diagnosed.checkpoints.values() if self.diagnosed.is_whole}
        return [page for page in self.all_pages if page.key not in seen] if self.is_undiagnosed else []

    @property
    def is_undiagnosed(self) -> bool:
        """True if its findings and problems are those of an earlier revision."""
        return self.diagnosed.revision < self.changed

    @property
    def is_unplanned(self) -> bool:
        return any(ref.unplanned < NEVER for ref in self.attempts)

    @property
    def waiting(self) -> int:
        """Jobs whose results are still to come."""
        queued = sum(page.tally.queued for page in self.all_pages)
        return self.indexing + self.is_undiagnosed + self.is_unplanned + queued
