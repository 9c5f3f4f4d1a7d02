"""A run's graph: one scope, a search, and one node."""

from dataclasses import asdict
from typing import Annotated, Any, Literal

from fastapi import Query

from dumpline.query import scopes
from dumpline.query.graphs import graph_at, steps_running
from dumpline.query.nodes import node_report
from dumpline.results.snapshot import Snapshot
from dumpline.server.answering import Router
from dumpline.server.backend import RunName, Served
from dumpline.server.rows import Tensor
from dumpline.server.shapes import Float, Name, OfAttempt, Page, Paged, Rank, Shape, Step, Text

MAX_EDGE_ROWS = 100
NodeKind = Literal["operator", "parameter", "constant", "subgraph"]

router = Router()


class Named(Shape):
    """A node or a scope."""

    graph: str
    name: str
    kind: Literal["scope", NodeKind]
    type: str
    """An operator's type. Empty for a scope."""
    operators: int | None
    """How many a scope holds, at any depth."""


class Entry(Named):
    """A node that a search found."""

    step: int | None
    """Where a step was given: that one if it ran the node's graph, else the first that did."""


class BoxStatistics(Shape):
    """Of a node's outputs, or its inputs where only those were dumped. A scope has those of all nodes below it.

    A weight counts as the step read it.
    """

    tensors: int
    non_finite: int
    """Tensors that hold NaN or Inf."""
    hits: int
    """Tensors that hit a watchpoint."""
    non_finite_after_update: int
    """Weights and optimizer state that the step left with NaN or Inf, and is not known to have read so."""
    min: Float | None
    """The lowest of any tensor. The others are the highest."""
    max: Float | None
    abs_mean: Float | None
    std: Float | None
    l2: Float | None
    zero_percentage: Float | None


class Box(Named):
    outside: bool
    """Whether it lies outside the open scope."""
    statistics: BoxStatistics | None
    """Null without a step, and where nothing was dumped."""


class Arrow(Shape):
    """All edges from one box to another. The two are places in `boxes.items` followed by `neighbours`."""

    source: int
    target: int
    count: int
    control: bool
    """Whether they all only order execution."""
    inferred: bool
    """Whether they were all guessed from equal values."""


class Group(Shape):
    """The boxes of one page or, in a scope of over 1,000 pages, of several."""

    offset: int
    count: int
    statistics: BoxStatistics | None


class Scope(Shape):
    scope: str
    path: list[str]
    """The scopes from the outermost down to this one."""
    graphs: list[str]
    """All that the rank has."""
    rank: int
    boxes: Page[Box]
    """Inner scopes, then operators, then the parameters and constants that those read; graph after graph."""
    neighbours: list[Box]
    """What the page's boxes are joined to, on other pages or outside the scope. At most 200."""
    arrows: list[Arrow]
    omitted_arrows: int
    """Those that lead to further neighbours."""
    groups: list[Group]
    """They cover the whole scope."""


class TensorType(Shape):
    dtype: str
    shape: list[int]


class Frame(Shape):
    file: str
    line: int
    code: str


class Definition(Shape):
    graph: str
    kind: NodeKind
    type: str
    scope: str
    subgraph: str | None
    attributes: dict[str, Any]
    outputs: list[TensorType]
    source: str | None
    stack: list[Frame]
    """Innermost first."""


class Edge(Shape):
    name: str | None
    """The node at the other end. Null for an input that the graph doesn't define."""
    type: str | None
    position: int
    """Which of the consumer's arguments this is."""
    control: bool
    inferred: bool
    tensors: list[Tensor]
    """An input's rows, or those of a consumer's outputs. At most 100."""


class Input(Edge):
    origins: list[str]
    """The nodes that its values come from, past operators that only route them."""
    updated: list[Tensor]
    """If it is a weight or optimizer state, its rows as the step left it. `tensors` show it as it was read."""


class Node(Shape):
    """The offset and the limit apply to each of its pages."""

    name: str
    rank: int
    step: int | None
    definition: Definition | None
    """Null where the dump has no graph."""
    path: list[str]
    """The scopes around it, outermost first."""
    tensors: Page[Tensor]
    inputs: Page[Input]
    consumers: Page[Edge]
    as_read: list[Tensor] | None
    """If the step updates this node, so that `tensors` show it afterwards: its row as it was read, if there is one."""
    ran_at: int | None
    """If its graph did not run at `step`, the first step at which it did."""


class InGraph(Paged, OfAttempt):
    rank: Rank | None = None
    """By default the lowest."""
    stage: Name | None = None
    """A compiler stage to look in."""


class ScopeQuery(InGraph):
    scope: Text = ""
    """By default the top."""
    focus: Name | None = None
    """In place of a scope and an offset: a node, whose page is opened."""
    graph: Text | None = None
    """Only this graph. By default those that ran in the step, or else all."""
    step: Step | None = None
    """Gives the boxes their statistics at this step."""


class SearchQuery(InGraph):
    text: Text = ""
    """Any part of the name, in any letter case."""
    regex: Text | None = None
    """In RE2's syntax."""
    type: Text | None = None
    category: Literal["weight", "gradient", "activation", "optimizer", "parameter"] | None = None
    source: Text | None = None
    """FILE or FILE:LINE."""
    scope: Text | None = None
    step: Step | None = None
    """The graphs that ran in this step come first."""


class NodeQuery(InGraph):
    node: Name
    """The full name, or any part that fits no other. GRAPH/ in front chooses among graphs."""
    step: Step | None = None
    """By default that of a finding on the node, else the first with its tensors."""


@router.answers("/runs/{run}/graph", Scope)
def graph(backend: Served, run: RunName, query: Annotated[ScopeQuery, Query()]) -> Scope:
    """A page of one scope, with its edges."""
    wanted = query.model_dump(exclude={"attempt"})
    found = backend.read(run, query.attempt, lambda snapshot: scopes.scope_page(snapshot, **wanted))
    boxes = query.model_copy(update={"offset": found.offset}).page(list(map(_box, found.boxes)), found.total)
    return Scope.of(found, boxes=boxes, neighbours=list(map(_box, found.neighbours)))


@router.answers("/runs/{run}/search", Page[Entry])
def search(backend: Served, run: RunName, query: Annotated[SearchQuery, Query()]) -> object:
    """The nodes that meet all the criteria given, in the graph's order."""

    def read(snapshot: Snapshot) -> object:
        view = graph_at(snapshot, query.rank, query.stage, query.step)
        found = view.search(**query.model_dump(exclude={"attempt", "rank", "stage", "step"}))
        graphs = set() if query.step is None or query.stage else {entry.graph for entry in found}
        steps = steps_running(snapshot, query.rank, graphs, query.step)
        return query.page([Entry.of(entry, step=steps.get(entry.graph)) for entry in found], found.total)

    return backend.read(run, query.attempt, read)


@router.answers("/runs/{run}/node", Node)
def node(backend: Served, run: RunName, query: Annotated[NodeQuery, Query()]) -> Node:
    """A node with its statistics, and those of its inputs and consumers, at one rank and step."""
    wanted = query.node, query.rank, query.step, query.stage, query.window
    report = backend.read(run, query.attempt, lambda snapshot: node_report(snapshot, *wanted))
    feeding, fed = (report.node.inputs, report.node.consumers) if report.node else ((), ())
    inputs = [
        asdict(edge)
        | {"tensors": rows[:MAX_EDGE_ROWS].to_pylist(), "origins": origins, "updated": left[:MAX_EDGE_ROWS].to_pylist()}
        for edge, rows, origins, left in zip(
            feeding[query.window], report.inputs, report.origins, report.updated, strict=True
        )
    ]
    consumers = [
        asdict(edge) | {"tensors": rows[:MAX_EDGE_ROWS].to_pylist()}
        for edge, rows in zip(fed[query.window], report.consumers, strict=True)
    ]
    return Node.of(
        report,
        definition=report.node,
        path=[each.name for each in report.path],
        tensors=query.cut_table(report.tensors),
        inputs=query.page(inputs, len(feeding)),
        consumers=query.page(consumers, len(fed)),
        as_read=None if report.as_read is None else report.as_read.to_pylist(),
    )


def _box(box: scopes.Box) -> Box:
    return Box.of(box.entry, outside=box.outside, statistics=box.statistics)
