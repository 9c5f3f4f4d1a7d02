"""A GraphHandler for the graphs of a stored run."""

from collections.abc import Mapping

from dumpline.compat.mindinsight.graph_handler import GraphHandler
from dumpline.graph.model import Graph


def handler_of(graphs: Mapping[str, Graph]) -> GraphHandler:
    """MindInsight knows a graph by the name inside its file. The dump's name serves where that is empty or shared."""
    named = {graph.name: graph for graph in graphs.values() if graph.name}
    handler = GraphHandler()
    handler.put(named if len(named) == len(graphs) else graphs)
    return handler
