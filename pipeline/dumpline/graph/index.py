"""One graph with the indexes that queries need, each built on first use."""

import re
from functools import cached_property
from itertools import chain

import numpy as np

from dumpline.graph.columns import Edges, Groups, Indices, edges_of
from dumpline.graph.model import OPERATOR, Graph
from dumpline.graph.records import SCOPE, Edge, Entry, Node
from dumpline.graph.scopes import ScopeTree
from dumpline.graph.search import Searcher
from dumpline.graph.stacks import unpack_stack, user_frame
from dumpline.graph.walks import breadth_first

# MindInsight shows five or more nodes of a type in a scope of their own, such as `MatMul[5]_0`.
_GROUP = re.compile(r"(.+)\[\d{1,9}\]_\d{1,9}")


class GraphIndex:
    def __init__(self, name: str, graph: Graph) -> None:
        self.name = name
        self.graph = graph

    @cached_property
    def edges(self) -> Edges:
        return edges_of(self.graph.inputs)

    @cached_property
    def tree(self) -> ScopeTree:
        return ScopeTree(self.graph, self.edges)

    @cached_property
    def searcher(self) -> Searcher:
        return Searcher(self.graph)

    @cached_property
    def order(self) -> tuple[list[int], dict[int, int]]:
        """The breadth-first order, and each node's place in it."""
        operators = (node for node, kind in enumerate(self.graph.kinds) if kind == OPERATOR)
        starts = chain(operators, range(len(self.graph)))
        order = breadth_first(starts, lambda node: self.producers(node) + self.consumers(node))
        return order, dict(zip(order, range(len(order)), strict=True))

    @cached_property
    def _by_producer(self) -> Groups:
        return Groups(self.edges.producers, len(self.graph))

    def producers(self, node: int) -> list[int]:
        return [each for each in self.graph.inputs[node] if each >= 0]

    def consumers(self, node: int) -> list[int]:
        found: list[int] = self.edges.consumers[self._by_producer.rows(node)].tolist()
        return found

    def entry(self, node: int, distance: int | None = None) -> Entry:
        graph = self.graph
        return Entry(self.name, graph.names[node], graph.kinds[node], graph.op_types[node], None, distance)

    def scope_entry(self, scope: str) -> Entry:
        return Entry(self.name, scope, SCOPE, "", self.tree.operators(scope))

    def node(self, node: int) -> Node:
        graph = self.graph

        def edge(other: int, consumer: int, position: int) -> Edge:
            name, op_type = (graph.names[other], graph.op_types[other]) if other >= 0 else (None, None)
            place = (consumer, position)
            return Edge(name, op_type, position, place in graph.controls, place in graph.inferred)

        rows = self._by_producer.rows(node)
        readers = zip(self.edges.consumers[rows].tolist(), self.edges.positions[rows].tolist(), strict=True)
        source = user_frame(graph.stacks[node])
        return Node(
            graph=self.name,
            name=graph.names[node],
            kind=graph.kinds[node],
            type=graph.op_types[node],
            scope=self.tree.home(node),
            subgraph=graph.owner_of(node) or None,
            attributes=graph.attributes_of(node),
            outputs=graph.outputs[node],
            source=str(source) if source else None,
            stack=tuple(unpack_stack(graph.stacks[node])),
            inputs=tuple(edge(each, node, position) for position, each in enumerate(graph.inputs[node])),
            consumers=tuple(edge(each, each, position) for each, position in readers),
        )

    def find(self, name: str) -> int | None:
        """A node by its full name, or by the name under which MindInsight displays it."""
        graph = self.graph
        if (node := graph.positions.get(name)) is not None:
            return node
        scope, _, base = name.rpartition("/")
        if scope not in self.tree.spans and (group := self.group(scope)):
            scope = group[0]
        if scope not in self.tree.spans:
            return None
        bases = {base, base.removeprefix("(").removesuffix(")")}
        for node in self.tree.members(scope).tolist():
            short = graph.ids[node] if graph.ids else ""
            short = graph.op_types[node] + short if graph.kinds[node] == OPERATOR else short
            if graph.names[node].rpartition("/")[2] in bases or (short and short in bases):
                return int(node)
        return None

    def group(self, name: str) -> tuple[str, Indices] | None:
        """The scope and the nodes that one of MindInsight's groups stands for."""
        scope, _, base = name.rpartition("/")
        match = _GROUP.fullmatch(base)
        if not match or scope not in self.tree.spans:
            return None
        nodes = [node for node in self.tree.members(scope).tolist() if self.graph.op_types[node] == match[1]]
        return (scope, np.array(nodes, np.int64)) if nodes else None
