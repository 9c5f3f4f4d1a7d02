"""A run's graphs, by rank."""

import contextlib

from dumpline.errors import MissingObject, NodeNotFound
from dumpline.graph.model import Graph
from dumpline.graph.view import GraphView
from dumpline.model.spans import describe, to_spans
from dumpline.query.opened import Opened, open_graph
from dumpline.query.passes import Passes
from dumpline.results.records import Rank
from dumpline.results.snapshot import Snapshot


def graphs_of(snapshot: Snapshot, rank: int | None) -> dict[str, Graph]:
    """A dump's graphs, by the dump's name for each. By default, those of the lowest rank."""
    return {name: each.flow.graph for name, each in _required(snapshot, rank_of(snapshot, rank)).items()}


def graph_of(snapshot: Snapshot, rank: int | None, stage: str | None = None) -> GraphView:
    """A rank that has only compiler stages gives the last of them."""
    found = rank_of(snapshot, rank)
    if stage is not None or (found.saved_files and not opened_graphs(snapshot, found)):
        return passes_of(snapshot, rank).graph(stage)
    return GraphView({name: each.graph_index for name, each in _required(snapshot, found).items()})


def passes_of(snapshot: Snapshot, rank: int | None) -> Passes:
    found = rank_of(snapshot, rank)
    if not found.saved_files:
        raise NodeNotFound(
            f"Rank {found.rank} of the run {snapshot.manifest.name!r} has no compiler stages. "
            "Analyze the folder that MindSpore's save_graphs wrote."
        )
    return Passes(snapshot, found)


def rank_of(snapshot: Snapshot, rank: int | None) -> Rank:
    ranks = snapshot.ranks
    if rank is not None and ranks and rank not in ranks:
        raise NodeNotFound(f"The run has no rank {rank}. It has {describe('rank', to_spans(ranks))}.")
    number = min(ranks, default=0) if rank is None else rank
    return ranks.get(number) or Rank(number, 0, "")


def _required(snapshot: Snapshot, rank: Rank) -> dict[str, Opened]:
    if opened := opened_graphs(snapshot, rank):
        return opened
    only = ", only compiler stages" * bool(rank.saved_files)
    raise NodeNotFound(f"Rank {rank.rank} of the run {snapshot.manifest.name!r} has no graph{only}.")


def opened_graphs(snapshot: Snapshot, rank: Rank, step: int | None = None) -> dict[str, Opened]:
    """The dump's own graphs by number. With `step`, only those that ran in it, if any did."""
    saved = set(rank.saved_files)
    files = sorted((each for each in rank.graphs if each.path not in saved), key=lambda f: (len(f.name), f.name))
    entries = [] if step is None else snapshot.ranks_at(step)
    ran = {name for entry in entries if entry.rank == rank.rank for name in entry.graphs}
    hashes = {each.name: each.hash for each in files if each.name in ran or not ran}
    opened = {}
    for name, content_hash in hashes.items():
        with contextlib.suppress(MissingObject):  # its file could not be read, which the verdict says
            opened[name] = open_graph(snapshot.blobs, snapshot.keys, name, content_hash)
    return {name: each for name, each in opened.items() if len(each.flow.graph)}
