"""Queries on the graphs of one rank."""

from collections.abc import Mapping
from functools import partial

from dumpline.errors import BadArgument
from dumpline.graph.drawing import Drawing
from dumpline.graph.export import export
from dumpline.graph.index import GraphIndex
from dumpline.graph.lookup import find_node, find_scopes
from dumpline.graph.model import Graph
from dumpline.graph.records import Entry, Node, Page, Run, page_of
from dumpline.graph.search import Criteria
from dumpline.graph.walks import distances


class GraphView:
    """One or more graphs, by name.

    A node or scope is given by its full name, by the name that MindInsight displays, or by any part that fits only
    one. `GRAPH/` in front chooses among graphs. A name that fits none, or several, raises NodeNotFound.
    """

    def __init__(self, graphs: Graph | Mapping[str, Graph | GraphIndex]) -> None:
        named = {graphs.name: graphs} if isinstance(graphs, Graph) else graphs
        self._indexes = [GraphIndex(name, each) if isinstance(each, Graph) else each for name, each in named.items()]

    def __repr__(self) -> str:
        return f"<GraphView of {', '.join(self.graphs)}>"

    @property
    def graphs(self) -> list[str]:
        return [index.name for index in self._indexes]

    def node(self, name: str) -> Node:
        index, node = find_node(self._indexes, name)
        return index.node(node)

    def scope(self, name: str = "", *, offset: int = 0, limit: int | None = None) -> Page[Entry]:
        """A scope's inner scopes, then its operators, then the parameters and constants that those read."""
        runs: list[Run[Entry]] = []
        for index, scope, group in find_scopes(self._indexes, name):
            if group is None:
                runs.append((index.tree.hierarchy.children[scope], index.scope_entry))
            runs.append((index.tree.members(scope) if group is None else group, index.entry))
        return page_of(runs, offset, limit)

    def path(self, name: str) -> list[Entry]:
        """The scopes around a node, outermost first, and then the node."""
        index, node = find_node(self._indexes, name)
        return [*map(index.scope_entry, index.tree.hierarchy.path(index.tree.home(node))), index.entry(node)]

    def search(
        self,
        text: str = "",
        *,
        regex: str | None = None,
        type: str | None = None,
        category: str | None = None,
        source: str | None = None,
        scope: str | None = None,
        offset: int = 0,
        limit: int | None = None,
    ) -> Page[Entry]:
        """The nodes that meet all the criteria given, in the files' order.

        `text` is any part of the name and `type` the whole type, in any letter case. `regex` is searched for in the
        name. `category` is weight, gradient, activation, optimizer or parameter. `source` is FILE or FILE:LINE, in
        any frame of the stack. `scope` keeps the nodes at or below it.
        """
        criteria = Criteria(text, regex, type, category, source)
        runs: list[Run[Entry]] = []
        for index, found, group in find_scopes(self._indexes, scope or ""):
            within = index.tree.below(found) if found and group is None else group
            runs.append((index.searcher.select(criteria, within), index.entry))
        return page_of(runs, offset, limit)

    def neighbours(self, name: str, depth: int = 1, *, offset: int = 0, limit: int | None = None) -> Page[Entry]:
        """The ancestors and the descendants within `depth` edges, nearest first."""
        return self._walk(name, depth, (-1, 1), offset, limit)

    def ancestors(
        self, name: str, depth: int | None = None, *, offset: int = 0, limit: int | None = None
    ) -> Page[Entry]:
        """Everything that feeds a node, nearest first."""
        return self._walk(name, depth, (-1,), offset, limit)

    def descendants(
        self, name: str, depth: int | None = None, *, offset: int = 0, limit: int | None = None
    ) -> Page[Entry]:
        """Everything that a node feeds, nearest first."""
        return self._walk(name, depth, (1,), offset, limit)

    def step(self, name: str | None = None, *, backward: bool = False) -> Entry | None:
        """The node after or before another in breadth-first order, or None past the end.

        With no name, the first node, or the last. The order covers every node once, graph after graph.
        """
        indexes = [index for index in self._indexes[:: -1 if backward else 1] if len(index.graph)]
        if name is not None:
            index, node = find_node(self._indexes, name)
            order, places = index.order
            place = places[node] + (-1 if backward else 1)
            if 0 <= place < len(order):
                return index.entry(order[place])
            indexes = indexes[indexes.index(index) + 1 :]
        return indexes[0].entry(indexes[0].order[0][-1 if backward else 0]) if indexes else None

    def export(self, name: str = "", format: str = "dot", *, depth: int | None = None) -> str:
        """A scope or, with `depth`, a node's neighbourhood, as `dot`, `json` or `svg`."""
        drawing = Drawing()
        if depth is not None:
            index, node = find_node(self._indexes, name)
            drawing.add_nodes(index, [(node, 0), *_around(index, node, depth, (-1, 1))])
            return export(drawing, format)
        for index, scope, group in find_scopes(self._indexes, name):
            if group is None:
                drawing.add_scope(index, scope)
            else:
                drawing.add_nodes(index, [(node, None) for node in group.tolist()])
        return export(drawing, format)

    def _walk(self, name: str, depth: int | None, ways: tuple[int, ...], offset: int, limit: int | None) -> Page[Entry]:
        index, node = find_node(self._indexes, name)
        return page_of([(_around(index, node, depth, ways), partial(_entry_at, index))], offset, limit)


def _entry_at(index: GraphIndex, found: tuple[int, int]) -> Entry:
    return index.entry(*found)


def _around(index: GraphIndex, node: int, depth: int | None, ways: tuple[int, ...]) -> list[tuple[int, int]]:
    """Nodes with their signed distances. One that a loop puts on both sides keeps the shorter."""
    if depth is not None and depth < 0:
        raise BadArgument("The depth cannot be negative.")
    reached = [
        (other, way * distance)
        for way in ways
        for other, distance in distances(node, index.consumers if way > 0 else index.producers, depth).items()
    ]
    nearest: dict[int, int] = {}
    for other, distance in sorted(reached, key=lambda pair: abs(pair[1])):
        nearest.setdefault(other, distance)
    return list(nearest.items())


def indexes_of(view: GraphView) -> list[GraphIndex]:
    """For queries that are no part of a view's public face."""
    return view._indexes
