"""A text graph's lines, gathered into subgraphs and statements. Nothing is resolved yet."""

import io
import re
from dataclasses import dataclass, field

from dumpline.errors import BadFile
from dumpline.formats.mindspore.source_lines import frame_in
from dumpline.graph.checks import Problems, quote
from dumpline.graph.stacks import Frame

PARAMETER = re.compile(r"%para(\d{1,9})_(.*)", re.DOTALL)

_ENTRY = re.compile(r"#( ?)IR entry *: @(.*)")
_TOTAL = re.compile(r"# ?Total subgraphs? *: (\d{1,9})")
_NODE = re.compile(r" {2,4}%(\d{1,9})\((.*?)\) = (.*)")
_NAME = re.compile(r"# ?(?:(full)name[ _]with[ _])?scope: \((.*)\)", re.IGNORECASE)
_DETAIL = re.compile(r" {4,}([:#].*)")


@dataclass(slots=True)
class Statement:
    line: int
    number: str
    """Empty for a Return."""
    label: str
    text: list[str]
    """From the callee on. A string or a tensor can take several lines."""
    types: str = ""
    name: str = ""
    scope: str | None = None
    stacks: list[list[Frame]] = field(default_factory=lambda: [[]])
    """Its own, then those of the operators that it was derived from."""


@dataclass(slots=True)
class Subgraph:
    line: int
    name: str
    parameters: list[tuple[str, str]]
    """The number and label of each."""
    parameter_types: str
    statements: list[Statement] = field(default_factory=list)
    returns: Statement | None = None


@dataclass(slots=True)
class Listing:
    entry: str = ""
    innermost_first: bool = False
    parameters: list[tuple[str, str, str]] = field(default_factory=list)
    """The number, name and type of each of the entry graph's."""
    subgraphs: list[Subgraph] = field(default_factory=list)


def read_listing(data: bytes, problems: Problems) -> Listing:
    reader = _Reader(problems)
    lines = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig", errors="replace", newline="\n")
    for number, line in enumerate(lines, 1):
        reader.take(number, line.rstrip("\r\n"))
    return reader.finish()


class _Reader:
    def __init__(self, problems: Problems) -> None:
        self.listing = Listing()
        self.problems = problems
        self.total: int | None = None
        self.parameter_types = ""
        self.subgraph: Subgraph | None = None
        self.statement: Statement | None = None
        self.unfinished = False
        """Whether the last line was a statement's own text, which the next may continue."""

    def take(self, number: int, line: str) -> None:
        if line.startswith("subgraph @"):
            self._open(number, line)
        elif self.subgraph is None:
            self._outside(number, line)
        elif detail := _DETAIL.match(line):
            self.unfinished = False
            if self.statement:
                _add_detail(self.statement, detail[1])
        elif node := _NODE.match(line):
            self.statement, self.unfinished = Statement(number, node[1], node[2], [node[3]]), True
            self.subgraph.statements.append(self.statement)
        elif line.startswith("  Return("):
            self.statement, self.unfinished = Statement(number, "", "", [line[2:]]), True
            self.subgraph.returns = self.statement
        elif self.statement and self.unfinished and (line != "}" or len(self.statement.text) > 1):
            self.statement.text.append(line)
        elif line.rstrip() == "}":
            self._close(number)
        elif line.strip() and not line.lstrip().startswith("#"):
            self.statement = None
            self.problems.add(f"line {number:,} is broken: {quote(line)}")

    def finish(self) -> Listing:
        listing = self.listing
        if not listing.subgraphs:
            what = "is cut short: it has a header but no subgraph"
            raise BadFile(what if listing.entry else "is not a MindSpore text graph: no line begins with 'subgraph @'")
        if self.subgraph:
            self.problems.add(f"is cut short in the subgraph that begins at line {self.subgraph.line:,}")
        if self.total not in (None, len(listing.subgraphs)):
            self.problems.add(f"holds {len(listing.subgraphs):,} subgraphs, but its header says {self.total:,}")
        listing.entry = listing.entry or listing.subgraphs[0].name
        return listing

    def _outside(self, number: int, line: str) -> None:
        """Attributes and counts differ from release to release, so lines that are not known here are passed over."""
        if entry := _ENTRY.match(line):
            # Only 1.x writes its header without the space.
            self.listing.entry, self.listing.innermost_first = entry[2].strip(), not entry[1]
        elif total := _TOTAL.match(line):
            self.total = int(total[1])
        elif line.startswith("# Parameters: "):
            self.parameter_types = line.partition(", ")[2]
        elif parameter := PARAMETER.match(line):
            name, mark, rest = parameter[2].partition(": <")
            self.listing.parameters.append((parameter[1], name.strip(), mark[2:] + rest))
        elif _NODE.match(line):
            self.problems.add(f"line {number:,} is an operator outside any subgraph: {quote(line)}")

    def _open(self, number: int, line: str) -> None:
        if self.subgraph:
            self.problems.add(f"line {number:,} begins a subgraph inside the one of line {self.subgraph.line:,}")
        head = line.removeprefix("subgraph @").rstrip()
        if not head.endswith(") {"):
            self.problems.add(f"line {number:,} is broken: {quote(line)}")
        name, _, rest = head.removesuffix(") {").removesuffix("(").partition("(%para")
        matches = (PARAMETER.match(f"%para{each}") for each in rest.split(", %para"))
        parameters = [(match[1], match[2]) for match in matches if match]
        self.subgraph = Subgraph(number, name.partition(" parent: [")[0], parameters, self.parameter_types)
        self.listing.subgraphs.append(self.subgraph)
        self.parameter_types, self.statement = "", None

    def _close(self, number: int) -> None:
        # A file of one subgraph also lists those that it captures from, with empty bodies.
        if self.subgraph and self.subgraph.statements and not self.subgraph.returns:
            self.problems.add(f"line {number:,} ends a subgraph that has no Return")
        self.subgraph = self.statement = None


def _add_detail(statement: Statement, detail: str) -> None:
    if detail[0] == ":":
        # Further lines give device types, object kinds and symbols.
        statement.types = statement.types or detail[1:].strip()
    elif frame := frame_in(detail):
        if detail.startswith("#  - "):
            statement.stacks.append([])
        statement.stacks[-1].append(frame)
    elif name := _NAME.match(detail):
        if not name[1]:
            statement.scope = name[2]
        elif not name[2].isdecimal():
            statement.name = name[2]
    elif detail.startswith("# Corresponding"):
        statement.stacks.append([])
