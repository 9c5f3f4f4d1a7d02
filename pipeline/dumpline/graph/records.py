"""What graph queries return."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from dumpline.errors import BadArgument
from dumpline.graph.model import TensorType
from dumpline.graph.stacks import Frame

SCOPE = "scope"
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Entry:
    """A node or a scope, in a list of them."""

    graph: str
    name: str
    kind: str
    """`scope`, `operator`, `parameter`, `constant` or `subgraph`."""
    type: str
    """An operator's type, such as `MatMul`. Empty for a scope."""
    operators: int | None = None
    """How many a scope holds, at any depth."""
    distance: int | None = None
    """Edges from the node at which a walk began: negative towards its inputs, positive towards its consumers."""


@dataclass(frozen=True, slots=True)
class Edge:
    """One argument of an operator, seen from either end."""

    name: str | None
    """The node at the other end. None for an input that the file doesn't define."""
    type: str | None
    position: int
    """Which of the consumer's arguments this is."""
    control: bool
    """Whether it only orders execution."""
    inferred: bool = False
    """Whether the dump doesn't record it, and it was guessed from equal values."""


@dataclass(frozen=True, slots=True)
class Node:
    graph: str
    name: str
    kind: str
    type: str
    scope: str
    """For a parameter or constant, the scope of its first consumer."""
    subgraph: str | None
    """The subgraph that holds the node, unless that is the entry graph."""
    attributes: dict[str, Any]
    outputs: tuple[TensorType, ...]
    source: str | None
    """The innermost frame in the user's own code."""
    stack: tuple[Frame, ...]
    """Innermost first."""
    inputs: tuple[Edge, ...]
    """In argument order, with repeats."""
    consumers: tuple[Edge, ...]
    """In the file's order, one per argument."""


@dataclass(frozen=True, slots=True)
class Page(Generic[T]):
    """Some of the `total` results, from `offset` on."""

    total: int
    offset: int
    items: tuple[T, ...]

    def __iter__(self) -> Iterator[T]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)


Run = tuple[Any, Callable[[Any], T]]
"""A list or array of results, and how to make an item of one."""


def page_of(runs: Sequence[Run[T]], offset: int, limit: int | None) -> Page[T]:
    """Makes only the items that the page shows."""
    if offset < 0 or (limit is not None and limit < 0):
        raise BadArgument("The offset and the limit cannot be negative.")
    items: list[T] = []
    total = 0
    for rows, make in runs:
        start = max(offset - total, 0)
        items.extend(map(make, rows[start : None if limit is None else start + limit - len(items)]))
        total += len(rows)
    return Page(total, offset, tuple(items))
