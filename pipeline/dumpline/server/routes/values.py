"""A tensor's elements, where they are not finite, and how they differ from another's."""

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

Number = bool | int | Float | Two[Float]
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


class ElementPair(Element):
    other: Number


class Difference(Sliced):
    """The tensor less the other. `outside_count` to `cosine` cover the pairs in which both elements are finite."""

    other: Whole
    count: int
    changed_count: int
    non_finite_count: int
    outside_count: int
    abs_mean_diff: Float | None
    max_abs_diff: Float | None
    max_rel_diff: Float | None
    cosine: Float | None
    largest: list[ElementPair]
    values: list[Number] | None
    """Flat, in C order. Null for over 100,000."""


class ValuesQuery(OfAttempt):
    tensor: Name
    """A node, then :SLOT or :input:SLOT if needed."""
    step: Step
    rank: Rank | None = None
    """By default the lowest that has the node."""
    occurrence: Rank | None = None
    slice: Text | None = None
    """As in NumPy: [0, 2:5, ::4]."""


class ListingQuery(ValuesQuery):
    limit: int = Field(LISTED, ge=1, le=MAX_LIMIT)
    """The most elements to list with their positions."""


class DifferenceQuery(ListingQuery):
    other_run: Text | None = None
    other_attempt: AttemptNumber | None = None
    """By default the same as `attempt` or, with `other_run`, that run's history."""
    other_step: Step | None = None
    other_rank: Rank | None = None
    rtol: float = Field(1e-5, ge=0)
    atol: float = Field(1e-8, ge=0)


@router.answers("/runs/{run}/values", Values)
def values(backend: Served, run: RunName, query: Annotated[ValuesQuery, Query()]) -> object:
    """Up to 100,000 elements."""
    value = _found(backend, run, query)
    if (count := select(value.shape, query.slice).count) > MAX_ELEMENTS:
        raise BadArgument(
            f"That is {count:,} elements of the shape {list(value.shape)}, and the limit is {MAX_ELEMENTS:,}. "
            "Give a smaller slice."
        )
    return _sliced(value, query) | {"values": _flat(value.read(query.slice))}


@router.answers("/runs/{run}/values/non-finite", NonFinite)
def non_finite(backend: Served, run: RunName, query: Annotated[ListingQuery, Query()]) -> object:
    """How many elements are NaN or infinite, and where the first are."""
    value = _found(backend, run, query)
    found = value.non_finite(query.slice, limit=query.limit)
    first = [{"position": position, "value": json_number(each)} for position, each in found.first]
    return _sliced(value, query) | {"count": found.count, "first": first}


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
        {"position": at, "value": json_number(ours), "other": json_number(theirs)} for at, ours, theirs in found.largest
    ]
    elements = None if found.values is None else _flat(found.values)
    return Difference.of(found, **_sliced(value, query), other=other, largest=largest, values=elements)


def _found(backend: Backend, run: str, query: ValuesQuery) -> Value:
    opened = backend.run(run, query.attempt)
    return opened.value(query.tensor, step=query.step, rank=query.rank, occurrence=query.occurrence)


def _sliced(value: Value, query: ValuesQuery) -> dict[str, object]:
    selection = select(value.shape, query.slice)
    return {"tensor": value, "slice": str(selection), "shape": selection.shape}


def _flat(elements: NDArray[Any]) -> list[object]:
    with np.errstate(invalid="ignore"):
        return list(map(json_number, elements.ravel().tolist()))
