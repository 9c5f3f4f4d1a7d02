"""Compiler stages: the list, what one changed, and where operators come and go."""

from typing import Annotated, Any, Literal

from fastapi import Query

from dumpline.server.answering import Router
from dumpline.server.backend import RunName, Served
from dumpline.server.routes.graphs import TensorType
from dumpline.server.routes.runs import Problem
from dumpline.server.shapes import Name, OfAttempt, Page, Paged, Rank, Shape, Text, Two

router = Router()


class Stage(Shape):
    """The last four fields are null where no file of the stage was parsed."""

    name: str
    files: dict[str, int]
    """How many of each kind: ir, pb, dot or dat."""
    paths: list[str]
    graph: str | None
    operators: int | None
    subgraphs: int | None
    earlier: str | None
    """What it is compared with by default. Null too for the first of its graph and kind of file."""


class Passes(Shape):
    """The offset and the limit apply to each of its pages."""

    stages: Page[Stage]
    skipped: Page[Problem]


class Differences(Shape):
    """Each is before and after, or null if that did not change."""

    inputs: Two[list[Any]] | None = None
    """Names, but a constant's value."""
    outputs: Two[list[TensorType]] | None = None
    attributes: Two[dict[str, Any]] | None = None
    scope: Two[str] | None = None


class Change(Shape):
    name: str
    type: str
    source: str | None
    former_name: str | None
    differences: Differences


class PassDiff(Shape):
    """The offset and the limit apply to each of its pages."""

    before: str
    after: str
    added: Page[Change]
    removed: Page[Change]
    changed: Page[Change]
    unchanged: int


class Sighting(Shape):
    stage: str
    graph: str
    event: Literal["appears", "vanishes", "changes", "stays"]
    before: int | None
    after: int
    operators: list[str]
    """The names of the first 20 that match. Where they vanish, those of the stage before."""


class PassesQuery(Paged, OfAttempt):
    rank: Rank | None = None
    """By default the lowest."""


class DiffQuery(PassesQuery):
    stage: Name
    against: Name | None = None
    """By default the last earlier stage of the same graph."""


class TraceQuery(PassesQuery):
    text: Text = ""
    type: Text | None = None
    source: Text | None = None
    stage: Name | None = None
    """It is listed even if their number stays as it was."""


@router.answers("/runs/{run}/passes", Passes)
def passes(backend: Served, run: RunName, query: Annotated[PassesQuery, Query()]) -> object:
    """In the order in which the compiler ran them."""
    saved = backend.run(run, query.attempt).passes(rank=query.rank)
    return {"stages": query.cut(saved.stages), "skipped": query.cut(saved.skipped)}


@router.answers("/runs/{run}/passes/diff", PassDiff)
def pass_diff(backend: Served, run: RunName, query: Annotated[DiffQuery, Query()]) -> PassDiff:
    """The operators that a stage added, removed and changed."""
    found = backend.run(run, query.attempt).passes(rank=query.rank).diff(query.stage, query.against)
    return PassDiff.of(found, **{name: query.cut(getattr(found, name)) for name in ("added", "removed", "changed")})


@router.answers("/runs/{run}/passes/trace", Page[Sighting])
def pass_trace(backend: Served, run: RunName, query: Annotated[TraceQuery, Query()]) -> object:
    """Each stage at which the number of operators that fit changes."""
    saved = backend.run(run, query.attempt).passes(rank=query.rank)
    return query.cut(saved.trace(query.text, type=query.type, source=query.source, stage=query.stage))
