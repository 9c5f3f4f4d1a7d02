"""A job's ranks side by side: where they stand, and their times."""

from typing import Annotated, Literal

from fastapi import Query

from dumpline.model.halts import Phase
from dumpline.query.ranks import rank_groups, rank_times
from dumpline.server.answering import Router
from dumpline.server.backend import RunName, Served
from dumpline.server.shapes import Float, OfAttempt, OfSteps, Page, Paged, Shape, Two

router = Router()


class Collective(Shape):
    op: str
    group: str
    seq: int
    step: int | None
    dtype: str
    count: int | None
    source: str | None


class Halt(Shape):
    state: Literal["running", "overdue", "raised", "closed", "dumped"]
    has_ended: bool
    """Whether its recorder has closed, or its heartbeat has stopped."""
    step: int | None
    phase: Phase
    place: str
    """The step and the phase in words."""
    still: float
    """For how many seconds it has not moved."""
    source: str | None
    code: str
    stack: list[str]
    """Innermost first."""
    error: str
    calls: list[Collective]
    """Its last few, in order."""


class RankGroup(Shape):
    """Ranks that stand at the same place."""

    ranks: list[Two[int]]
    """Spans, each with its first and last."""
    halt: Halt | None
    """That of the one that has been still for longest. Null if they have told of nothing unusual."""


class RankTimes(Shape):
    """One rank's mean seconds in a step. `waiting` is part of the phase in which it waited."""

    rank: int
    steps: int
    seconds: Float
    loading: Float
    forward: Float
    backward: Float
    update: Float
    waiting: Float


class PlacesQuery(Paged, OfAttempt):
    pass


class TimesQuery(Paged, OfSteps):
    pass


@router.answers("/runs/{run}/ranks/places", Page[RankGroup])
def places(backend: Served, run: RunName, query: Annotated[PlacesQuery, Query()]) -> object:
    """Where the ranks of the latest attempt stand or ended, with the smallest group first."""
    return query.cut(backend.read(run, query.attempt, rank_groups))


@router.answers("/runs/{run}/ranks/times", Page[RankTimes])
def times(backend: Served, run: RunName, query: Annotated[TimesQuery, Query()]) -> object:
    """By rank, over the first 32 of those steps."""
    return query.cut_table(backend.read(run, query.attempt, lambda snapshot: rank_times(snapshot, query.steps)))
