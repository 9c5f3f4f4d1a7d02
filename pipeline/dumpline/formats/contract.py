"""What a format provides: a scanner, which runs in the producer, and a reader, which runs in a worker."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from dumpline.blobs.source import Source
from dumpline.graph.dataflow import Dataflow
from dumpline.model.artifacts import Artifact
from dumpline.model.halts import Halt
from dumpline.model.origins import Origin
from dumpline.model.spans import Spans
from dumpline.model.tensors import Batch, Caveat, Failures, Overflows, Record, Unmeasured
from dumpline.model.totals import Totals
from dumpline.model.verdict import Problem

T = TypeVar("T")


class Memo:
    """Lets whoever scans a dump again and again skip the folders that haven't changed. This one skips nothing."""

    watching = False
    """Whether the job may still be writing. If not, nobody asks whether a step is whole."""

    is_partial = False
    """Whether listings leave out older steps. A scanner then needn't read the whole of a file that lists them."""

    def __init__(self) -> None:
        self.shared: dict[Any, Any] = {}
        """Where a scanner keeps one copy of what many folders have in common."""

    def recall(self, path: str, look: Callable[[str], T]) -> T:
        """`look(path)`, or what it gave last time. A path is always looked at in the same way."""
        return look(path)


@dataclass(frozen=True, slots=True)
class FoundGraph:
    name: str
    """The dump's own name for it."""
    hash: str
    artifact: Artifact


@dataclass(frozen=True, slots=True)
class FoundStep:
    step: int
    digest: str
    """Changes whenever the parts would."""
    location: str
    parts: Callable[[], list[Artifact]]
    """Called only for a step that is new or changed."""
    whole: bool
    """Whether the files show that the job has finished writing it."""
    listing: str = ""
    """What it can be known by under any number, if `digest` can change while its files stay."""
    folders: tuple[str, ...] = ()
    """Those that it fills besides `location`."""
    written: int = 0
    """When its last file was, in nanoseconds, in the formats that a restart writes over."""
    files: tuple[str, ...] = ()
    """Its files, where it has no folder of its own."""
    urgent: bool = False
    """True if the job has kept values of it, as the recorder does of a fault."""


@dataclass(frozen=True, slots=True)
class FoundWindow:
    """A file of light steps, which have totals and no tensors."""

    path: str
    steps: Spans
    is_full: bool
    read: Callable[[Spans], Iterator[tuple[int, Totals]]]
    """Gives those of its steps, in order. Raises DumpChanged."""


@dataclass(frozen=True, slots=True)
class FoundRank:
    """One start of one rank. Only some formats can tell a rank's starts apart."""

    rank: int
    location: str
    graphs: list[FoundGraph] = field(default_factory=list)
    steps: list[FoundStep] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    saved_files: list[str] = field(default_factory=list)
    """The paths of the files that `save_graphs` wrote. Those that are parsed are among `graphs` too."""
    absences: dict[Problem, list[str]] = field(default_factory=dict)
    """Those of the problems that only say that files are missing, each with the locations of their steps."""
    steps_of: dict[Problem, int] = field(default_factory=dict)
    """The first step that a problem concerns, where its path doesn't show it."""
    origin: Origin | None = None
    lost_status: Problem | None = None
    """That one of its problems which says that the file with its origin has gone."""
    shipped_by: Origin | None = None
    """That of the job that is writing it, where the dump itself has no record of its starts."""
    began: int = 0
    """With no origin, when its first tensor was written, in nanoseconds. 0 if the dump doesn't say."""
    later_starts: int = 0
    """How many of the rank's starts follow this one in the dump."""
    held_back: list[int] = field(default_factory=list)
    """The steps that are there, and that a watcher has left out for now."""
    rotated: Spans = field(default_factory=list)
    """The steps that were removed on purpose, to make room."""
    windows: list[FoundWindow] = field(default_factory=list)
    blocks: list[str] = field(default_factory=list)
    """The names of the groups of blocks whose norms its light steps have."""
    halt: Halt | None = None
    tags: dict[str, str] = field(default_factory=dict)


class Dump(Protocol):
    """One job's files, in one format."""

    def expected_ranks(self) -> list[int]:
        """The ranks that the files show the job to have had, present or not."""

    def scan(self) -> Iterator[FoundRank]:
        """Each rank that is present, in order, and each of its starts, with their steps in order."""


Item = Record | Batch | Overflows | Failures | Unmeasured | Problem | Caveat | Totals
Reader = Callable[[Artifact, Source, Mapping[str, Dataflow]], Iterator[Item]]
"""Yields a part's tensors in execution order. The mapping holds those of the step's graphs that could be parsed."""
