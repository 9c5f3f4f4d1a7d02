"""The code of a finding's source line."""

from dumpline.graph.stacks import unpack_stack
from dumpline.query.graphs import opened_graphs
from dumpline.results.snapshot import Snapshot


def code_of(snapshot: Snapshot, source: str | None, rank: int, step: int) -> str | None:
    """As the rank's graphs have it. The file itself is not read: it may have changed, and a dump can name any path."""
    if not source or not (found := snapshot.ranks.get(rank)):
        return None
    line = f"\0{source.rpartition(':')[2]}\0"
    graphs = (each.flow.graph for each in opened_graphs(snapshot, found, step).values())
    frames = (
        frame for graph in graphs for stack in set(graph.stacks) if line in stack for frame in unpack_stack(stack)
    )
    return next((frame.code for frame in frames if frame.code and str(frame) == source), None)
