"""Runs, their progress, their verdicts and their heat maps."""

from functools import partial
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import Query
from fastapi.responses import HTMLResponse
from pydantic import Field

from dumpline.errors import RunNotFound, StoreError
from dumpline.model import verdict as verdicts
from dumpline.model.kinds import STALLS
from dumpline.query.overview import heat_map_of
from dumpline.query.parallel import in_parallel_if_remote
from dumpline.query.progress import progress_of
from dumpline.query.source_lines import code_of
from dumpline.query.verdicts import summary_of
from dumpline.results.layout import Keys
from dumpline.results.liveness import silence
from dumpline.results.manifest import Ending, Manifest
from dumpline.results.records import RunEntry
from dumpline.results.snapshot import Snapshot
from dumpline.server.answering import Router
from dumpline.server.backend import Backend, RunName, Served
from dumpline.server.shapes import Name, OfAttempt, OfSteps, Page, Paged, Rank, Shape, Step, Two

MAX_CELLS = 100_000

router = Router()


class Progress(Shape):
    revision: int
    """It grows whenever any result of the run may have changed."""
    busy: bool
    """Whether some work has no result yet."""
    parts: int
    """Those that have arrived. Each is a rank's step, or a piece of a large one."""
    measured_parts: int
    waiting_jobs: int
    queued_changes: int
    """Changes to its steps or watchpoints that the revision doesn't hold yet."""
    recheck_error: str | None
    """Why this server's own last check of the run's watchpoints stopped."""


class Headline(Shape):
    """A finding in brief."""

    severity: verdicts.Severity
    rank: int
    step: int
    summary: str
    abandoned: bool
    """Whether it is a fault in a step that the run's history has left."""


class Run(Shape):
    run: str
    status: verdicts.Status
    faults: int
    """How many of its findings are faults."""
    warnings: int
    """How many of its findings are warnings."""
    status_text: str
    """The status for people, such as "no fault, 2 warnings"."""
    finished: bool
    ranks: list[int]
    step_count: int
    first_step: int | None
    last_step: int | None
    tensors: int
    source: str
    updated: str
    """In ISO 8601."""
    error: str | None
    """Why its results cannot be read."""
    last_seen: str | None
    """When the job last gave a sign of life, in ISO 8601."""
    ending: Ending | None
    """How the job ended, once every rank is known to have. The run need not be finished."""
    is_stalled: bool
    """Whether its latest attempt has a hang, a crash or a dead rank."""
    tags: dict[str, str]
    progress: Progress
    first_finding: Headline | None
    silence: str | None
    """Which watchers have stopped giving signs of life, and since when. It changes with no new revision."""


class Problem(Shape):
    path: str
    reason: str


class Finding(Shape):
    kind: str
    severity: verdicts.Severity
    rank: int
    step: int
    node: str
    source: str | None
    summary: str
    evidence: dict[str, Any]
    """Its keys depend on the kind."""


class Attempt(Shape):
    """One start of the job. Its steps are null until it has any results."""

    attempt: int
    ranks: list[int]
    first_step: int | None
    last_step: int | None
    abandoned_from: int | None
    """The first of its steps that the run's history doesn't follow."""


class UncheckedRule(Shape):
    """A rule that could not run, since no step has what it needs."""

    rule: str
    needs: list[str]


class Verdict(Shape):
    run: str
    status: verdicts.Status
    finished: bool
    ranks: list[int]
    steps: list[int]
    tensors: int
    findings: list[Finding]
    problems: list[Problem]
    caveats: list[str]
    attempts: list[Attempt]
    unchecked: list[UncheckedRule]


class Overview(Shape):
    """A grid of bins. Each list from `rank` on has an item for each bin, row by row, and describes its worst cell."""

    ranks: list[Two[int]]
    """The first and last rank of each row."""
    steps: list[Two[int]]
    """The first and last step of each column."""
    rank: list[int]
    step: list[int]
    tensors: list[int]
    non_finite: list[int]
    """Tensors that hold NaN or Inf, harmless or not."""
    hits: list[int]
    faults: list[int]
    """The verdict's faults that begin in the cell."""
    missing: list[int]
    """How many cells of the whole bin have no tensors."""


class OverviewQuery(OfSteps):
    cells: int = Field(10_000, ge=1, le=MAX_CELLS)
    """The most bins."""
    first_rank: Rank | None = None
    last_rank: Rank | None = None


class SourceLine(Shape):
    code: str | None
    """Null unless one of the rank's graphs has that line."""


class SourceQuery(OfAttempt):
    source: Name
    """A finding's, as FILE:LINE."""
    rank: Rank
    step: Step


def progress_now(backend: Backend, entry: RunEntry) -> Progress:
    progress = progress_of(backend.store, entry)
    if not progress.busy:  # someone else may have finished a check that stopped here
        return Progress.of(progress, queued_changes=0, recheck_error=None)
    queued = sum(1 for _ in backend.store.blobs.keys(Keys(entry.id).announcements))
    return Progress.of(progress, queued_changes=queued, recheck_error=backend.rechecks.failures.get(entry.id))


def manifest_of(backend: Backend, entry: RunEntry, attempt: int | None = None) -> Manifest | None:
    """None if it cannot be read. The run's summary says why."""
    try:
        return Snapshot(backend.store.blobs, Keys(entry.id)).of_attempt(attempt).manifest
    except (RunNotFound, StoreError):
        return None


def silence_now(backend: Backend, entry: RunEntry, manifest: Manifest | None) -> str | None:
    problems = silence(backend.store.blobs, Keys(entry.id), manifest) if manifest else []
    return " ".join(f"The run {problem.reason}." for problem in problems) or None


def described(backend: Backend, entry: RunEntry, attempt: int | None = None) -> Run:
    # In this order, so that nothing is older than the revision and the silence that come with it.
    progress, manifest = progress_now(backend, entry), manifest_of(backend, entry, attempt)
    silent, findings = silence_now(backend, entry, manifest), manifest.findings if manifest else []
    first = Headline.of(findings[0], abandoned=bool(findings[0].evidence.get("abandoned"))) if findings else None
    summary = summary_of(backend.store, entry, attempt)
    is_stalled = any(finding.kind in STALLS and finding.severity == "fault" for finding in findings)
    job = {"ending": manifest and manifest.ending, "is_stalled": is_stalled}
    return Run.of(summary, progress=progress, first_finding=first, silence=silent, **job)


def all_described(backend: Backend, names: list[str]) -> list[Run]:
    def read(name: str) -> Run | None:
        entry = backend.store.lookup(name)
        return described(backend, entry) if entry else None

    return list(filter(None, in_parallel_if_remote(backend.store.blobs, read, names)))


@router.answers("/runs", Page[Run])
def runs(backend: Served, query: Annotated[Paged, Query()]) -> object:
    """By name."""
    names = backend.store.names()
    return query.page(all_described(backend, names[query.window]), len(names))


@router.answers("/runs/{run}", Run)
def run(backend: Served, run: RunName, query: Annotated[OfAttempt, Query()]) -> Run:
    """With `attempt`, as that attempt left it. `progress` is always that of the whole run."""
    return described(backend, backend.store.find(run), query.attempt)


@router.answers("/runs/{run}/verdict", Verdict)
def verdict(backend: Served, run: RunName, query: Annotated[OfAttempt, Query()]) -> object:
    """With `attempt`, as that attempt left it."""
    return backend.run(run, query.attempt).verdict


@router.answers("/runs/{run}/source", SourceLine)
def source(backend: Served, run: RunName, query: Annotated[SourceQuery, Query()]) -> object:
    """The code of a line, as it was stored with the graph. No file is read."""
    read = partial(code_of, source=query.source, rank=query.rank, step=query.step)
    return {"code": backend.read(run, query.attempt, read)}


@router.get("/runs/{run}/report", response_class=HTMLResponse)
def report(backend: Served, run: RunName, query: Annotated[OfAttempt, Query()]) -> HTMLResponse:
    """What `dumpline report` writes, as a download."""
    page = backend.run(run, query.attempt).report().encode(errors="backslashreplace")
    return HTMLResponse(
        page, headers={"Content-Disposition": f"attachment; filename*=UTF-8''{quote(run, safe='')}.html"}
    )


@router.answers("/runs/{run}/overview", Overview)
def overview(backend: Served, run: RunName, query: Annotated[OverviewQuery, Query()]) -> object:
    """A heat map by rank and step. The worst cell has the most faults, then non-finite tensors, then hits."""
    ranks, steps = (query.first_rank, query.last_rank), query.steps
    return backend.read(run, query.attempt, lambda snapshot: heat_map_of(snapshot, query.cells, ranks, steps))
