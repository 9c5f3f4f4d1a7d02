"""Turn the marks on a process's cells into entries of `kernels`, for devices on which MindSpore ignores marks."""

import gc
import re
from collections.abc import Iterable, Iterator
from typing import Any

_OWN_OPERATOR = "(Grad_[^/]*/)*[^/]*-op[0-9]+"
_CONTAINERS = ("CellList", "CellDict", "SequentialCell")
_RECOMPUTED = "recompute_"


class Marks:
    """A cell doesn't know its parent, so the networks are found among all of the process's objects."""

    def __init__(self, mindspore: Any) -> None:
        kinds = (mindspore.nn.Cell, mindspore.ops.Primitive)
        gc.collect()  # a network that was dropped is a cycle, and would still be found
        found = [candidate for candidate in gc.get_objects() if issubclass(type(candidate), kinds)]
        cells = [
            candidate for candidate in found if isinstance(candidate, kinds[0]) and "_primitives" in vars(candidate)
        ]
        cells.sort(key=lambda cell: cell.create_time)  # so that every rank names them alike
        held = {id(member) for cell in cells for member in (*cell.cells(), *cell._primitives.values())}
        loose = [candidate for candidate in found if id(candidate) not in held]
        trees = [_tree(inner) for inner in cells if id(inner) not in held]
        # A cell in two networks, as in training and evaluation, is named by the larger.
        self._trees = sorted((tree for tree in trees if any(map(_has_marks, tree))), key=len, reverse=True)
        self._primitives = [candidate for candidate in loose if isinstance(candidate, kinds[1]) and _mark_on(candidate)]

    def __bool__(self) -> bool:
        return bool(self._trees or self._primitives)

    def kernels(self) -> list[str]:
        """Return the entries. This also sets the cells' scopes, which a cell in a compiled function would lack."""
        for number, (root, *_) in enumerate(self._trees):
            if number or _has_marks(root):
                root._set_scope(f"Default/net{number}-{type(root).__name__}")
            for scope, cell in root._children_scope_recursive(_scope_of(root) or "Default"):
                cell._set_scope(scope)
        cells = {id(cell): cell for tree in self._trees for cell in tree if _has_marks(cell)}.values()
        patterns = [*_scope_patterns(cells), *(f".*/{_operators([primitive.name])}" for primitive in self._primitives)]
        weights = {weight.name for cell in cells if _is_marked(cell) for weight in cell.get_parameters(expand=False)}
        if weights:
            patterns.append("|".join(map(_literal, sorted(weights))))
        return [f"name-regex({pattern})" for pattern in dict.fromkeys(patterns)]


def _scope_patterns(cells: Iterable[Any]) -> Iterator[str]:
    """Return as few patterns as possible, since MindSpore tries each on every operator at every step."""
    whole: set[str] = set()
    for cell in sorted(cells, key=_scope_of):
        scope = _scope_of(cell)
        if any(scope[: slash.start()] in whole for slash in re.finditer("/", scope)):
            continue
        head = f".*{_literal(scope)}/"  # a gradient's scope begins with Gradients/
        if all(_is_marked(inner) and not _named(inner, False) for inner in _tree(cell)):
            whole.add(scope)
            yield f"{head}.*"
        elif not _is_marked(cell):
            yield head + _operators(_named(cell, True))
        elif cleared := _named(cell, False):
            yield f"{head}(?!{_operators(cleared)}){_OWN_OPERATOR}"
        elif type(cell).__name__ not in _CONTAINERS:  # MindSpore warns of an entry that it never used
            yield head + _OWN_OPERATOR


def _operators(types: list[str]) -> str:
    """Return a pattern for how the names of these types' operators end, forward and backward."""
    names = "|".join(map(_literal, types))
    return f"(({names})-op[0-9]+|Grad_({names})/.*)"


def _literal(text: str) -> str:
    """MindSpore doubles a backslash and drops spaces and quotes, so none can be used."""
    return "".join(
        letter if letter.isalnum() or letter in "/_-" else "." if letter in ' "\\^[]' else f"[{letter}]"
        for letter in text
    )


def _tree(cell: Any) -> list[Any]:
    return [inner for _, inner in cell.cells_and_names()]


def _scope_of(cell: Any) -> str:
    return str(cell.get_scope() or "").removeprefix(_RECOMPUTED)


def _is_marked(cell: Any) -> bool:
    return getattr(cell, "_func_graph_flags", {}).get("dump") is True


def _mark_on(primitive: Any) -> bool | None:
    return {"true": True, "false": False}.get(vars(primitive).get("attrs", {}).get("dump"))


def _named(cell: Any, mark: bool) -> list[str]:
    """Return the types of a cell's own primitives that have this mark."""
    return sorted({primitive.name for primitive in cell._primitives.values() if _mark_on(primitive) is mark})


def _has_marks(cell: Any) -> bool:
    return _is_marked(cell) or bool(_named(cell, True))
