"""A node with its tensors, and those of its inputs and consumers."""

from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from dumpline.errors import NodeNotFound
from dumpline.graph.dataflow import Dataflow
from dumpline.graph.model import OPERATOR, PARAMETER
from dumpline.graph.records import Entry, Node
from dumpline.graph.view import GraphView
from dumpline.query.graphs import opened_graphs, passes_of, rank_of
from dumpline.query.history import history_of
from dumpline.query.marks import marked
from dumpline.query.objects import read_rows
from dumpline.query.rows import joined, public
from dumpline.results.records import RankStep
from dumpline.results.snapshot import Snapshot

_Sources = list[list[tuple[str, int]]]
"""For each input of a node, the names and slots of the outputs that it stands for."""
_ALL = slice(None)


@dataclass(frozen=True, slots=True)
class NodeReport:
    """A node with statistics rows, all of one rank and step."""

    name: str
    rank: int
    step: int | None
    node: Node | None
    """None where the dump has no graph."""
    tensors: pa.Table
    path: tuple[Entry, ...] = ()
    """The scopes around it, outermost first."""
    origins: tuple[tuple[str, ...], ...] = ()
    """For each of `node.inputs`: the nodes that its values come from, past operators such as Load that only route."""
    inputs: tuple[pa.Table, ...] = ()
    """For each of `node.inputs`: that input's rows if it was dumped, else those of the outputs that it reads."""
    consumers: tuple[pa.Table, ...] = ()
    """For each of `node.consumers`: the rows of that operator's outputs."""


def node_report(
    snapshot: Snapshot, wanted: str, rank: int | None, step: int | None, stage: str | None = None, edges: slice = _ALL
) -> NodeReport:
    """By default, at the rank and step of a finding on the node, else at the first that has its tensors.

    `edges` narrows `origins`, `inputs` and `consumers` to that part of the node's own lists.
    """
    rank, step = _at_finding(snapshot, wanted, rank, step)
    found = rank_of(snapshot, rank)
    opened = opened_graphs(snapshot, found, step) if stage is None else {}
    flows = {name: each.flow for name, each in opened.items()}
    if stage is not None or (found.saved_files and not flows and not any(snapshot.rank_steps(found.rank))):
        view = passes_of(snapshot, rank).graph(stage)
    else:
        view = GraphView({name: each.graph_index for name, each in opened.items()})
    node, name = _identify(snapshot, view, _with_graph(flows, wanted), found.rank)
    rank, step = _at_finding(snapshot, name, rank, step)
    rank = found.rank if rank is None else rank
    if node is None:
        step, rows = _rows_at(snapshot, name, None, rank, step)
        return NodeReport(name, rank, step, None, marked(snapshot, public(rows.filter(pc.equal(rows["node"], name)))))
    flow = flows.get(node.graph)
    step, rows = _rows_at(snapshot, name, node.graph, rank, step) if flow else (None, joined([]))
    sources = _sources(flow, name) if flow else [[] for _ in node.inputs]
    own, inputs, consumers = _split(snapshot, rows, node, sources, flow, edges)
    origins = tuple(tuple(dict.fromkeys(name for name, _ in each)) for each in sources[edges])
    path = tuple(view.path(f"{node.graph}/{name}")[:-1])
    return NodeReport(name, rank, step, node, own, path, origins, inputs, consumers)


def _at_finding(snapshot: Snapshot, name: str, rank: int | None, step: int | None) -> tuple[int | None, int | None]:
    for finding in snapshot.manifest.findings:
        if finding.node == name and rank in (None, finding.rank) and not finding.evidence.get("abandoned"):
            return finding.rank, finding.step if step is None else step
    return rank, step


def _with_graph(flows: dict[str, Dataflow], name: str) -> str:
    """A weight is in every graph that reads it, so its name alone means the first of them."""
    for graph_name, flow in flows.items() if len(flows) > 1 else ():
        if (node := flow.graph.positions.get(name)) is not None and flow.graph.kinds[node] == PARAMETER:
            return f"{graph_name}/{name}"
    return name


def _identify(snapshot: Snapshot, view: GraphView, wanted: str, rank: int) -> tuple[Node | None, str]:
    """A tensor that no graph accounts for is known by its rows alone."""
    if not view.graphs:
        return None, history_of(snapshot, wanted, rank)["node"][0].as_py()
    try:
        node = view.node(wanted)
    except NodeNotFound:
        if view.search(wanted, limit=0).total or not _has(_rows_at(snapshot, wanted, None, rank, None)[1], wanted):
            raise
        return None, wanted
    return node, node.name


def _rows_at(
    snapshot: Snapshot, name: str, graph: str | None, rank: int, step: int | None
) -> tuple[int | None, pa.Table]:
    """A step and its rows. For a node that was never dumped, it is the first step that ran its graph."""
    entries = [each for each in snapshot.ranks_at(step) if each.rank == rank] if step is not None else None
    layouts: dict[tuple[str, ...], RankStep] = {}
    for entry in snapshot.rank_steps(rank) if entries is None else entries:
        if graph is None or graph in entry.graphs:
            layouts.setdefault(tuple(summary.layout for summary in entry.summaries), entry)

    def has_it(entry: RankStep) -> bool:
        return _has(read_rows(snapshot.blobs, snapshot.keys, entry, ["node"]), name)

    chosen = next(filter(has_it, layouts.values()), None) or next(iter(layouts.values()), None)
    return (chosen.step, read_rows(snapshot.blobs, snapshot.keys, chosen)) if chosen else (step, joined([]))


def _has(rows: pa.Table, name: str) -> bool:
    return name in rows["node"].unique().to_pylist()


def _sources(flow: Dataflow, name: str) -> _Sources:
    inputs = flow.graph.inputs[flow.graph.positions[name]]
    return [[(flow.graph.names[node], slot) for node, slot in flow.sources(each)] for each in inputs]


def _split(
    snapshot: Snapshot, rows: pa.Table, node: Node, sources: _Sources, flow: Dataflow | None, edges: slice
) -> tuple[pa.Table, tuple[pa.Table, ...], tuple[pa.Table, ...]]:
    """The node's own rows, and those of each input and consumer."""
    readers = node.consumers[edges]
    names = {node.name, *(edge.name for edge in readers), *(name for each in sources[edges] for name, _ in each)}
    table = marked(snapshot, public(rows.filter(pc.is_in(rows["node"], pa.array(list(names), pa.string())))))
    places: dict[tuple[str | None, str | None, int | None], list[int]] = {}
    for place, row in enumerate(table.select(["graph", "node", "side", "slot"]).to_pylist()):
        # Operators of two graphs can share a name. A weight is the same in all.
        if flow and (row["graph"] == node.graph or flow.graph.kinds[flow.graph.positions[row["node"]]] != OPERATOR):
            for part in ((None, None), (row["side"], None), (row["side"], row["slot"])):
                places.setdefault((row["node"], *part), []).append(place)

    def take(keys: Iterable[tuple[str | None, str | None, int | None]]) -> pa.Table:
        return table.take(pa.array([place for key in keys for place in places.get(key, ())], pa.int64()))

    def fed(position: int) -> pa.Table:
        own = node.name, "input", position
        return take([own] if own in places else [(name, "output", slot) for name, slot in sources[position]])

    consumers = tuple(take([(edge.name, "output", None)]) for edge in readers)
    return take([(node.name, None, None)]), tuple(map(fed, range(len(sources))[edges])), consumers
