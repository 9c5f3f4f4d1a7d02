"""The tree of scopes that operators' names spell."""

from itertools import accumulate

import numpy as np

from dumpline.graph.columns import Edges, Groups, Indices, coded
from dumpline.graph.model import OPERATOR, SUBGRAPH, Graph

MAX_DEPTH = 64
"""Scopes below this depth are children of their ancestor at this depth."""


def scope_chain(scope: str) -> list[str]:
    """A scope's ancestors, outermost first, and then itself. The top, which is named "", is left out."""
    return [name for name in accumulate(scope.split("/", MAX_DEPTH), "{}/{}".format) if name]


class Hierarchy:
    """Scopes by name. A parent is always added before its children."""

    def __init__(self) -> None:
        self.parents: dict[str, str] = {}
        self.children: dict[str, list[str]] = {"": []}

    def add(self, scope: str) -> None:
        if scope in self.children:
            return
        parent = ""
        for name in scope_chain(scope):
            if name not in self.children:
                self.attach(name, parent)
            parent = name

    def attach(self, name: str, parent: str) -> None:
        self.parents[name] = parent
        self.children[name] = []
        self.children[parent].append(name)

    def path(self, scope: str) -> list[str]:
        """From the outermost scope down to this one."""
        names = []
        while scope:
            names.append(scope)
            scope = self.parents[scope]
        return names[::-1]

    def spans(self) -> dict[str, tuple[int, int]]:
        """Numbers the scopes so that those at or below each are a range, which begins with its own number."""
        sizes = dict.fromkeys(self.children, 1)
        for name, parent in reversed(self.parents.items()):
            sizes[parent] += sizes[name]
        spans = {"": (0, sizes[""])}
        for parent, children in self.children.items():
            start = spans[parent][0] + 1
            for name in children:
                spans[name] = start, start + sizes[name]
                start += sizes[name]
        return spans


class ScopeTree:
    """Operators lie in one scope. A parameter or constant is listed in each scope that reads it."""

    def __init__(self, graph: Graph, edges: Edges) -> None:
        kinds, kind_codes = coded(graph.kinds)
        placed = np.array([kind in (OPERATOR, SUBGRAPH) for kind in kinds], bool)[kind_codes]
        scopes, codes = coded(graph.scope_names)
        self.hierarchy = Hierarchy()
        for code in np.unique(codes[placed]).tolist():
            self.hierarchy.add(scopes[code])
        self.spans = self.hierarchy.spans()
        self.names = sorted(self.spans, key=self.spans.__getitem__)
        self.homes: Indices = np.array([self.spans.get(scope, (0,))[0] for scope in scopes], np.int64)[codes] * placed
        """Each node's scope, by number."""

        reads = ~placed[edges.producers]
        values, places = edges.producers[reads], self.homes[edges.consumers[reads]]
        read, first = np.unique(values, return_index=True)
        self.homes[read] = places[first]
        once = np.sort(np.unique(places * len(graph) + values, return_index=True)[1])
        unread = np.setdiff1d(np.flatnonzero(~placed), read)
        self._listed = np.concatenate([np.flatnonzero(placed), values[once], unread])
        keys = np.concatenate([self.homes[placed], places[once], np.zeros_like(unread)])
        self._members = Groups(keys, len(self.names))

        operators = np.array([kind == OPERATOR for kind in kinds], bool)[kind_codes]
        self._before = [0, *np.cumsum(np.bincount(self.homes[operators], minlength=len(self.names))).tolist()]

    def members(self, scope: str) -> Indices:
        """Operators in the file's order, then the parameters and constants that they read."""
        members: Indices = self._listed[self._members.rows(self.spans[scope][0])]
        return members

    def below(self, scope: str) -> Indices:
        """The members of a scope and of all scopes in it, in the file's order."""
        members: Indices = np.unique(self._listed[self._members.rows(*self.spans[scope])])
        return members

    def operators(self, scope: str) -> int:
        start, stop = self.spans[scope]
        count: int = self._before[stop] - self._before[start]
        return count

    def home(self, node: int) -> str:
        return self.names[int(self.homes[node])]
