"""From a name that a person typed to a node or a scope, in one of several graphs."""

from collections.abc import Sequence
from typing import NamedTuple

from dumpline.errors import NodeNotFound
from dumpline.graph.columns import Indices
from dumpline.graph.index import GraphIndex
from dumpline.model.names import choose, listed


class FoundScope(NamedTuple):
    graph: GraphIndex
    scope: str
    group: Indices | None
    """The members meant, where the name was that of one of MindInsight's groups."""


def find_node(indexes: Sequence[GraphIndex], name: str) -> tuple[GraphIndex, int]:
    found = _exact_nodes(indexes, name)
    if not found:
        among, rest = _narrow(indexes, name)
        found = _exact_nodes(among, rest)
    if not found:
        if rest and any(rest in index.tree.spans for index in among):
            raise NodeNotFound(f"{name!r} is a scope and not a node. List the scope to see its nodes.")
        names = choose(rest, dict.fromkeys(each for index in among for each in index.graph.names))
        positions = [(index, index.graph.positions.get(each)) for index in among for each in names]
        found = [(index, node) for index, node in positions if node is not None]
    # A recording's graphs are variants of one step, in which a name means the same node.
    same = all(index.graph.roles for index, _ in found) and len({index.graph.names[at] for index, at in found}) == 1
    if len(found) > 1 and not same:
        names = [f"{index.name}/" * (len(indexes) > 1) + index.graph.names[node] for index, node in found]
        raise _ambiguous(name, "nodes", names)
    return found[0]


def find_scopes(indexes: Sequence[GraphIndex], name: str) -> list[FoundScope]:
    """The scope of that name in each graph that has it."""
    if not name:
        return [FoundScope(index, "", None) for index in indexes]
    if found := _exact_scopes(indexes, name):
        return found
    among, rest = _narrow(indexes, name.rstrip("/"))
    if found := _exact_scopes(among, rest):
        return found
    if _exact_nodes(among, rest):
        raise NodeNotFound(f"{name!r} is a node and not a scope. Look it up as a node.")
    try:
        names = choose(rest, dict.fromkeys(each for index in among for each in index.tree.names if each))
    except NodeNotFound as error:
        advice = "\nTo draw the neighbourhood of a node, give a depth."
        raise NodeNotFound(str(error).replace("No node", "No scope", 1) + advice) from None
    # A part of a scope's name is also in the names of all scopes below it.
    chosen = set(names)
    names = [each for each in names if each.rpartition("/")[0] not in chosen]
    if len(names) > 1:
        raise _ambiguous(name, "scopes", names)
    return _exact_scopes(among, names[0])


def _exact_nodes(indexes: Sequence[GraphIndex], name: str) -> list[tuple[GraphIndex, int]]:
    found = [(index, node) for index in indexes if (node := index.graph.positions.get(name)) is not None]
    return found or [(index, node) for index in indexes if (node := index.find(name)) is not None]


def _exact_scopes(indexes: Sequence[GraphIndex], name: str) -> list[FoundScope]:
    found = [FoundScope(index, name, None) for index in indexes if name in index.tree.spans]
    return found or [FoundScope(index, *group) for index in indexes if (group := index.group(name))]


def _narrow(indexes: Sequence[GraphIndex], name: str) -> tuple[Sequence[GraphIndex], str]:
    """Takes a graph's name off the front."""
    for index in indexes:
        if index.name and f"{name}/".startswith(f"{index.name}/"):
            return [index], name[len(index.name) + 1 :]
    return indexes, name


def _ambiguous(name: str, what: str, names: list[str]) -> NodeNotFound:
    return NodeNotFound(listed(f"{name!r} matches {len(names):,} {what}. Give more of the name:", names))
