"""The boxes and arrows of a scope or a neighbourhood."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from dumpline.errors import BadArgument
from dumpline.graph.index import GraphIndex
from dumpline.graph.model import OPERATOR, SUBGRAPH, TensorType
from dumpline.graph.records import Entry

MAX_BOXES = 2_000


@dataclass(frozen=True, slots=True)
class Box:
    entry: Entry
    outputs: tuple[TensorType, ...]
    outside: bool
    """Whether it lies outside the scope, and is drawn only for its arrows."""


@dataclass(frozen=True, slots=True)
class Arrow:
    producer: int
    consumer: int
    position: int | None
    """None where it ends at a scope."""
    control: bool


@dataclass(slots=True)
class Drawing:
    boxes: list[Box] = field(default_factory=list)
    arrows: Counter[Arrow] = field(default_factory=Counter)
    """With the number of edges that each stands for."""
    _places: dict[tuple[str, int | str], int] = field(default_factory=dict)

    def add_nodes(self, index: GraphIndex, distances: Iterable[tuple[int, int | None]]) -> None:
        """Nodes, and the edges among them."""
        places = {node: self._box(index, node, distance=distance) for node, distance in distances}
        for node, place in places.items():
            for position, producer in enumerate(index.graph.inputs[node]):
                if producer in places:
                    self.arrows[Arrow(places[producer], place, position, (node, position) in index.graph.controls)] += 1

    def add_scope(self, index: GraphIndex, scope: str) -> None:
        """A scope's children, with its inner scopes closed, and what they touch outside it."""
        graph, tree, edges = index.graph, index.tree, index.edges
        for child in [*tree.hierarchy.children[scope], *tree.members(scope).tolist()]:
            self._box(index, child)
        opened = {"", *tree.hierarchy.path(scope)}
        closed = [next((each for each in tree.hierarchy.path(name) if each not in opened), None) for name in tree.names]

        def box_of(node: int) -> int:
            return self._box(index, closed[tree.homes[node]] or node, outside=not inside[node])

        start, stop = tree.spans[scope]
        inside = (start <= tree.homes) & (tree.homes < stop)
        rows = np.flatnonzero(inside[edges.producers] | inside[edges.consumers])
        for producer, consumer, position in zip(*(column[rows].tolist() for column in edges), strict=True):
            if graph.kinds[producer] in (OPERATOR, SUBGRAPH):
                tail = box_of(producer)
            elif tree.homes[consumer] == start:
                tail = self._box(index, producer)
            else:
                continue
            if tail != (head := box_of(consumer)) or producer == consumer:
                slot = None if closed[tree.homes[consumer]] else position
                self.arrows[Arrow(tail, head, slot, (consumer, position) in graph.controls)] += 1

    def _box(self, index: GraphIndex, item: int | str, *, outside: bool = False, distance: int | None = None) -> int:
        """`item` is a node, or a scope's name."""
        if (index.name, item) not in self._places:
            if len(self.boxes) == MAX_BOXES:
                raise BadArgument(
                    f"That is over {MAX_BOXES:,} boxes to draw. Choose an inner scope or a smaller depth."
                )
            self._places[index.name, item] = len(self.boxes)
            if isinstance(item, str):
                self.boxes.append(Box(index.scope_entry(item), (), outside))
            else:
                self.boxes.append(Box(index.entry(item, distance), index.graph.outputs[item], outside))
        return self._places[index.name, item]
