"""The nodes that MindInsight displays for a graph, in its order: groups, copies and scopes included."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from dumpline.graph.checks import separate_names
from dumpline.graph.columns import Edges, Groups, Indices, coded, edges_of
from dumpline.graph.model import CONSTANT, PARAMETER, Graph
from dumpline.graph.scopes import Hierarchy

NAME_SCOPE, GROUP = "name_scope", "aggregation_scope"
SMALLEST_GROUP = 5

_SUMMARIES = ("[:image]", "[:scalar]", "[:graph]", "[:histogram]", "[:tensor]")

Copy = tuple[str, int]
"""A scope, and the node of the native graph that is shown in it."""


def join(scope: str, base: str) -> str:
    return f"{scope}/{base}" if scope else base


class Layout:
    """Columns with a row per displayed node. A row names its node in the native graph and copies nothing else."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.names: list[str] = []
        self.types: list[str] = []
        self.scopes: list[str] = []
        self.sources: list[int] = []
        """Each leaf's node in the native graph, and -1 for a scope."""
        self.groups: dict[str, str] = {}
        """From each group to the scope that it is in."""
        self.hierarchy = Hierarchy()
        self._ids = graph.ids or graph.names
        self._unnamed = set(graph.unnamed)
        self._rows: dict[Copy, int] = {}

        kinds, codes = coded(graph.kinds)
        shown = np.fromiter(map(bool, self._ids), bool, len(graph))
        self._parameter = np.array([kind == PARAMETER for kind in kinds], bool)[codes]
        self._constant = np.array([kind == CONSTANT for kind in kinds], bool)[codes]
        self._operator_rows = np.full(len(graph), -1)
        native = edges_of(graph.inputs)
        self._native = Edges(*(column[shown[native.producers] & shown[native.consumers]] for column in native))

        self._lay_out(np.flatnonzero(shown & ~self._parameter & ~self._constant).tolist())
        self._separate_names()
        self.positions = dict(zip(self.names, range(len(self.names)), strict=True))
        self.spans = self.hierarchy.spans()
        self.homes: Indices = np.array([self.spans[scope][0] for scope in self.scopes], np.int64)
        self._children = Groups(self.homes, len(self.spans))

    def children(self, scope: str) -> list[int]:
        found: list[int] = self._children.rows(self.spans[scope][0]).tolist() if scope in self.spans else []
        return found

    def count_children(self, scope: str) -> int:
        return self._children.size(self.spans[scope][0])

    def full_name(self, row: int) -> str:
        source = self.sources[row]
        if source < 0 or self.graph.kinds[source] in (PARAMETER, CONSTANT) or source in self._unnamed:
            return self.names[row]
        return self.graph.names[source]

    @cached_property
    def leaves(self) -> list[int]:
        return [row for row, source in enumerate(self.sources) if source >= 0]

    @cached_property
    def by_full_name(self) -> dict[str, int]:
        return {self.full_name(row): row for row in self.leaves}

    def first_operator(self) -> list[int]:
        """The one whose id is 1, if there is one."""
        return [row for row in self.leaves if self._ids[self.sources[row]] == "1"][:1]

    def edges(self) -> tuple[Indices, Indices, Indices]:
        """Each input's producer and consumer as rows, and whether it is a control edge."""
        native, scopes = self._native, self.graph.scope_names
        producers, consumers = self._operator_rows[native.producers], self._operator_rows[native.consumers]
        for copied, scope_of in ((self._parameter, scopes.__getitem__), (self._constant, self._final_scope)):
            rows = np.flatnonzero(copied[native.producers])
            copies = zip(map(scope_of, native.consumers[rows].tolist()), native.producers[rows].tolist(), strict=True)
            producers[rows] = [self._rows[copy] for copy in copies]
        controls = [(consumer << 32) + position for consumer, position in self.graph.controls]
        return producers, consumers, np.isin((native.consumers << 32) + native.positions, controls).astype(np.int64)

    def _lay_out(self, operators: list[int]) -> None:
        scopes, op_types = self.graph.scope_names, self.graph.op_types
        parameters = dict.fromkeys((scopes[reader], node) for node, reader in self._reads(self._parameter))
        top = sorted(copy for copy in parameters if not copy[0])
        inner = [copy for copy in parameters if copy[0]]
        alike: dict[tuple[str, str], list[int]] = {}
        for node in operators:
            alike.setdefault((scopes[node], op_types[node]), []).append(node)
        for scope, node in top + inner:
            alike.setdefault((scope, op_types[node]), []).append(node)
        grouped = {key: nodes for key, nodes in alike.items() if len(nodes) >= SMALLEST_GROUP}
        self._group_of = {
            (scope, op_type): join(scope, f"{op_type}[{len(nodes)}]_{number}")
            for number, ((scope, op_type), nodes) in enumerate(grouped.items())
        }
        self.groups = {name: scope for (scope, _), name in self._group_of.items()}
        constants = {node for node, reader in self._reads(self._constant) if not self._final_scope(reader)}

        loose = [(scopes[node], node) for node in operators] + top
        loose += [("", node) for node in sorted(constants)] + inner
        for scope, node in loose:
            if (scope, op_types[node]) not in grouped or self.graph.kinds[node] == CONSTANT:
                self._add_leaf(scope, node)
        for (scope, op_type), name in self._group_of.items():
            self.hierarchy.add(scope)
            if name not in self.hierarchy.children:
                self.hierarchy.attach(name, scope)
            for node in grouped[scope, op_type]:
                self._add_leaf(scope, node, name)
            self._add(name, GROUP, scope, -1)
        for name, parent in self.hierarchy.parents.items():
            if name not in self.groups:
                self._add(name, NAME_SCOPE, parent, -1)
        reads = sorted(self._reads(self._constant), key=lambda read: self._operator_rows[read[1]])
        for scope, node in dict.fromkeys((self._final_scope(reader), node) for node, reader in reads):
            if scope:
                self._add_leaf(scope, node)

    def _reads(self, wanted: Indices) -> Iterator[tuple[int, int]]:
        rows = wanted[self._native.producers]
        return zip(self._native.producers[rows].tolist(), self._native.consumers[rows].tolist(), strict=True)

    def _final_scope(self, operator: int) -> str:
        scope = self.graph.scope_names[operator]
        return self._group_of.get((scope, self.graph.op_types[operator]), scope)

    def _add_leaf(self, scope: str, node: int, group: str = "") -> None:
        graph = self.graph
        name = graph.names[node]
        if graph.kinds[node] in (PARAMETER, CONSTANT):
            name = join(scope, self._ids[node])
            self._rows[scope, node] = len(self.names)
        else:
            self._operator_rows[node] = len(self.names)
            if node in self._unnamed or (name[-1:] == "]" and name.lower().endswith(_SUMMARIES)):
                name = join(scope, graph.op_types[node] + self._ids[node])
        prefix, _, base = name.rpartition("/")
        if group:
            name = f"{group}/{base}"
        elif prefix != scope or scope not in self.hierarchy.children:
            self.hierarchy.add(prefix)
            self.hierarchy.add(scope)
        self._add(name, graph.op_types[node], group or scope, node)

    def _add(self, name: str, node_type: str, scope: str, source: int) -> None:
        self.names.append(name)
        self.types.append(node_type)
        self.scopes.append(scope)
        self.sources.append(source)

    def _separate_names(self) -> None:
        """MindInsight fails where names collide. Here a scope keeps its name, and a leaf gets another."""
        if len(set(self.names)) == len(self.names):
            return
        scopes = list(self.hierarchy.parents)
        leaves = [self.names[row] for row in self.leaves]
        names = scopes + [_bracketed(name) if name in self.hierarchy.parents else name for name in leaves]
        separate_names(names)
        for row, name in zip(self.leaves, names[len(scopes) :], strict=True):
            self.names[row] = name


def _bracketed(name: str) -> str:
    scope, _, base = name.rpartition("/")
    return join(scope, f"({base})")
