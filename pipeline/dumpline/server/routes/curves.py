"""How a run went over its steps: its curves, and the map of its layers."""

from functools import partial
from typing import Annotated

import pyarrow as pa
from fastapi import Query
from pydantic import Field

from dumpline.query.curves import thinned_curves
from dumpline.query.layer_map import layer_map_of
from dumpline.query.layer_norms import Measure
from dumpline.query.overview import span_of
from dumpline.query.thinning import MIN_POINTS
from dumpline.results.snapshot import Snapshot
from dumpline.server.answering import Router
from dumpline.server.backend import RunName, Served
from dumpline.server.shapes import (
    MAX_LIMIT,
    MAX_OFFSET,
    Asked,
    Float,
    OfAttempt,
    OfSteps,
    Page,
    Paged,
    Rank,
    Shape,
    Step,
    Text,
    Two,
)

MAX_RUNS = 8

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


class CurvesRollupQuery(Paged, OfSteps):
    points: int = Field(2_000, ge=MIN_POINTS, le=MAX_OFFSET)
    """The most rows. Spikes and non-finite steps are kept."""


class RunsCurvesQuery(Asked):
    run: list[Text] = Field(min_length=1, max_length=MAX_RUNS)
    points: int = Field(1_000, ge=MIN_POINTS, le=MAX_LIMIT)
    """The most rows of each run."""
    first_step: Step = 0
    last_step: Step | None = None


class RunsCurves(Shape):
    items: list[CurveRollup]


class FirstMove(Shape):
    layer: str
    row: int
    step: int
    factor: Float
    others: int
    """How many other layers moved in the same step."""


class LayerGrid(Shape):
    """Each list from `step` on has an item for each bin, row by row, and describes the cell that is furthest off."""

    measure: Measure
    layers: list[str]
    steps: list[Two[int]]
    """The first and last step of each column."""
    step: list[int]
    norm: list[Float | None]
    """Infinity stands for NaN too."""
    factor: list[Float | None]
    """The norm over its median in the 16 steps before."""
    node: list[str | None]
    """The tensor that has that norm. A light step's is that of a whole block."""
    first: FirstMove | None


class LayerMap(Shape):
    rank: int
    sampled: bool
    """Whether steps were left out. Ask for fewer to see each."""
    grids: list[LayerGrid]


class LayersQuery(OfSteps):
    rank: Rank = 0


@router.answers("/runs/{run}/curves", Page[CurveStep])
def curves(backend: Served, run: RunName, query: Annotated[CurvesQuery, Query()]) -> object:
    """By step and rank."""
    return query.cut_table(backend.run(run, query.attempt).curves(rank=query.rank))


@router.answers("/runs/{run}/curves/rollup", Page[CurveRollup])
def curves_rollup(backend: Served, run: RunName, query: Annotated[CurvesRollupQuery, Query()]) -> object:
    """Curves with one row for all ranks of a step, thinned for a plot."""
    return query.cut_table(backend.read(run, query.attempt, partial(_thinned, query)))


@router.answers("/curves", RunsCurves)
def curves_of_runs(backend: Served, query: Annotated[RunsCurvesQuery, Query()]) -> object:
    """The thinned curves of several runs, one run after another."""
    tables = (backend.read(run, None, partial(_thinned, query)) for run in dict.fromkeys(query.run))
    return {"items": [row for table in tables for row in table.to_pylist()]}


@router.answers("/runs/{run}/layers", LayerMap)
def layers(backend: Served, run: RunName, query: Annotated[LayersQuery, Query()]) -> object:
    """A map of one rank's layers against steps, for each of activations, gradients and weights that the run has."""
    return backend.read(run, query.attempt, lambda snapshot: layer_map_of(snapshot, query.rank, query.steps))


def _thinned(query: CurvesRollupQuery | RunsCurvesQuery, snapshot: Snapshot) -> pa.Table:
    return thinned_curves(snapshot, query.points, *span_of((query.first_step, query.last_step)))
