"""From iteration folders to steps.

A folder is not a step. One can hold several launches of its graph, or a loop's many turns, and one launch can fill
the folders of several graphs. So each folder is split into visits, and visits are grouped by time.
"""

from array import array
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from dumpline.formats.mindspore.entries import PARAMETER, Entry
from dumpline.model.codec import digest

Slot = tuple[str, str, bool, int]
"""An operator's type and name, whether this is an output, and its number."""


@dataclass(frozen=True, slots=True)
class Folder:
    path: str
    graph: str
    number: int


@dataclass(frozen=True, slots=True)
class Visit:
    """One pass through a graph: a run of a folder's entries in which nothing repeats."""

    folder: Folder
    span: range
    start: int
    has_operators: bool
    parameters_end: int | None
    slots: frozenset[Slot]
    size: int
    """The bytes in its tensor files."""
    digest: str


@dataclass(slots=True)
class Launch:
    step: int
    visits: list[Visit] = field(default_factory=list)
    graphs: set[str] = field(default_factory=set)
    parameters_end: int | None = None

    def add(self, visit: Visit) -> None:
        self.visits.append(visit)
        self.graphs.add(visit.folder.graph)
        if visit.parameters_end is not None:
            self.parameters_end = max(visit.parameters_end, self.parameters_end or 0)

    @property
    def outline(self) -> list[tuple[str, frozenset[Slot], int]]:
        """Equal for two launches that wrote the same tensors at the same sizes."""
        return [(visit.folder.graph, visit.slots, visit.size) for visit in self.visits]


def split(folder: Folder, entries: list[Entry], known: dict[frozenset[Slot], frozenset[Slot]]) -> list[Visit]:
    """`known` lets the visits of every step share one copy of their slots."""
    visits: list[Visit] = []
    slots: set[Slot] = set()
    start, parameters_end = 0, None

    def close(stop: int) -> None:
        names, sizes, times = zip(*[entry.file for entry in entries[start:stop]], strict=True)
        content = digest(folder.path, start, "\0".join(names), array("q", sizes + times).tobytes())
        first, frozen = entries[start], frozenset(slots)
        size = 0 if first.line else sum(sizes)
        shared = known.setdefault(frozen, frozen)
        span = range(start, stop)
        visits.append(
            Visit(folder, span, first.timestamp, first.op_type != PARAMETER, parameters_end, shared, size, content)
        )

    for position, (timestamp, _, output, number, op_type, op_name, _) in enumerate(entries):
        slot = (op_type, op_name, output, number)
        if slot in slots or (parameters_end is not None and op_type != PARAMETER and timestamp > parameters_end):
            close(position)
            start, parameters_end, slots = position, None, set()
        slots.add(slot)
        if op_type == PARAMETER:
            parameters_end = timestamp
    if entries:
        close(len(entries))
    return visits


def group(visits: Iterable[Visit], launched: Collection[str]) -> list[Launch]:
    """`launched` holds the graphs that have an order file, which a loop's subgraphs lack."""
    ordered = sorted(visits, key=lambda visit: (visit.start, visit.folder.number, visit.folder.path, visit.span.start))
    repeats = Counter(visit.folder for visit in ordered)
    repeating = Counter(folder.graph for folder, count in repeats.items() if count > 1)
    launches: list[Launch] = []
    for visit in ordered:
        if not launches or _begins_launch(visit, launches[-1], launched, repeating):
            launches.append(Launch(max(visit.folder.number, launches[-1].step + 1 if launches else 0)))
        launches[-1].add(visit)
    return launches


def _begins_launch(visit: Visit, current: Launch, launched: Collection[str], repeating: Counter[str]) -> bool:
    folder, first = visit.folder, current.visits[0].folder
    if folder.number != first.number:
        return True
    if current.parameters_end is not None:  # parameters are written last
        return visit.has_operators and visit.start > current.parameters_end
    if folder.graph != first.graph:
        return False
    if launched:
        return [graph for graph in current.graphs if graph in launched] == [folder.graph]
    # After another network has run once, the first two launches of the next both land in folder 1.
    return folder.number == 1 and repeating[folder.graph] == 1
