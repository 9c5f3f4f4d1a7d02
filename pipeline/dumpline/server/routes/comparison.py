"""Two runs, and where they part."""

import time
from collections.abc import Hashable
from typing import Annotated, Any, Literal

from fastapi import Query
from pydantic import Field

from dumpline.api.comparing import compare
from dumpline.comparison import answer
from dumpline.model.tensors import Role
from dumpline.query.cache import Cache
from dumpline.query.verdicts import open_problems
from dumpline.results import inbox
from dumpline.results.snapshot import Snapshot
from dumpline.server.answering import Router
from dumpline.server.backend import RunName, Served
from dumpline.server.routes.runs import Problem
from dumpline.server.rows import Side
from dumpline.server.shapes import AttemptNumber, Float, OfAttempt, Page, Paged, Rank, Shape, Step, Text

KEPT_SECONDS = 300
"""A comparison also reads the dumps, which can go or come back with no new revision."""
_KEPT: Cache[answer.Comparison] = Cache(
    64 << 20, lambda found: found.growth.get_total_buffer_size() + 500 * (len(found.unmatched) + 200)
)

router = Router()


class Departure(Shape):
    """A node is null in the run that lacks it."""

    kind: answer.Kind
    rank: int
    step: int
    node: str | None
    other_node: str | None
    source: str | None
    summary: str
    evidence: dict[str, Any]


class Pair(Shape):
    """A tensor of the first run, and its partner."""

    rank: int
    step: int
    order: int
    node: str
    other_node: str
    op_type: str
    side: Side
    slot: int
    occurrence: int
    other_occurrence: int
    role: Role
    dtype: str
    other_dtype: str
    shape: list[int] | None
    other_shape: list[int] | None
    agreement: answer.Agreement
    mismatch: str | None
    basis: Literal["fingerprint", "values", "statistics"] | None
    error: Float | None
    tolerance: Float | None
    max_abs_error: Float | None
    max_rel_error: Float | None
    cosine: Float | None


class Unmatched(Shape):
    """A tensor that only `run` has, first at this rank and step, and `count` times in all."""

    run: str
    rank: int
    step: int
    node: str
    side: Side
    slot: int
    occurrence: int
    recomputed: bool
    count: int


class Comparison(Shape):
    """The offset and the limit apply to each of its pages."""

    run: str
    other_run: str
    status: answer.Status
    ranks: list[int]
    steps: list[int]
    pairs: int
    identical: int
    first: Departure | None
    growth: Page[Pair]
    """In the first run's order of execution, on one rank and for a few steps."""
    unmatched: Page[Unmatched]
    problems: list[Problem]
    caveats: list[str]


class ComparisonQuery(Paged, OfAttempt):
    other_run: Text
    """To compare two attempts of one run, this is its own name."""
    other_attempt: AttemptNumber | None = None
    """By default the other run's history."""
    step: Step | None = None
    rank: Rank | None = None
    tolerance: float | None = Field(None, ge=0, allow_inf_nan=False)
    statistics: bool = False
    """Whether to read no tensor file."""


@router.answers("/runs/{run}/comparison", Comparison)
def comparison(backend: Served, run: RunName, query: Annotated[ComparisonQuery, Query()]) -> Comparison:
    """The first operator at which two runs part, and how the error grows from there."""
    options = query.model_dump(include={"step", "rank", "tolerance", "statistics"})
    sides = (run, query.attempt), (query.other_run, query.other_attempt)
    states = [backend.read(*side, _state) for side in sides]
    key = backend.store.blobs, *states, *options.values(), time.monotonic() // KEPT_SECONDS
    found = _KEPT.get(key, lambda: compare(backend.run(*sides[0]), backend.run(*sides[1]), **options))
    return Comparison.of(found, growth=query.cut_table(found.growth), unmatched=query.cut(found.unmatched))


def _state(snapshot: Snapshot) -> Hashable:
    """All in the store that one side's answer rests on. A silent watcher or queued work makes no new revision."""
    problems = open_problems(snapshot, inbox.has_announcements(snapshot.blobs, snapshot.keys))
    return snapshot.keys, snapshot.manifest.revision, snapshot.attempt, *problems
