"""A run's graphs, by rank."""

import contextlib
from collections.abc import Iterable

from dumpline.errors import MissingObject, NodeNotFound
from dumpline.graph.dataflow import Dataflow
from dumpline.graph.model import Graph
from dumpline.graph.view import GraphView, indexes_of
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


def graph_at(snapshot: Snapshot, rank: int | None, stage: str | None, step: int | None) -> GraphView:
    """As `graph_of`, with the graphs that ran in that step first."""
    ran = graphs_run(snapshot, rank_of(snapshot, rank).rank, step)
    indexes = sorted(indexes_of(graph_of(snapshot, rank, stage)), key=lambda index: index.name not in ran)
    return GraphView({index.name: index for index in indexes})


def graphs_run(snapshot: Snapshot, rank: int, step: int | None) -> set[str]:
    entries = [] if step is None else snapshot.ranks_at(step)
    return {name for entry in entries if entry.rank == rank for name in entry.graphs}


def steps_running(snapshot: Snapshot, rank: int | None, graphs: Iterable[str], step: int | None) -> dict[str, int]:
    """For each of these graphs that ever ran, that step if it ran then, else its first."""
    number, wanted = rank_of(snapshot, rank).rank, set(graphs)
    found = {} if step is None else dict.fromkeys(wanted & graphs_run(snapshot, number, step), step)
    entries = snapshot.rank_steps(number)
    while len(found) < len(wanted) and (entry := next(entries, None)):
        found = dict.fromkeys(wanted.intersection(entry.graphs), entry.step) | found
    return found


def flows_at(snapshot: Snapshot, rank: int | None, step: int | None) -> dict[str, Dataflow]:
    return {name: each.flow for name, each in opened_graphs(snapshot, rank_of(snapshot, rank), step).items()}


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
    ran = graphs_run(snapshot, rank.rank, step)
    hashes = {each.name: each.hash for each in files if each.name in ran or not ran}
    opened = {}
    for name, content_hash in hashes.items():
        with contextlib.suppress(MissingObject):  # its file could not be read, which the verdict says
            opened[name] = open_graph(snapshot.blobs, snapshot.keys, name, content_hash)
    return {name: each for name, each in opened.items() if len(each.flow.graph)}
