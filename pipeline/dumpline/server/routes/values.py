"""A tensor's elements, where they are extreme or not finite, and how they differ from another's."""

from dataclasses import asdict
from typing import Annotated, Any

import numpy as np
from fastapi import Query
from numpy.typing import NDArray
from pydantic import Field

from dumpline.errors import BadArgument
from dumpline.query.difference import MAX_ELEMENTS
from dumpline.query.selection import select
from dumpline.query.values import LISTED, Value, json_number
from dumpline.server.answering import Router
from dumpline.server.backend import Backend, RunName, Served
from dumpline.server.rows import Side
from dumpline.server.shapes import MAX_LIMIT, AttemptNumber, Float, Name, OfAttempt, Rank, Shape, Step, Text, Two

MAX_SAFE_INTEGER = 2**53 - 1

Digits = Annotated[str, Field(pattern=r"^-?[0-9]+$")]
"""An integer that a double would round. It is sent only to those who ask, with `quote_integers`."""
Number = bool | int | Float | Two[Float] | Digits
"""A complex one is its real and its imaginary part."""

router = Router()


class Whole(Shape):
    """The tensor that a name was taken to mean."""

    run: str
    rank: int
    step: int
    node: str
    side: Side
    slot: int
    occurrence: int
    dtype: str
    shape: list[int]
    path: str


class Sliced(Shape):
    tensor: Whole
    slice: str
    """Spelled out for every dimension."""
    shape: list[int]
    """Of the slice."""


class Values(Sliced):
    values: list[Number]
    """Flat, in C order. A complex number is its real and its imaginary part."""


class Element(Shape):
    position: list[int]
    """In the whole tensor."""
    value: Number


class NonFinite(Sliced):
    count: int
    first: list[Element]
    """In C order."""


class Extremes(Sliced):
    """Of the finite elements, the earliest among equals. They are null if there is none."""

    min: Element | None
    max: Element | None
    abs_min: Element | None
    """The nearest to zero."""
    abs_max: Element | None


class ElementPair(Element):
    other: Number
    difference: Number


class Difference(Sliced):
    """The tensor less the other. `outside_count` to `cosine` cover the pairs in which both elements are finite."""

    other: Whole
    count: int
    changed_count: int
    non_finite_count: int
    outside_count: int
    abs_mean_diff: Float | None
    max_abs_diff: int | Float | Digits | None
    max_rel_diff: Float | None
    cosine: Float | None
    largest: list[ElementPair]
    values: list[Number] | None
    """Flat, in C order. Null for over 100,000, or with `values=false`."""


class ValuesQuery(OfAttempt):
    tensor: Name
    """A node, then :SLOT or :input:SLOT if needed."""
    step: Step
    rank: Rank | None = None
    """By default the lowest that has the node."""
    occurrence: Rank | None = None
    slice: Text | None = None
    """As in NumPy: [0, 2:5, ::4]."""
    quote_integers: bool = False
    """Whether to give an integer of 2^53 or more in size as a string, since JavaScript would round the number."""

    def number(self, value: complex) -> object:
        is_large = isinstance(value, int) and abs(value) > MAX_SAFE_INTEGER
        return str(value) if is_large and self.quote_integers else json_number(value)

    def element(self, position: tuple[int, ...], value: complex) -> dict[str, object]:
        return {"position": position, "value": self.number(value)}

    def flat(self, elements: NDArray[Any]) -> list[object]:
        with np.errstate(invalid="ignore"):
            return list(map(self.number, elements.ravel().tolist()))


class ListingQuery(ValuesQuery):
    limit: int = Field(LISTED, ge=1, le=MAX_LIMIT)
    """The most elements to list with their positions."""


class DifferenceQuery(ListingQuery):
    other_run: Text | None = None
    other_attempt: AttemptNumber | None = None
    """By default the same as `attempt` or, with `other_run`, that run's history."""
    other_step: Step | None = None
    other_rank: Rank | None = None
    rtol: float = Field(1e-5, ge=0, allow_inf_nan=False)
    atol: float = Field(1e-8, ge=0, allow_inf_nan=False)
    values: bool = True
    """Whether to give each element's difference."""


@router.answers("/runs/{run}/values", Values)
def values(backend: Served, run: RunName, query: Annotated[ValuesQuery, Query()]) -> object:
    """Up to 100,000 elements."""
    value = _found(backend, run, query)
    if (count := select(value.shape, query.slice).count) > MAX_ELEMENTS:
        raise BadArgument(
            f"That is {count:,} elements of the shape {list(value.shape)}, and the limit is {MAX_ELEMENTS:,}. "
            "Give a smaller slice."
        )
    return _sliced(value, query) | {"values": query.flat(value.read(query.slice))}


@router.answers("/runs/{run}/values/non-finite", NonFinite)
def non_finite(backend: Served, run: RunName, query: Annotated[ListingQuery, Query()]) -> object:
    """How many elements are NaN or infinite, and where the first are."""
    value = _found(backend, run, query)
    found = value.non_finite(query.slice, limit=query.limit)
    return _sliced(value, query) | {"count": found.count, "first": [query.element(*each) for each in found.first]}


@router.answers("/runs/{run}/values/extremes", Extremes)
def extremes(backend: Served, run: RunName, query: Annotated[ValuesQuery, Query()]) -> object:
    """The lowest and the highest element, and those nearest to and farthest from zero."""
    value = _found(backend, run, query)
    found = asdict(value.extremes(query.slice))
    return _sliced(value, query) | {name: element and query.element(*element) for name, element in found.items()}


@router.answers("/runs/{run}/values/difference", Difference)
def difference(backend: Served, run: RunName, query: Annotated[DifferenceQuery, Query()]) -> Difference:
    """From the same tensor at another step, on another rank, or in another attempt or run."""
    if (query.other_run, query.other_attempt, query.other_step, query.other_rank) == (None,) * 4:
        raise BadArgument("Give other_step, other_rank, other_attempt or other_run.")
    value, step = _found(backend, run, query), query.step if query.other_step is None else query.other_step
    second = backend.run(run, query.attempt) if query.other_run is None else backend.run(query.other_run, None)
    other = second.value(value, step=step, rank=query.other_rank, attempt=query.other_attempt)
    found = value.diff(other, query.slice, rtol=query.rtol, atol=query.atol, limit=query.limit)
    largest = [
        query.element(pair.position, pair.value)
        | {"other": query.number(pair.other), "difference": query.number(pair.difference)}
        for pair in found.largest
    ]
    return Difference.of(
        found,
        **_sliced(value, query),
        other=other,
        max_abs_diff=found.max_abs_diff and query.number(found.max_abs_diff),
        largest=largest,
        values=query.flat(found.values) if query.values and found.values is not None else None,
    )


def _found(backend: Backend, run: str, query: ValuesQuery) -> Value:
    opened = backend.run(run, query.attempt)
    return opened.value(query.tensor, step=query.step, rank=query.rank, occurrence=query.occurrence)


def _sliced(value: Value, query: ValuesQuery) -> dict[str, object]:
    selection = select(value.shape, query.slice)
    return {"tensor": value, "slice": str(selection), "shape": selection.shape}
