"""MindInsight's WatchpointHitHandler: hits, grouped by node and slot."""

import copy
from collections.abc import Mapping
from typing import Any

from dumpline.compat.mindinsight.display import Record
from dumpline.compat.mindinsight.errors import BadValue

_ERRORS = ("nan", "inf", "no_prev_tensor", "out_of_mem", "no_history")

_Node = tuple[str | None, str]
"""A graph's name, and a displayed name in it."""


class WatchpointHitHandler:
    """Answers as MindInsight 1.1 does. Nodes and slots stay in order of arrival."""

    def __init__(self) -> None:
        self._nodes: dict[_Node, dict[str, dict[tuple[int, str], Record]]] = {}

    @property
    def empty(self) -> bool:
        return not self._nodes

    def put(self, value: Mapping[str, Any]) -> None:
        """Adds a hit, unless that watchpoint already has one on that tensor."""
        try:
            tensor, name, shown = value["tensor_proto"], value["node_name"], _shown(value["watchpoint"])
            slot, key = str(tensor.slot), (shown["id"], tensor.node_name)
        except (KeyError, AttributeError, TypeError) as error:
            raise BadValue(f"A hit needs a tensor_proto, a watchpoint and a node_name: {error!r}") from None
        graph, code = value.get("graph_name"), value.get("error_code") or 0
        if not isinstance(name, str) or not isinstance(graph, str | None):
            raise BadValue("A hit's node_name and graph_name must be strings.")
        if not isinstance(key[0], int) or not isinstance(code, int) or code < 0:
            raise BadValue("A watchpoint's id and a hit's error_code must be whole numbers.")
        shown |= {"error_code": code, "error_list": [each for bit, each in enumerate(_ERRORS) if code >> bit & 1]}
        self._nodes.setdefault((graph or None, name), {}).setdefault(slot, {}).setdefault(key, shown)

    def get(self, filter_condition: str | None = None) -> Record | None:
        """All hits. A name finds only a node that was put with no graph, as in MindInsight."""
        if filter_condition is None:
            return {"watch_point_hits": [self._record(node) for node in self._nodes]}
        if not isinstance(filter_condition, str):
            raise BadValue("Give a node's name, or None for all hits.")
        return self._record((None, filter_condition)) if (None, filter_condition) in self._nodes else None

    def group_by(self, group_condition: Mapping[str, Any]) -> Record:
        """A page of `limit` nodes: number `offset` from 0, or else the one that has `node_name` of `graph_name`."""
        if not isinstance(group_condition, Mapping):
            raise BadValue("Give a mapping with limit, and offset or node_name.")
        limit, offset, nodes = group_condition.get("limit"), group_condition.get("offset", 0), list(self._nodes)
        if not isinstance(limit, int) or limit < 1:
            raise BadValue(f"limit must be a whole number above 0, not {limit!r}.")
        if name := group_condition.get("node_name"):
            node = (group_condition.get("graph_name") or None, name)
            if node not in nodes:
                return {}
            offset = nodes.index(node) // limit
        if not isinstance(offset, int) or offset < 0:
            raise BadValue(f"offset must be a page's number from 0, not {offset!r}.")
        if not nodes:
            return {}
        if not (page := nodes[offset * limit : (offset + 1) * limit]):
            raise BadValue(f"There is no page {offset}: {len(nodes):,} nodes have hits, and a page holds {limit:,}.")
        return {"watch_point_hits": [self._record(node) for node in page], "offset": offset, "total": len(nodes)}

    def update_tensor_history(self, tensor_history: Mapping[str, Any]) -> None:
        """Sets `is_hit` on each item, if any hit is stored. One with no `graph_name` is sought in every graph."""
        if self.empty:
            return
        graphs = {graph for graph, _ in self._nodes}
        try:
            for item in tensor_history["tensor_history"]:
                name, _, slot = item["name"].rpartition(":")
                among = (item["graph_name"], None) if item.get("graph_name") else graphs
                item["is_hit"] = any(slot in self._nodes.get((graph, name), ()) for graph in among)
        except (KeyError, AttributeError, TypeError) as error:
            raise BadValue(f"Give what GraphHandler.get_tensor_history returns: {error!r}") from None

    def _record(self, node: _Node) -> Record:
        tensors = [
            {"slot": slot, "watch_points": copy.deepcopy(sorted(hits.values(), key=lambda each: each["id"]))}
            for slot, hits in self._nodes[node].items()
        ]
        return {"node_name": node[1], "tensors": tensors, "graph_name": node[0]}


def _shown(watchpoint: Any) -> Record:
    """From a Watchpoint, MindInsight's own included, or from the dict that shows one."""
    shown = watchpoint if isinstance(watchpoint, Mapping) else watchpoint.get_watch_condition_info()
    return copy.deepcopy(dict(shown))
