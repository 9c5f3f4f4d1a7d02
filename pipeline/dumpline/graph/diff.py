"""What one graph added, removed and changed against another."""

from dataclasses import dataclass, field
from typing import Any

from dumpline.graph.model import CONSTANT, Graph
from dumpline.graph.pairing import Side, pair
from dumpline.graph.stacks import user_frame


@dataclass(frozen=True, slots=True)
class Change:
    """One operator that was added, removed or changed."""

    name: str
    type: str
    source: str | None
    former_name: str | None = None
    """A changed operator's name in the earlier graph."""
    differences: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    """Before and after, for each of `inputs`, `outputs`, `attributes` and `scope` that differs."""


@dataclass(frozen=True, slots=True)
class Diff:
    before: str
    after: str
    added: tuple[Change, ...]
    removed: tuple[Change, ...]
    changed: tuple[Change, ...]
    unchanged: int


def diff(before: Graph, after: Graph, names: tuple[str, str]) -> Diff:
    old, new = pair(before, after)
    changed = []
    for node in new.operators:
        if (former := new.partners.get(node)) is not None and (found := _differences(old, former, new, node)):
            changed.append(Change(*_describe(after, node), before.names[former], found))
    added, removed = (
        tuple(Change(*_describe(side.graph, node)) for node in side.operators if side.free(node)) for side in (new, old)
    )
    return Diff(*names, added, removed, tuple(changed), len(new.partners) - len(changed))


def _describe(graph: Graph, node: int) -> tuple[str, str, str | None]:
    frame = user_frame(graph.stacks[node])
    return graph.names[node], graph.op_types[node], str(frame) if frame else None


def _differences(old: Side, former: int, new: Side, node: int) -> dict[str, tuple[Any, Any]]:
    before, after = old.graph, new.graph
    found: dict[str, tuple[Any, Any]] = {}
    if len(before.inputs[former]) != len(after.inputs[node]) or not all(
        old.partners.get(was) == now or old.shapes[was] == new.shapes[now]
        for was, now in zip(before.inputs[former], after.inputs[node], strict=True)
    ):
        found["inputs"] = _arguments(before, former), _arguments(after, node)
    if before.outputs[former] != after.outputs[node]:
        found["outputs"] = before.outputs[former], after.outputs[node]
    if old.attributes[former] != new.attributes[node]:
        were, are = before.attributes_of(former), after.attributes_of(node)
        if were != are:  # one file may write 1 where another has 1.0
            found["attributes"] = _without(were, are), _without(are, were)
    if old.place(former) != new.place(node):
        found["scope"] = before.scope_names[former], after.scope_names[node]
    return found


def _arguments(graph: Graph, node: int) -> list[Any]:
    """Names, but a constant's value: its name is only a number."""
    return [
        None
        if each < 0
        else graph.attributes_of(each).get("value")
        if graph.kinds[each] == CONSTANT
        else graph.names[each]
        for each in graph.inputs[node]
    ]


def _without(these: dict[str, Any], those: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in these.items() if name not in those or those[name] != value}
