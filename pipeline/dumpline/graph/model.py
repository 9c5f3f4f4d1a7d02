"""A computation graph in columns. A node is its position."""

import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

OPERATOR, PARAMETER, CONSTANT = "operator", "parameter", "constant"
SUBGRAPH = "subgraph"
"""A function in a text graph. Its input is the value that it returns, and its consumers call it or pass it on."""
CALL = "call"
"""The type of an operator that calls a subgraph. The callee is its first input."""
PICK = "TupleGetItem"
"""The type of an operator that stands for one of its input's outputs: that of its second input, or of its `index`."""
MONAD = "monad"
"""The dtype of a token that orders side effects and holds no values."""
UNKNOWN_RANK = (-2,)
"""The shape of a tensor of which not even the number of dimensions is known."""

_NUMBERED = re.compile(r"-op\d+$")
_REPEAT = re.compile(r"(.*)@([1-9][0-9]{0,8})", re.DOTALL)


class TensorType(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    """A negative size is one that is known only at run time."""


@dataclass(eq=False)
class Graph:
    """Names are unique, and operators keep the file's order.

    Producers come before their consumers, except in a damaged file and from one subgraph to another.
    The columns from `scopes` to `roles` are either empty or whole.
    """

    name: str
    names: list[str] = field(default_factory=list)
    kinds: list[str] = field(default_factory=list)
    op_types: list[str] = field(default_factory=list)
    inputs: list[tuple[int, ...]] = field(default_factory=list)
    """Each node's arguments in order, with -1 for one that the file doesn't define."""
    outputs: list[tuple[TensorType, ...]] = field(default_factory=list)
    """One type per output slot."""
    attributes: list[str] = field(default_factory=list)
    """A JSON object per node. A constant's value is its attribute `value`."""
    stacks: list[str] = field(default_factory=list)
    """See `dumpline.graph.stacks`."""
    results: list[int] = field(default_factory=list)
    """The nodes whose values the graph returns."""
    scopes: list[str] = field(default_factory=list)
    """Each operator's scope, which a name such as `loss[:Scalar]` doesn't show."""
    owners: list[str] = field(default_factory=list)
    """The name of the subgraph that holds each node. Empty for the entry graph, and for constants."""
    ids: list[str] = field(default_factory=list)
    """What the file calls each node where it is an input."""
    declarations: list[bytes] = field(default_factory=list)
    """Each node's types and values in the file's own encoding, for the compatibility layer."""
    roles: list[str] = field(default_factory=list)
    """Each node's role, where the dump states it. Otherwise it follows from the edges and the names."""
    unnamed: list[int] = field(default_factory=list)
    """The nodes whose names the reader had to make up."""
    controls: set[tuple[int, int]] = field(default_factory=set)
    """The inputs that only order execution, as node and position."""
    inferred: set[tuple[int, int]] = field(default_factory=set)
    """The inputs that the dump doesn't record, and that were guessed from equal values, as node and position."""
    problems: list[str] = field(default_factory=list)
    """What is wrong with the file. Each reads on from the file's path."""

    def __len__(self) -> int:
        return len(self.names)

    def attributes_of(self, node: int) -> dict[str, Any]:
        values: dict[str, Any] = json.loads(self.attributes[node])
        return values

    def owner_of(self, node: int) -> str:
        return self.owners[node] if self.owners else ""

    def locate(self, name: str, occurrence: int) -> tuple[int | None, int]:
        """A row's node, and its turn through the graph. A recorded graph has a node for each occurrence."""
        if occurrence and (node := self.positions.get(repeat_name(name, occurrence))) is not None:
            return node, 0
        return self.positions.get(name), occurrence

    def row_name(self, node: int) -> tuple[str, int]:
        """The name and occurrence that a node's rows have. Only a recorded graph's `NAME@N` says the second."""
        return split_repeat(self.names[node]) if self.roles else (self.names[node], 0)

    def row_key(self, node: int) -> str:
        """The key that a node's rows have, which is the same in each micro-batch."""
        name = self.row_name(node)[0]
        return self.keys[self.positions[name]] if name in self.positions else name

    @cached_property
    def scope_names(self) -> list[str]:
        return self.scopes or [name.rpartition("/")[0] for name in self.names]

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: node for node, name in enumerate(self.names)}

    @cached_property
    def keys(self) -> list[str]:
        """Each node's structural key."""
        counts: dict[str, int] = {}
        keys = []
        for name in self.names:
            base = stem(name)
            if base == name:
                keys.append(name)
            else:
                counts[base] = counts.get(base, -1) + 1
                keys.append(structural_key(base, counts[base]))
        return keys


def stem(name: str) -> str:
    """An operator's name without its `-opN`."""
    return _NUMBERED.sub("", name)


def repeat_name(name: str, occurrence: int) -> str:
    return f"{name}@{occurrence}" if occurrence else name


def split_repeat(name: str) -> tuple[str, int]:
    match = _REPEAT.fullmatch(name)
    return (match[1], int(match[2])) if match else (name, 0)


def structural_key(base: str, ordinal: int) -> str:
    """A recompile changes an operator's number, but not its place among those of the same scope and type."""
    return f"{base}#{ordinal}"
