"""The notes that producers and stages leave for the writer of a run's manifest."""

from dataclasses import dataclass, field

from dumpline.model.spans import Spans
from dumpline.model.tags import Tag
from dumpline.model.totals import Totals
from dumpline.results.attempts import Attempt
from dumpline.results.checks import Linked, Watched
from dumpline.results.ignoring import IgnoreList
from dumpline.results.manifest import AttemptRef, Conclusion, Diagnosed
from dumpline.results.records import Closed, Indexed, Part, Rank, RankStep
from dumpline.results.tiling import Compacted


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
    ignore: IgnoreList | None = None
    tags: dict[str, Tag] = field(default_factory=dict)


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
