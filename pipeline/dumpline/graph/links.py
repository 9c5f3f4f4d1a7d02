"""The edges of one open scope, with every other scope closed.

A box is a node, by its position, or a closed scope, by its number plus the graph's length.
"""

from typing import NamedTuple

import numpy as np

from dumpline.graph.columns import Groups, Indices
from dumpline.graph.index import GraphIndex
from dumpline.graph.model import OPERATOR, SUBGRAPH


class Links(NamedTuple):
    """A row for each pair of boxes that edges join, and of which one or both are in the open scope."""

    boxes: Indices
    """What the scope lists: its inner scopes, and then its nodes."""
    tails: Indices
    heads: Indices
    counts: Indices
    controls: Indices
    """How many of a row's edges only order execution."""
    inferred: Indices


class Linker:
    """Once it is made, a scope costs as much as the edges at and below it."""

    def __init__(self, index: GraphIndex) -> None:
        graph, tree, edges = index.graph, index.tree, index.edges
        self._tree, self._edges, self._size = tree, edges, len(graph)
        self._placed = np.fromiter((kind in (OPERATOR, SUBGRAPH) for kind in graph.kinds), bool, len(graph))
        self._leaving, self._entering = (Groups(tree.homes[ends], len(tree.names)) for ends in edges[:2])
        parents = [tree.spans[tree.hierarchy.parents[name]][0] for name in tree.names[1:]]
        self._children = Groups(np.array(parents, np.int64), len(tree.names))
        places = edges.consumers << 32 | edges.positions
        self._marks = [
            np.isin(places, [node << 32 | position for node, position in marked])
            for marked in (graph.controls, graph.inferred)
        ]

    def links(self, scope: str) -> Links:
        tree, edges = self._tree, self._edges
        start, stop = tree.spans[scope]
        leaving = self._leaving.rows(start, stop)
        homes = tree.homes[edges.consumers[leaving]]
        # A parameter or constant has a box in each scope that reads it, so its edges never cross a border.
        leaving = leaving[((homes < start) | (homes >= stop)) & self._placed[edges.producers[leaving]]]
        entering = self._entering.rows(start, stop)
        entering = entering[self._placed[edges.producers[entering]] | (tree.homes[edges.consumers[entering]] == start)]
        rows = np.concatenate([entering, leaving])

        opened = np.array([tree.spans[name][0] for name in ("", *tree.hierarchy.path(scope))])
        starts = np.sort(np.concatenate([[0], *(self._children.rows(each) + 1 for each in opened)]))
        is_open = np.isin(starts, opened)

        def boxes_of(nodes: Indices) -> Indices:
            around = np.searchsorted(starts, tree.homes[nodes], side="right") - 1
            return np.where(is_open[around] | ~self._placed[nodes], nodes, starts[around] + self._size)

        tails, heads = boxes_of(edges.producers[rows]), boxes_of(edges.consumers[rows])
        drawn = (tails != heads) | (tails < self._size)
        pairs, which = np.unique(tails[drawn] << 32 | heads[drawn], return_inverse=True)
        controls, inferred = (np.bincount(which[each[rows[drawn]]], minlength=len(pairs)) for each in self._marks)
        boxes = np.concatenate([self._children.rows(start) + 1 + self._size, tree.members(scope)])
        return Links(boxes, pairs >> 32, pairs & 0xFFFF_FFFF, np.bincount(which), controls, inferred)
