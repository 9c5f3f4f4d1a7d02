"""A node with its tensors, and those of its inputs and consumers."""

import contextlib
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dumpline.errors import NodeNotFound
from dumpline.graph.dataflow import Dataflow
from dumpline.graph.model import OPERATOR, PARAMETER
from dumpline.graph.records import Entry, Node
from dumpline.graph.view import GraphView
from dumpline.query.graphs import flows_at, graphs_run, opened_graphs, passes_of, rank_of, steps_running
from dumpline.query.history import history_of
from dumpline.query.marks import marked
from dumpline.query.objects import read_rows
from dumpline.query.opened import Opened
from dumpline.query.rows import joined, public
from dumpline.query.weight_versions import Versions, weight_versions
from dumpline.results.records import Rank, RankStep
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
    """For each of `node.inputs`: that input's rows if it was dumped, else those of the outputs that it reads.

    A weight is given as it was read, which may take a row of another reader or of the step before.
    """
    consumers: tuple[pa.Table, ...] = ()
    """For each of `node.consumers`: the rows of that operator's outputs."""
    updated: tuple[pa.Table, ...] = ()
    """For each of `node.inputs`: if it is a weight or optimizer state, its rows as the step left it."""
    as_read: pa.Table | None = None
    """If the step updates this node, so that `tensors` show it afterwards: its row as it was read, if there is one."""
    ran_at: int | None = None
    """If its graph did not run at `step`, the first step at which it did."""


class _Tables(NamedTuple):
    tensors: pa.Table
    inputs: tuple[pa.Table, ...]
    consumers: tuple[pa.Table, ...]
    updated: tuple[pa.Table, ...]
    as_read: pa.Table | None


def node_report(
    snapshot: Snapshot, wanted: str, rank: int | None, step: int | None, stage: str | None = None, edges: slice = _ALL
) -> NodeReport:
    """By default, at the rank and step of a finding on the node, else at the first that has its tensors.

    `edges` narrows `origins`, `inputs`, `updated` and `consumers` to that part of the node's own lists.
    """
    rank, step = _at_finding(snapshot, wanted, rank, step)
    found = rank_of(snapshot, rank)
    opened, wanted = _graphs_with(snapshot, found, step, wanted) if stage is None else ({}, wanted)
    flows = {name: each.flow for name, each in opened.items()}
    if stage is not None or (found.saved_files and not flows and not any(snapshot.rank_steps(found.rank))):
        view = passes_of(snapshot, rank).graph(stage)
    else:
        view = _view(opened)
    node, name = _identify(snapshot, view, _with_graph(flows, wanted), found.rank)
    rank, step = _at_finding(snapshot, name, rank, step)
    rank = found.rank if rank is None else rank
    if node is None:
        entry, rows = _rows_at(snapshot, name, None, rank, step)
        step = entry.step if entry else step
        return NodeReport(name, rank, step, None, marked(snapshot, public(rows.filter(pc.equal(rows["node"], name)))))
    flow = flows.get(node.graph)
    entry, rows = _rows_at(snapshot, name, node.graph, rank, step) if flow else (None, joined([]))
    versions: dict[str, Versions] = {}
    ran_at = None
    if entry:
        step = entry.step
        rows, versions = weight_versions(snapshot, entry, rows, flows_at(snapshot, rank, step))
    elif not flow:
        step = None
    elif graphs_run(snapshot, rank, step):
        ran_at = steps_running(snapshot, rank, [node.graph], step).get(node.graph)
    sources = _sources(flow, name) if flow else [[] for _ in node.inputs]
    tables = _split(snapshot, rows, step, versions, node, sources, flow, edges)
    origins = tuple(tuple(dict.fromkeys(name for name, _ in each)) for each in sources[edges])
    path = tuple(view.path(f"{node.graph}/{name}")[:-1])
    return NodeReport(name, rank, step, node, path=path, origins=origins, ran_at=ran_at, **tables._asdict())


def _view(opened: dict[str, Opened]) -> GraphView:
    return GraphView({name: each.graph_index for name, each in opened.items()})


def _graphs_with(snapshot: Snapshot, rank: Rank, step: int | None, wanted: str) -> tuple[dict[str, Opened], str]:
    """The step's graphs, unless only another has the node, and what to look for in them."""
    opened = opened_graphs(snapshot, rank, step)
    if step is None or not opened:
        return opened, wanted
    with contextlib.suppress(NodeNotFound):
        _view(opened).node(wanted)
        return opened, wanted
    every = opened_graphs(snapshot, rank)
    try:
        node = _view(every).node(wanted)
    except NodeNotFound:
        return opened, wanted
    # A recording's graphs are variants of one step, in which a name means the same node.
    if any(each.flow.graph.roles and node.name in each.flow.graph.positions for each in opened.values()):
        return opened, node.name
    return {node.graph: every[node.graph]}, wanted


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
) -> tuple[RankStep | None, pa.Table]:
    """A step and its rows. For a node that was never dumped, it is the first step that ran its graph."""
    entries = [each for each in snapshot.ranks_at(step) if each.rank == rank] if step is not None else None
    layouts: dict[tuple[str, ...], RankStep] = {}
    for entry in snapshot.rank_steps(rank) if entries is None else entries:
        if graph is None or graph in entry.graphs:
            layouts.setdefault(tuple(summary.layout for summary in entry.summaries), entry)

    def has_it(entry: RankStep) -> bool:
        return _has(read_rows(snapshot.blobs, snapshot.keys, entry, ["node"]), name)

    chosen = next(filter(has_it, layouts.values()), None) or next(iter(layouts.values()), None)
    return chosen, read_rows(snapshot.blobs, snapshot.keys, chosen) if chosen else joined([])


def _has(rows: pa.Table, name: str) -> bool:
    return name in rows["node"].unique().to_pylist()


def _sources(flow: Dataflow, name: str) -> _Sources:
    inputs = flow.graph.inputs[flow.graph.positions[name]]
    return [[(flow.graph.names[node], slot) for node, slot in flow.sources(each)] for each in inputs]


def _split(
    snapshot: Snapshot,
    rows: pa.Table,
    step: int | None,
    versions: dict[str, Versions],
    node: Node,
    sources: _Sources,
    flow: Dataflow | None,
    edges: slice,
) -> _Tables:
    """The node's own rows, and those of each input and consumer."""
    readers = node.consumers[edges]
    names = {node.name, *(edge.name for edge in readers), *(name for each in sources[edges] for name, _ in each)}
    weights = {name: versions[name] for name in versions.keys() & names}
    is_named = pc.and_(pc.is_in(rows["node"], pa.array(list(names), pa.string())), pc.equal(rows["step"], step or 0))
    named = np.flatnonzero(is_named.to_numpy()).tolist()
    kept = sorted({*named, *(weight.read for weight in weights.values() if weight.read is not None)})
    table = marked(snapshot, public(rows.take(pa.array(kept, pa.int64()))))
    places: dict[tuple[str | None, str | None, int | None], list[int]] = {}
    described = rows.select(["graph", "node", "side", "slot"]).take(pa.array(named, pa.int64())).to_pylist()
    for place, row in zip(named, described, strict=True):
        # Operators of two graphs can share a name. A weight is the same in all.
        if flow and (row["graph"] == node.graph or flow.graph.kinds[flow.graph.positions[row["node"]]] != OPERATOR):
            for part in ((None, None), (row["side"], None), (row["side"], row["slot"])):
                places.setdefault((row["node"], *part), []).append(place)
    written = flow.updates.get(flow.graph.positions[node.name], {}) if flow and weights else {}

    def take(wanted: Iterable[int]) -> pa.Table:
        return table.take(pa.array([bisect_left(kept, place) for place in wanted], pa.int64()))

    def read(name: str, slot: int) -> list[int]:
        if weight := weights.get(name):
            return [] if weight.read is None else [weight.read]
        return places.get((name, "output", slot), [])

    def fed(position: int) -> pa.Table:
        own = places.get((node.name, "input", position))
        # An update's inputs are saved after it has run.
        if own and not (position in written and any(name in weights for name, _ in sources[position])):
            return take(own)
        return take(place for source in sources[position] for place in read(*source))

    def left(position: int) -> pa.Table:
        return take(place for name, _ in sources[position] if name in weights for place in weights[name].updated)

    positions = range(len(sources))[edges]
    return _Tables(
        take(places.get((node.name, None, None), ())),
        tuple(map(fed, positions)),
        tuple(take(places.get((edge.name, "output", None), ())) for edge in readers),
        tuple(map(left, positions)),
        take(read(node.name, 0)) if node.name in weights else None,
    )
