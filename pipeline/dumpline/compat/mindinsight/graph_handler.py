"""MindInsight's GraphHandler: which graph a query means, and what it raises."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from dumpline.compat.mindinsight.display import Display, Record
from dumpline.compat.mindinsight.errors import BadValue, GraphMissing, NodeMissing
from dumpline.compat.mindinsight.layout import NAME_SCOPE
from dumpline.compat.mindinsight.search import Tree, category_of, leaves_with
from dumpline.errors import BadFile
from dumpline.formats.mindspore.graph_pb import parse_bare_graph
from dumpline.graph.model import Graph

_OMITTED: Any = object()
_ROOT = -1


class NodeBasicInfo(NamedTuple):
    name: str
    full_name: str
    type: str


_Place = tuple[Display, str, int]
"""A graph, the prefix of its names, and a row: _ROOT for the scope that is named after the graph."""


class GraphHandler:
    """Answers as MindInsight 1.1 does, or as 1.0 does after `put` of a graph without a name."""

    def __init__(self) -> None:
        self._displays: dict[str, Display] = {}
        self._prefixed: list[tuple[Display, str]] = []
        self._old_style = False
        self._order: list[str] = []
        self._places: dict[str, int] = {}

    @property
    def graph_names(self) -> list[str]:
        return list(self._displays)

    def put(self, value: Any) -> None:
        """Adds `{name: GraphProto}`, or replaces all by one GraphProto. MindSpore's own message class serves too."""
        if isinstance(value, Mapping):
            names = list(value)
            if not all(isinstance(name, str) for name in names):
                raise BadValue("A graph's name must be a string.")
            numbers = {name: name.rpartition("_")[2] for name in names}
            if all(number.isdecimal() and len(number) < 20 for number in numbers.values()):
                names.sort(key=lambda name: int(numbers[name]))
            self._displays |= {name: Display(name, _native(value[name])) for name in names}
        else:
            graph = _native(value)
            self._displays = {graph.name: Display(graph.name, graph)}
        several = len(self._displays) > 1
        self._prefixed = [(display, f"{name}/" if several else "") for name, display in self._displays.items()]
        self._old_style = not isinstance(value, Mapping)
        self._order, self._places = [], {}

    def get(self, filter_condition: Mapping[str, Any] | None = None) -> Record:
        """Lists the scope `name` or, with `single_node`, each scope on the way down to the node `name`."""
        if not self._displays:
            return {"graph": {}}
        if filter_condition is None:
            names = {} if self._old_style else {"graph_names": self.graph_names}
            return {"graph": {**names, "nodes": self._top(None)}}
        name, graph_name = _texts(filter_condition, "name", "graph_name")
        place = self._find(name, graph_name) if name else None
        if filter_condition.get("single_node"):
            if name and not place:
                raise NodeMissing(f"There is no node {name!r}.")
            return {"graph": self._way_down(place, graph_name)}
        if place:
            display, prefix, row = place
            return {"graph": {"nodes": display.listing("" if row == _ROOT else name.removeprefix(prefix), prefix)}}
        if name and graph_name:
            raise _no_node(name)
        return {"graph": {"nodes": [] if name else self._top(graph_name)}}

    def get_node_type(self, node_name: str | None, graph_name: str | None = None) -> str:
        if not node_name:
            self._view(graph_name)
            return NAME_SCOPE
        place = self._find(node_name, graph_name)
        if place is None:
            raise _no_node(node_name) if graph_name else NodeMissing(f"There is no node {node_name!r}.")
        display, _, row = place
        return NAME_SCOPE if row == _ROOT else display.layout.types[row]

    def get_full_name(self, node_name: str | None, graph_name: str | None = None) -> str:
        if not node_name:
            return ""
        display, _, row = self._place(node_name, graph_name)
        return display.name if row == _ROOT else display.layout.full_name(row)

    def get_node_name_by_full_name(self, full_name: str | None, graph_name: str | None = _OMITTED) -> str:
        if not full_name or not graph_name:
            return ""
        for display, _ in self._view(None if graph_name is _OMITTED else graph_name):
            if (row := display.layout.by_full_name.get(full_name)) is not None:
                return display.layout.names[row]
        return ""

    def get_graph_id_by_name(self, node_name: str) -> str:
        for name, display in self._displays.items():
            if node_name in display.layout.positions:
                return name
        raise _no_node(node_name)

    def get_graph_id_by_full_name(self, node_name: str) -> str | None:
        having = (
            name for name, display in reversed(self._displays.items()) if node_name in display.layout.by_full_name
        )
        return next(having, None)

    def get_node_by_bfs_order(self, node_name: str | None = None, ascend: bool = True) -> str | None:
        if not self._order:
            self._order = [name for display in self._displays.values() for name in display.breadth_first]
            self._places = dict(zip(reversed(self._order), reversed(range(len(self._order))), strict=True))
        if not self._order:
            raise BadValue("No graph with nodes has been put.")
        if node_name is None:
            return self._order[0] if ascend else None
        if node_name not in self._places:
            raise BadValue(f"{node_name!r} is not a leaf of any graph.")
        place = self._places[node_name] + (1 if ascend else -1)
        return self._order[place] if 0 <= place < len(self._order) else None

    def get_tensor_history(self, node_name: str, graph_name: str | None = None, depth: int = 0) -> Record:
        """The node's outputs and those of its producers. It has nothing to do with training steps."""
        display, name = self._split(node_name, graph_name)
        row = _row(display, name) if name else _ROOT
        items = display.history(_leaf(display, row, node_name), max(depth, 0))
        if not self._old_style:
            for item in items:
                item["graph_name"] = display.name
        return {"tensor_history": items}

    def get_tensor_graph(self, tensor_name: str, graph_name: str | None = None) -> Record:
        name = tensor_name.rsplit(":", 1)[0]
        display, prefix, row = self._place(name, graph_name)
        return {"graph": {"nodes": display.tensor_graph(_leaf(display, row, name), prefix)}}

    def get_node_basic_info(self, node_name: str, graph_name: str | None = None) -> NodeBasicInfo:
        display, name = self._split(node_name, graph_name)
        return _info(display, _row(display, name)) if name else NodeBasicInfo(display.name, "", NAME_SCOPE)

    def get_node_basic_info_by_scope(self, scope_name: str, graph_name: str | None = None) -> list[NodeBasicInfo]:
        """The leaves with the scope anywhere in their names, so `Default` also finds `Gradients/Default`."""
        display, scope = self._split(scope_name, graph_name)
        return [_info(display, row) for row in leaves_with(display, "", scope.removesuffix("/") + "/")]

    def search_nodes(self, pattern: Mapping[str, Any] | str) -> Record:
        tree = Tree(typed=not isinstance(pattern, str))
        if isinstance(pattern, str):
            for display, prefix in self._view(None):
                tree.add_rows(display, prefix, leaves_with(display, prefix, pattern))
            return {"nodes": tree.nodes}
        text, graph_name = _texts(pattern, "name", "graph_name")
        for display, prefix in self._view(graph_name):
            if pattern.get("node_category"):
                category = category_of(pattern["node_category"], pattern.get("condition"))
                tree.add_rows(display, prefix, leaves_with(display, prefix, text, category))
            elif text not in ("", "/"):
                tree.add_rows(display, prefix, display.text(prefix).find(text, in_base=True).tolist())
                if prefix and text.lower() in display.name.lower():
                    tree.add_graph(display.name)
        return {"nodes": tree.nodes}

    def _display(self, graph_name: str) -> Display:
        if graph_name not in self._displays:
            raise GraphMissing(f"There is no graph {graph_name!r}. The graphs are: {self.graph_names}.")
        return self._displays[graph_name]

    def _view(self, graph_name: str | None) -> list[tuple[Display, str]]:
        """The graphs that a query sees, each with the prefix of its names."""
        if graph_name:
            return [(self._display(graph_name), "")]
        if not self._displays:
            raise GraphMissing("No graph has been put.")
        return self._prefixed

    def _split(self, node_name: str | None, graph_name: str | None) -> tuple[Display, str]:
        node_name = node_name or ""
        for display, prefix in self._view(graph_name):
            if not prefix or f"{node_name}/".startswith(prefix):
                return display, node_name[len(prefix) :]
        raise GraphMissing(f"{node_name!r} does not begin with a graph's name. The graphs are: {self.graph_names}.")

    def _find(self, name: str, graph_name: str | None) -> _Place | None:
        for display, prefix in self._view(graph_name):
            if prefix and not name.startswith(prefix):
                if name == display.name:
                    return display, prefix, _ROOT
            elif (row := display.layout.positions.get(name.removeprefix(prefix))) is not None:
                return display, prefix, row
        return None

    def _place(self, name: str, graph_name: str | None) -> _Place:
        if place := self._find(name, graph_name):
            return place
        raise _no_node(name)

    def _top(self, graph_name: str | None) -> list[Record]:
        view = self._view(graph_name)
        return view[0][0].listing("", "") if len(view) == 1 else [display.root() for display, _ in view]

    def _way_down(self, place: _Place | None, graph_name: str | None) -> Record:
        children: Record = {}
        if place and place[2] != _ROOT:
            display, prefix, row = place
            for scope in reversed([""] * bool(prefix) + display.layout.hierarchy.path(display.layout.scopes[row])):
                name = prefix + scope if scope else display.name
                children = {"nodes": display.listing(scope, prefix), "scope_name": name, "children": children}
        return {"nodes": self._top(graph_name), "scope_name": "", "children": children}


def _native(value: Any) -> Graph:
    if isinstance(value, Graph):
        return value
    if getattr(getattr(value, "DESCRIPTOR", None), "name", None) != "GraphProto":
        raise BadValue(f"put takes a GraphProto, or a dict of them by name, and not a {type(value).__name__}.")
    try:
        return parse_bare_graph(value.SerializeToString())
    except BadFile as error:
        raise BadValue(f"The graph {error}.") from None


def _texts(query: Any, *keys: str) -> list[str]:
    if not isinstance(query, Mapping) or not all(isinstance(query.get(key) or "", str) for key in keys):
        raise BadValue(f"A query is a dict in which {' and '.join(keys)} are strings.")
    return [query.get(key) or "" for key in keys]


def _no_node(name: str) -> GraphMissing:
    return GraphMissing(f"There is no graph with a node {name!r}.")


def _row(display: Display, name: str) -> int:
    if name not in display.layout.positions:
        raise _no_node(name)
    return display.layout.positions[name]


def _leaf(display: Display, row: int, name: str) -> int:
    if row == _ROOT or display.layout.sources[row] < 0:
        raise BadValue(f"{name!r} is a scope, and has no tensors.")
    return row


def _info(display: Display, row: int) -> NodeBasicInfo:
    layout = display.layout
    return NodeBasicInfo(f"{display.name}/{layout.names[row]}", layout.full_name(row), layout.types[row])
