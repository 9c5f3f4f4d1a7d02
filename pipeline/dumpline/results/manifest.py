"""A run's manifest, and its references to pages, attempts and checkpoints."""

from dataclasses import dataclass, field
from typing import Literal

from dumpline.model.spans import NEVER, Spans, united
from dumpline.model.tags import Tag
from dumpline.model.verdict import Finding, Problem, Unchecked
from dumpline.results.attempts import Attempt
from dumpline.results.checks import Counts
from dumpline.results.records import Coverage
from dumpline.results.tiling import Lane

Ending = Literal["closed", "cut off"]
"""A job is cut off if some rank raised, or its heartbeat stopped before its recorder was closed."""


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
    ignored_faults: list[Finding] = field(default_factory=list)
    """Those that are turned off. They are kept so that they can be turned on again after their steps are abandoned."""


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
    """Those of its conclusion, with any that are turned off."""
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
    ignored_faults: list[Finding] = field(default_factory=list)
    withdrawn: list[Finding] = field(default_factory=list)
    """The last few stalls that the findings have had, and have no more."""
    heard: float = 0.0
    """When the job last gave a sign of life."""
    ending: Ending | None = None
    """How the job ended, once every rank has."""
    tags: dict[str, Tag] = field(default_factory=dict)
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
