"""The graph and hit interfaces of MindInsight's debugger, releases 1.0 and 1.1, with its quirks."""

from dumpline.compat.mindinsight.errors import DebuggerError
from dumpline.compat.mindinsight.graph_handler import GraphHandler, NodeBasicInfo
from dumpline.compat.mindinsight.hit_handler import WatchpointHitHandler
from dumpline.compat.mindinsight.watchpoint import Watchpoint
from dumpline.formats.mindspore.schema import message_class

GraphProto = message_class("GraphProto", variant="declared")
TensorProto = message_class("TensorProto", variant="declared")

__all__ = [
    "DebuggerError",
    "GraphHandler",
    "GraphProto",
    "NodeBasicInfo",
    "TensorProto",
    "Watchpoint",
    "WatchpointHitHandler",
]
