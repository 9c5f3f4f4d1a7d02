"""Which operator of one graph is which of another, judged by structure. Names and their numbers play no part."""

import json
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from functools import cache

from dumpline.graph.checks import producers_first
from dumpline.graph.model import CALL, CONSTANT, OPERATOR, PARAMETER, Graph

_SUBGRAPH_NUMBERS = re.compile(r"(?<![A-Za-z\d])\d++_|[._]\d++$")
_SERIAL = re.compile(r"(?<=Parameter_)\d+|(?<=Node_)\d+|(?<=equiv_)\d+|(?<=\])\d+|^\d+|\(\d+\)$")


def subgraph_stem(name: str) -> str:
    """A subgraph's name without the numbers that each copy of it gains."""
    return _SUBGRAPH_NUMBERS.sub("", name)


class Side:
    """One of two graphs. Equal numbers in `shapes` mean equal computations, on either side."""

    def __init__(self, graph: Graph, numbers: dict[Hashable, int]) -> None:
        self.graph = graph
        self.operators = [node for node, kind in enumerate(graph.kinds) if kind == OPERATOR]
        self.attributes = list(map(cache(lambda text: json.dumps(json.loads(text), sort_keys=True)), graph.attributes))
        self.partners: dict[int, int] = {}
        self.consumers: dict[int, list[tuple[int, int]]] = {}
        for node in self.operators:
            for position, producer in enumerate(graph.inputs[node]):
                self.consumers.setdefault(producer, []).append((node, position))

        self.shapes = [-1] * (len(graph) + 1)
        """The extra last one is that of an input that the file doesn't define."""
        self._stem = cache(subgraph_stem)
        repeats: Counter[Hashable] = Counter()
        for node, kind in enumerate(graph.kinds):
            if kind != OPERATOR:
                key = self._leaf(node)
                # Parameters that differ only in their numbers are told apart by their order in the subgraph.
                counted = key, graph.owner_of(node)
                repeats[counted] += kind == PARAMETER
                self.shapes[node] = numbers.setdefault((key, repeats[counted]), len(numbers))
        for node in producers_first(graph)[0]:
            if graph.kinds[node] == OPERATOR:
                key = self.look(node), self.owner(node), *map(self.shapes.__getitem__, graph.inputs[node])
                self.shapes[node] = numbers.setdefault(key, len(numbers))

    def place(self, node: int) -> tuple[str, str]:
        """Its type and scope. Only some files give a call's scope, so that does not count."""
        op_type = self.graph.op_types[node]
        return op_type, "" if op_type == CALL else self.graph.scope_names[node]

    def owner(self, node: int) -> str:
        return self._stem(self.graph.owner_of(node))

    def look(self, node: int) -> Hashable:
        return self.place(node), self.attributes[node], self.graph.outputs[node]

    def free(self, node: int) -> bool:
        return node >= 0 and self.graph.kinds[node] == OPERATOR and node not in self.partners

    def _leaf(self, node: int) -> Hashable:
        graph, owner = self.graph, self.graph.owner_of(node)
        if graph.kinds[node] == CONSTANT:
            return CONSTANT, self.attributes[node]
        if graph.kinds[node] == PARAMETER:
            return PARAMETER, self._stem(owner), _SERIAL.sub("", graph.names[node].removeprefix(f"@{owner}:"))
        return graph.kinds[node], self._stem(graph.names[node].removeprefix("@"))


Key = Callable[[Side, int], Hashable]

# From the surest evidence to the weakest. With True, equal keys pair up in order; else only a key that is unique does.
_ROUNDS: list[tuple[Key, bool]] = [
    (lambda side, node: (side.place(node), side.graph.stacks[node], side.owner(node)), False),
    (lambda side, node: (side.look(node), side.graph.stacks[node]), False),
    (lambda side, node: (side.place(node), side.graph.stacks[node]), False),
    (lambda side, node: side.graph.stacks[node] and (side.look(node), side.graph.stacks[node], side.owner(node)), True),
    (lambda side, node: side.graph.stacks[node] and (side.look(node), side.graph.stacks[node]), True),
    (lambda side, node: side.graph.stacks[node] and (side.graph.op_types[node], side.graph.stacks[node]), True),
    (lambda side, node: side.place(node), False),
]


def pair(before: Graph, after: Graph) -> tuple[Side, Side]:
    """Fills each side's `partners`."""
    numbers: dict[Hashable, int] = {}
    old, new = Side(before, numbers), Side(after, numbers)
    pairs = _pair_by(old, new, lambda side, node: (side.shapes[node], side.graph.stacks[node]), True)
    pairs += _pair_by(old, new, lambda side, node: (side.shapes[node],), True)
    _spread(old, new, pairs)
    for key, in_order in _ROUNDS:
        _spread(old, new, _pair_by(old, new, key, in_order))
    return old, new


def _pair_by(old: Side, new: Side, key: Key, in_order: bool) -> list[tuple[int, int]]:
    olds, news = (
        _grouped((key(side, node), node) for node in side.operators if side.free(node)) for side in (old, new)
    )
    return _join(old, new, olds, news, in_order)


def _grouped(keyed: Iterable[tuple[Hashable, int]]) -> dict[Hashable, list[int]]:
    groups: dict[Hashable, list[int]] = {}
    for key, node in keyed:
        if key:
            groups.setdefault(key, []).append(node)
    return groups


def _join(
    old: Side, new: Side, olds: dict[Hashable, list[int]], news: dict[Hashable, list[int]], in_order: bool
) -> list[tuple[int, int]]:
    pairs = []
    for key, nodes in olds.items():
        others = news.get(key, [])
        if in_order or len(nodes) == len(others) == 1:
            for node, other in zip(nodes, others, strict=False):
                if old.free(node) and new.free(other):
                    old.partners[node], new.partners[other] = other, node
                    pairs.append((node, other))
    return pairs


def _spread(old: Side, new: Side, pairs: list[tuple[int, int]]) -> None:
    """Operators of one type and scope that a pair reads, or that read it, at the same argument are a pair too."""
    for node, other in pairs:
        olds, news = _around(old, node), _around(new, other)
        pairs += _join(old, new, olds, news, False)


def _around(side: Side, node: int) -> dict[Hashable, list[int]]:
    inputs = [(each, ~position) for position, each in enumerate(side.graph.inputs[node])]
    near = [*inputs, *side.consumers.get(node, ())]
    return _grouped(((position, side.place(each)), each) for each, position in near if side.free(each))
