"""From iteration folders to steps.

A folder is not a step. One can hold several launches of its graph, or a loop's many turns, and one launch can fill
the folders of several graphs. So each folder is split into visits, and visits are grouped by time.
"""

from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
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
    """When its first tensor was written, or 0 if that is unknown."""
    opening: Slot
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
        span, opening = range(start, stop), (first.op_type, first.op_name, first.output, first.slot)
        visits.append(Visit(folder, span, first.timestamp, opening, parameters_end, shared, size, content))

    for position, (timestamp, _, output, number, op_type, op_name, _, _) in enumerate(entries):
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


def by_start(
    visits: list[Visit], one_graph: bool, on_cpu: bool, ends: Mapping[int, list[int]] | None
) -> list[list[Visit]]:
    """The visits of each job that wrote into the folders, in order.

    A job counts its iterations upwards, so a lower number is a restart's. With several graphs a number can be lower
    for other reasons, but is never 0. `ends` are the times at which each step ended, if the job numbered the folders.
    """
    if not all(visit.start for visit in visits):
        return [visits]
    starts: list[list[Visit]] = [[]]
    for visit in sorted(visits, key=lambda each: (each.start, each.folder.number, each.folder.path, each.span.start)):
        if starts[-1]:
            last, number = starts[-1][-1], visit.folder.number
            if number != last.folder.number:
                again = number < last.folder.number and (number == 0 or one_graph or ends is not None)
            elif ends is not None:
                again = any(last.start <= end < visit.start for end in ends.get(number, ()))
            else:  # on the CPU, a lone graph's folder takes one launch, which its parameters end
                again = one_graph and on_cpu and last.parameters_end is not None and visit.opening[0] != PARAMETER
            starts += [[]] if again else []
        starts[-1].append(visit)
    return starts


def group(
    visits: Iterable[Visit], launched: Collection[str], counts_per_network: bool, true_steps: bool
) -> list[Launch]:
    """`launched` holds the graphs that have an order file, which a loop's subgraphs lack.

    `true_steps` says that the job numbered the folders itself, so that a step's launches share a number.
    """
    ordered = sorted(visits, key=lambda visit: (visit.start, visit.folder.number, visit.folder.path, visit.span.start))
    if ordered and not ordered[0].start:  # with a time unknown, the folder numbers are the better guide
        ordered.sort(key=lambda visit: visit.folder.number)
    rules = _Rules(ordered, launched, counts_per_network)
    launches: list[Launch] = []
    begins = _begins_step if true_steps else rules.begins_launch
    for visit in ordered:
        if not launches or begins(visit, launches[-1]):
            launches.append(Launch(max(visit.folder.number, launches[-1].step + 1 if launches else 0)))
        launches[-1].add(visit)
    return launches


def _begins_step(visit: Visit, current: Launch) -> bool:
    return visit.folder.number != current.visits[0].folder.number


class _Rules:
    def __init__(self, visits: list[Visit], launched: Collection[str], counts_per_network: bool) -> None:
        self._launched, self._counts_per_network = launched, counts_per_network
        firsts: dict[Folder, Visit] = {}
        repeated: set[Folder] = set()
        self._looping: set[Folder] = set()
        for visit in visits:
            if (first := firsts.setdefault(visit.folder, visit)) is not visit:
                repeated.add(visit.folder)
                # A second launch starts over and brings nothing new. A loop inside the graph repeats only a stretch.
                if first.opening not in visit.slots or not visit.slots <= first.slots:
                    self._looping.add(visit.folder)
        self._repeating = Counter(folder.graph for folder in repeated)

    def begins_launch(self, visit: Visit, current: Launch) -> bool:
        folder, first = visit.folder, current.visits[0].folder
        if folder.number != first.number:
            return True
        if current.parameters_end is not None:  # parameters are written last
            return visit.opening[0] != PARAMETER and visit.start > current.parameters_end
        roots = [graph for graph in current.graphs if graph in self._launched]
        if self._counts_per_network and roots and folder.graph in self._launched and folder.graph not in roots:
            return True
        if folder.graph != first.graph or folder in self._looping:
            return False
        if self._launched:
            return roots == [folder.graph]
        # After another network has run once, the first two launches of the next both land in folder 1.
        return folder.number == 1 and self._repeating[folder.graph] == 1
