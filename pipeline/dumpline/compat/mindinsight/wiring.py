"""The edges between displayed nodes, in MindInsight's orders."""

from functools import cached_property

import numpy as np

from dumpline.compat.mindinsight.layout import Layout
from dumpline.graph.columns import Groups, Indices
from dumpline.graph.model import CONSTANT, PARAMETER
from dumpline.graph.walks import breadth_first

Crossing = dict[int, tuple[int, int]]
"""For each node outside a scope, the producer of the edge that stands for its edges, and whether that is control."""


class _Ends:
    """The far ends of each node's edges. A memoryview gives a few items much faster than an array does."""

    def __init__(self, near: Indices, far: Indices, controls: Indices, size: int) -> None:
        groups = Groups(near, size)
        rows = groups.rows(0, size)
        self._starts, self._far, self._controls = groups.starts, far[rows].data, controls[rows].data

    def of(self, row: int) -> dict[int, int]:
        far, controls = self._far, self._controls
        return {far[at]: controls[at] for at in range(self._starts[row], self._starts[row + 1])}


class Wiring:
    """A leaf's edges map the other end's row to whether the edge is a control edge."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.apart = {name for name in layout.groups if "Parameter" in name.rpartition("/")[2]}
        """The groups that are laid out apart, and reached through proxies."""
        self._producers, self._consumers, self._controls = layout.edges()
        self._into = _Ends(self._consumers, self._producers, self._controls, len(layout.names))
        self._out_of = _Ends(self._producers, self._consumers, self._controls, len(layout.names))
        self._crossings: dict[tuple[str, bool], Crossing] = {}

    def inputs(self, row: int) -> dict[int, int]:
        found = self._into.of(row)
        return found if len(found) < 2 else {each: found[each] for each in sorted(found, key=self._input_rank)}

    def outputs(self, row: int) -> dict[int, int]:
        found = self._out_of.of(row)
        return found if len(found) < 2 else dict(sorted(found.items()))

    def crossing(self, scope: str, *, inward: bool) -> Crossing:
        """Of several edges to one outer node, that of the last inner node counts."""
        if (scope, inward) not in self._crossings:
            inner, outer = (self._consumers, self._producers) if inward else (self._producers, self._consumers)
            start, stop = self.layout.spans[scope]
            rows = self._by_scope[inward].rows(start, stop)
            homes = self.layout.homes[outer[rows]]
            rows = rows[(homes < start) | (homes >= stop)]
            rows = rows[np.argsort(inner[rows], kind="stable")]
            edges = zip(self._producers[rows].tolist(), self._controls[rows].tolist(), strict=True)
            self._crossings[scope, inward] = dict(zip(outer[rows].tolist(), edges, strict=True))
        return self._crossings[scope, inward]

    def proxy_inputs(self, row: int) -> dict[str, int]:
        scopes = self.layout.scopes
        return {
            scopes[producer]: control
            for leaf in self._leaves_of(row)
            for producer, control in self.inputs(leaf).items()
            if scopes[producer] in self.apart and (leaf == row or self._stand_in(leaf, producer) != self._name(leaf))
        }

    def proxy_outputs(self, row: int) -> dict[str, int]:
        return {
            self._stand_in(consumer, leaf): control
            for leaf in self._leaves_of(row)
            if self.layout.scopes[leaf] in self.apart
            for consumer, control in self.outputs(leaf).items()
        }

    @cached_property
    def order(self) -> list[int]:
        """Breadth first."""
        starts = self.layout.first_operator() + self.layout.leaves
        return breadth_first(starts, lambda row: [*self.inputs(row), *self.outputs(row)])

    @cached_property
    def _by_scope(self) -> dict[bool, Groups]:
        homes: Indices = self.layout.homes
        size = len(self.layout.spans)
        return {True: Groups(homes[self._consumers], size), False: Groups(homes[self._producers], size)}

    def _name(self, row: int) -> str:
        return self.layout.names[row]

    def _leaves_of(self, row: int) -> list[int]:
        """The leaves whose proxies a node shows."""
        layout = self.layout
        if not self.apart or layout.sources[row] >= 0:
            return [row] if self.apart else []
        return layout.children(self._name(row)) if self._name(row) in layout.groups else []

    def _stand_in(self, consumer: int, member: int) -> str:
        """What shows a consumer beside the member's group: itself, or its own group."""
        layout = self.layout
        beside = layout.scopes[consumer] == layout.groups[layout.scopes[member]]
        return layout.names[consumer] if beside else layout.scopes[consumer]

    def _input_rank(self, row: int) -> tuple[int, int]:
        layout = self.layout
        kind = layout.graph.kinds[layout.sources[row]]
        if kind == CONSTANT:
            return 3, 0
        return (2, row) if layout.scopes[row] in layout.groups else (int(kind == PARAMETER), 0)
