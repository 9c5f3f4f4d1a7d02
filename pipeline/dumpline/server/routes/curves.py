"""The loss, gradient norm, learning rate and time of a run's steps."""

from typing import Annotated

from fastapi import Query
from pydantic import Field

from dumpline.query.thinning import MIN_POINTS
from dumpline.server.answering import Router
from dumpline.server.backend import RunName, Served
from dumpline.server.shapes import MAX_OFFSET, Float, OfAttempt, Page, Paged, Rank, Shape

router = Router()


class CurveNumbers(Shape):
    run: str
    attempt: int
    step: int
    loss: Float | None
    grad_norm: Float | None
    """Before clipping."""
    lr: Float | None
    seconds: Float | None


class CurveStep(CurveNumbers):
    """One rank's step. What the dump doesn't give is null."""

    rank: int
    forward: Float | None
    backward: Float | None
    update: Float | None
    loading: Float | None
    waiting: Float | None


class CurveRollup(CurveNumbers):
    """One step of all ranks, with their mean loss and the highest of the other numbers."""

    ranks: int
    loss_low: Float | None
    loss_high: Float | None


class CurvesQuery(Paged, OfAttempt):
    rank: Rank | None = None


class CurvesRollupQuery(Paged, OfAttempt):
    points: int = Field(2_000, ge=MIN_POINTS, le=MAX_OFFSET)
    """The most rows. Spikes and non-finite steps are kept."""


@router.answers("/runs/{run}/curves", Page[CurveStep])
def curves(backend: Served, run: RunName, query: Annotated[CurvesQuery, Query()]) -> object:
    """By step and rank."""
    return query.cut_table(backend.run(run, query.attempt).curves(rank=query.rank))


@router.answers("/runs/{run}/curves/rollup", Page[CurveRollup])
def curves_rollup(backend: Served, run: RunName, query: Annotated[CurvesRollupQuery, Query()]) -> object:
    """Curves with one row for all ranks of a step, thinned for a plot."""
    return query.cut_table(backend.run(run, query.attempt).curves(points=query.points))
