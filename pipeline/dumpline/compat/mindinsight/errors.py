"""MindInsight's coded errors."""

from dumpline.errors import DumplineError


class DebuggerError(DumplineError):
    code: str
    """`bad_value`, `node_not_found` or `graph_not_found`."""


class BadValue(DebuggerError):
    code = "bad_value"


class NodeMissing(DebuggerError):
    code = "node_not_found"


class GraphMissing(DebuggerError):
    """Most queries also raise this for a node that is missing."""

    code = "graph_not_found"
