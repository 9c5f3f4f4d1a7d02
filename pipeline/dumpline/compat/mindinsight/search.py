"""MindInsight's search: what matches, and the tree in which matches are returned."""

from collections.abc import Callable, Mapping
from typing import Any

from dumpline.compat.mindinsight.display import Display, Record
from dumpline.compat.mindinsight.errors import BadValue
from dumpline.compat.mindinsight.layout import GROUP, NAME_SCOPE

_ACTIVATIONS = (
    "elu fastgelu gelu hsigmoid hswish leakyrelu logsigmoid logsoftmax prelu relu relu6 reluv2 sigmoid softmax tanh"
)

Category = Callable[[str, str], bool]
"""Tests a leaf by its type, and its full name in lower case."""


def category_of(name: Any, condition: Any) -> Category:
    """`name` may also be a member of MindInsight's enum of categories."""
    chosen = condition.get("activation_func") if isinstance(condition, Mapping) else None
    if chosen and not isinstance(chosen, str | list | tuple | set):
        raise BadValue("activation_func must be a string or a list of strings.")
    functions = [chosen] if chosen and isinstance(chosen, str) else chosen or _ACTIVATIONS.split()
    tests: dict[str, Category] = {
        "tensor": lambda kind, full: True,
        "parameter": lambda kind, full: kind == "Parameter",
        "weight": _is_weight,
        "gradient": _is_gradient,
        "activation": lambda kind, full: kind.lower() in functions and not _is_gradient(kind, full),
    }
    name = getattr(name, "value", name)
    if not isinstance(name, str) or name not in tests:
        raise BadValue(f"There is no category {name!r}. Choose from: {', '.join(tests)}.")
    return tests[name]


def _is_weight(kind: str, full: str) -> bool:
    named = kind == "Parameter" and full.endswith((".weight", ".bias"))
    return named and "optimizer-" not in full and not full.startswith("gradients/")


def _is_gradient(kind: str, full: str) -> bool:
    return full.startswith("gradients/") and kind not in ("Parameter", "Const")


def leaves_with(display: Display, prefix: str, text: str, category: Category | None = None) -> list[int]:
    layout = display.layout
    rows = [row for row in display.text(prefix).find(text).tolist() if layout.sources[row] >= 0]
    return (
        rows
        if category is None
        else [row for row in rows if category(layout.types[row], layout.full_name(row).lower())]
    )


class _Branch:
    __slots__ = ("below", "nodes")

    def __init__(self, nodes: list[Record]) -> None:
        self.nodes = nodes
        self.below: dict[str, _Branch] = {}


class Tree:
    """Release 1.0 gives no types for the scopes around a match."""

    def __init__(self, *, typed: bool) -> None:
        self.nodes: list[Record] = []
        self._root = _Branch(self.nodes)
        self._typed = typed

    def add_rows(self, display: Display, prefix: str, rows: list[int]) -> None:
        layout = display.layout
        scope, branch = None, self._root
        for row in rows:
            if layout.scopes[row] != scope:
                scope = layout.scopes[row]
                branch = self._enter(self._root, display.name, NAME_SCOPE) if prefix else self._root
                for name in layout.hierarchy.path(scope):
                    branch = self._enter(branch, prefix + name, GROUP if name in layout.groups else NAME_SCOPE)
            if layout.sources[row] >= 0:
                branch.nodes.append({"name": prefix + layout.names[row], "type": layout.types[row], "nodes": []})
            else:
                self._match(branch, prefix + layout.names[row], layout.types[row])

    def add_graph(self, name: str) -> None:
        self._match(self._root, name, NAME_SCOPE)

    def _match(self, parent: _Branch, name: str, node_type: str) -> None:
        """A scope that matches loses the matches found in it so far."""
        branch = self._enter(parent, name, node_type)
        branch.nodes.clear()
        branch.below.clear()

    def _enter(self, parent: _Branch, name: str, node_type: str) -> _Branch:
        if (branch := parent.below.get(name)) is None:
            branch = parent.below[name] = _Branch([])
            parent.nodes.append({"name": name, "type": node_type if self._typed else None, "nodes": branch.nodes})
        return branch
