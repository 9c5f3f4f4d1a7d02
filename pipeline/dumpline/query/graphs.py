"""A run's graphs, and a node of one with its tensors."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from dumpline.errors import NodeNotFound
from dumpline.graph.records import Node
from dumpline.graph.view import GraphView
from dumpline.model.spans import describe, to_spans
from dumpline.query.history import history_of
from dumpline.query.objects import read_flows, read_rows
from dumpline.query.rows import joined, public
from dumpline.results.snapshot import Snapshot


@dataclass(frozen=True, slots=True)
class NodeReport:
    name: str
    rank: int
    step: int | None
    node: Node | None
    """None where the dump has no graph."""
    tensors: pa.Table


def graph_of(snapshot: Snapshot, rank: int | None) -> GraphView:
    """By default, of the lowest rank."""
    rank = _rank(snapshot, rank)
    if view := _view(snapshot, rank):
        return view
    raise NodeNotFound(f"Rank {rank} of the run {snapshot.manifest.name!r} has no graph.")


def node_report(snapshot: Snapshot, wanted: str, rank: int | None, step: int | None) -> NodeReport:
    """By default, at the rank and step of a finding on the node, else at the first that has its tensors."""
    view = _view(snapshot, _rank(snapshot, rank))
    node = view.node(wanted) if view else None
    name = node.name if node else history_of(snapshot, wanted, _rank(snapshot, rank))["node"][0].as_py()
    for finding in snapshot.manifest.findings:
        if finding.node == name and rank in (None, finding.rank):
            rank, step = finding.rank, finding.step if step is None else step
    rank = _rank(snapshot, rank)
    for entry in snapshot.rank_steps(rank) if step is None else snapshot.ranks_at(step):
        if entry.rank == rank:
            rows = read_rows(snapshot.blobs, snapshot.keys, entry)
            rows = rows.filter(pc.equal(rows["node"], name))
            if rows.num_rows:
                return NodeReport(name, rank, entry.step, node, public(rows))
    return NodeReport(name, rank, step, node, public(joined([])))


def _rank(snapshot: Snapshot, rank: int | None) -> int:
    ranks = snapshot.catalog.ranks
    if rank is not None and ranks and rank not in ranks:
        raise NodeNotFound(f"The run has no rank {rank}. It has {describe('rank', to_spans(ranks))}.")
    return min(ranks, default=0) if rank is None else rank


def _view(snapshot: Snapshot, rank: int) -> GraphView | None:
    files = snapshot.catalog.ranks[rank].graphs if rank in snapshot.catalog.ranks else []
    flows = read_flows(snapshot.blobs, snapshot.keys, {file.name: file.hash for file in files})
    graphs = {name: flow.graph for name, flow in flows.items() if len(flow.graph)}
    return GraphView(graphs) if graphs else None
