"""The answers of `value`, as text or JSON."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dumpline.cli.output import cell_of, say, say_json, say_table
from dumpline.cli.statistics import tensor_of
from dumpline.errors import BadArgument
from dumpline.model.phrases import counted, type_of
from dumpline.query.difference import MAX_ELEMENTS, Pair
from dumpline.query.extremes import Element
from dumpline.query.selection import select
from dumpline.query.values import Value, json_number

SHOWN_ELEMENTS = 1_000
CORNER_ELEMENTS = 64

_PLACE = ("run", "rank", "step", "node", "side", "slot", "occurrence", "dtype", "shape", "path")
_COUNTS = ("count", "changed_count", "non_finite_count", "outside_count")
_FIGURES = {
    "abs_mean_diff": "mean absolute difference",
    "max_abs_diff": "largest absolute difference",
    "max_rel_diff": "largest relative difference",
    "cosine": "cosine",
}
_EXTREMES = {"min": "lowest", "max": "highest", "abs_min": "nearest to zero", "abs_max": "farthest from zero"}


class View:
    """A slice of a tensor. Each method reads before it prints, so that a failure leaves no half answer."""

    def __init__(self, value: Value, index: str | None, as_json: bool) -> None:
        self._value, self._index, self._as_json = value, index, as_json
        self._selection = select(value.shape, index)

    def values(self) -> None:
        count = self._selection.count
        if self._as_json:
            if count > MAX_ELEMENTS:
                raise BadArgument(
                    f"That is {count:,} elements of {type_of(self._value.dtype, self._value.shape)}, "
                    f"and --json gives at most {MAX_ELEMENTS:,}. Use --slice, or --save."
                )
            self._say_json(values=_nested(self._value.read(self._index)))
            return
        shown = self._selection if count <= SHOWN_ELEMENTS else self._selection.corner(CORNER_ELEMENTS)
        values = self._value.read(str(shown))
        self._say_heading()
        _say_array(values)
        if shown.count < count:
            say(f"This is {shown}: {shown.count} of {count:,} elements. For others, use --slice or --save.", err=True)

    def non_finite(self, limit: int) -> None:
        found = self._value.non_finite(self._index, limit=limit)
        if self._as_json:
            self._say_json(non_finite={"count": found.count, "first": list(map(_element, found.first))})
            return
        self._say_heading()
        say(f"Not finite: {found.count:,} of {counted(self._selection.count, 'element')}")
        if found.first:
            say_table(("position", "value"), [(str(list(at)), str(value)) for at, value in found.first], indent="  ")
        if len(found.first) < found.count:
            say(f"These are the first {len(found.first):,}. For more, use --limit or --slice.", err=True)

    def extremes(self) -> None:
        extremes = self._value.extremes(self._index)
        found = {name: getattr(extremes, name) for name in _EXTREMES}
        if self._as_json:
            self._say_json(extremes={name: element and _element(element) for name, element in found.items()})
            return
        self._say_heading()
        if extremes.min:
            rows = [(_EXTREMES[name], str(list(at)), _text(value)) for name, (at, value) in found.items()]
            say_table(("element", "position", "value"), rows, indent="  ")
        else:
            say("No element is finite.")

    def difference(self, other: Value, rtol: float, atol: float, limit: int) -> None:
        found = self._value.diff(other, self._index, rtol=rtol, atol=atol, limit=limit)
        if self._as_json:
            document = {name: getattr(found, name) for name in (*_COUNTS, *_FIGURES)}
            document["largest"] = [
                _element(pair) | {"other": json_number(pair.other), "difference": json_number(pair.difference)}
                for pair in found.largest
            ]
            document["values"] = None if found.values is None else _nested(found.values)
            self._say_json(other=_place(other), difference=document)
            return
        self._say_heading()
        say(f"less {_where(other)}" + f", named {other.node}" * (other.node != self._value.node))
        say(f"Changed: {found.changed_count:,} of {counted(found.count, 'element')}")
        if found.non_finite_count:
            say(f"Not finite on either side, and left out of the figures: {found.non_finite_count:,}")
        if not found.changed_count:
            return
        say(f"Beyond rtol {rtol:g} and atol {atol:g}: {found.outside_count:,}")
        if found.non_finite_count:
            say("Of the finite pairs:")
        for name, words in _FIGURES.items():
            figure = getattr(found, name)
            say(f"  {words:<27}  {f'{figure:.9g}' if name == 'cosine' and figure else cell_of(figure)}")
        if found.largest:
            rows = [
                (str(list(pair.position)), *map(_text, (pair.value, pair.other, pair.difference)))
                for pair in found.largest
            ]
            say_table(("position", "value", "other", "difference"), rows, indent="  ")
        if self._index is not None and found.values is not None and found.count <= SHOWN_ELEMENTS:
            _say_array(found.values)

    def save(self, path: str) -> None:
        self._value.save(path, self._index)
        if self._as_json:
            self._say_json(saved=path)
        else:
            self._say_heading()
            say(f"Saved {counted(self._selection.count, 'element')} to {path}")

    def _say_json(self, **answer: object) -> None:
        say_json(_place(self._value) | {"slice": str(self._selection)} | answer)

    def _say_heading(self) -> None:
        say(self._value.node, bold=True)
        say(_where(self._value) + f", slice {self._selection}" * (self._index is not None))


def _place(value: Value) -> dict[str, Any]:
    return {name: getattr(value, name) for name in _PLACE}


def _element(element: Element | Pair) -> dict[str, object]:
    return {"position": element.position, "value": json_number(element.value)}


def _where(value: Value) -> str:
    tensor = f"{tensor_of(_place(value))}: {type_of(value.dtype, value.shape)}"
    return f"{value.run}, rank {value.rank}, step {value.step}, {tensor}"


def _in_numpy_types(values: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(invalid="ignore"):
        return values.astype(np.float32) if values.dtype.name.startswith(("bfloat", "float8")) else values


def _say_array(values: NDArray[Any]) -> None:
    """Each number has the digits that tell it from its neighbours in its type."""
    plain = _in_numpy_types(values)
    width = max((len(str(each)) for each in plain.ravel()), default=0)
    say(np.array2string(plain, 120, threshold=SHOWN_ELEMENTS, formatter={"all": lambda each: str(each).rjust(width)}))


def _nested(values: NDArray[Any]) -> object:
    if not values.size:  # its other dimensions can have any length
        return []
    if values.dtype.kind == "c":
        return np.array([json_number(each) for each in values.ravel().tolist()]).reshape(*values.shape, 2).tolist()
    return _in_numpy_types(values).tolist()


def _text(value: complex) -> str:
    return f"{value:.9g}" if isinstance(value, float | complex) else str(value)
