"""Statistics rows: filtered and sorted, or as nodes' history."""

from typing import Annotated

from fastapi import Query
from pydantic import Field

from dumpline.errors import BadArgument
from dumpline.query.thinning import MIN_POINTS
from dumpline.server.answering import Router
from dumpline.server.backend import RunName, Served
from dumpline.server.rows import Rollup, Tensor
from dumpline.server.shapes import MAX_OFFSET, Name, OfAttempt, Page, Paged, Rank, Step, Text

MAX_NODES = 100
MAX_SORTED_OFFSET = 100_000
"""All rows up to a sorted page are held at once."""

router = Router()


class TensorsQuery(Paged, OfAttempt):
    step: Step | None = None
    rank: Rank | None = None
    match: Text | None = None
    """Any part of the node's name, in any letter case, with * and ? as wildcards."""
    non_finite: bool = False
    sort: Text | None = None
    """A column, then :asc or :desc if needed. Statistics sort largest first."""


class RollupQuery(Paged, OfAttempt):
    node: list[Name] = Field(min_length=1, max_length=MAX_NODES)
    """The full name, or any part that fits no other. Can be repeated."""
    scope: bool = False
    """Whether a name stands for all below it."""
    points: int | None = Field(None, ge=MIN_POINTS, le=MAX_OFFSET)
    """The most rows for a tensor on a rank. Spikes and non-finite steps are kept."""


class HistoryQuery(RollupQuery):
    rank: Rank | None = None


@router.answers("/runs/{run}/tensors", Page[Tensor])
def tensors(backend: Served, run: RunName, query: Annotated[TensorsQuery, Query()]) -> object:
    """By step, rank and execution order, unless sorted."""
    if query.sort and query.offset > MAX_SORTED_OFFSET:
        raise BadArgument(f"A sorted list ends at the offset {MAX_SORTED_OFFSET:,}. Narrow it with a filter.")
    return query.peeked(backend.run(run, query.attempt).tensors)


@router.answers("/runs/{run}/history", Page[Tensor])
def history(backend: Served, run: RunName, query: Annotated[HistoryQuery, Query()]) -> object:
    """Nodes' rows by step, rank and execution order."""
    opened = backend.run(run, query.attempt)
    return query.cut_table(opened.history(query.node, rank=query.rank, scope=query.scope, points=query.points))


@router.answers("/runs/{run}/history/rollup", Page[Rollup])
def rollup(backend: Served, run: RunName, query: Annotated[RollupQuery, Query()]) -> object:
    """A history with one row for all ranks of a step."""
    opened = backend.run(run, query.attempt)
    return query.cut_table(opened.history(query.node, scope=query.scope, rollup=True, points=query.points))
