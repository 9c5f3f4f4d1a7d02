"""Parsed graphs with their indexes, kept between queries."""

from typing import NamedTuple

from dumpline.blobs.contract import Blobs
from dumpline.graph.dataflow import Dataflow
from dumpline.graph.index import GraphIndex
from dumpline.query.cache import Cache
from dumpline.results.graphs import decode_graph
from dumpline.results.layout import Keys

MAX_NODES = 500_000
_LEAST_NODES = 100
"""What an empty graph counts as."""


class Opened(NamedTuple):
    flow: Dataflow
    graph_index: GraphIndex


# A graph over the limit is kept too, but alone.
_OPENED: Cache[Opened] = Cache(MAX_NODES, lambda each: min(len(each.flow.graph) + _LEAST_NODES, MAX_NODES))


def open_graph(blobs: Blobs, keys: Keys, name: str, content_hash: str) -> Opened:
    """Raises MissingObject if the graph's file could not be read."""
    key = keys.graph(content_hash)

    def read() -> Opened:
        graph = decode_graph(blobs.get(key), key)
        return Opened(Dataflow(graph), GraphIndex(name, graph))

    return _OPENED.get((blobs, key, name), read)
