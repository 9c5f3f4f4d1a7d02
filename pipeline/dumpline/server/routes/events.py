"""A stream of runs' revisions and new findings."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterator
from typing import Annotated, Literal, NamedTuple

from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import Field, RootModel

from dumpline.engine.webhook import finding_id
from dumpline.errors import RunNotFound, StoreError, Unavailable
from dumpline.query.verdicts import verdict_of
from dumpline.results.manifest import Manifest
from dumpline.results.records import RunEntry
from dumpline.server.backend import Backend
from dumpline.server.failures import Error, Refused, error_of
from dumpline.server.routes.runs import Finding, Run, described, manifest_of, progress_now, silence_now
from dumpline.server.shapes import Asked, Shape, Text

POLL_SECONDS, QUIET_SECONDS = 0.5, 15.0
MAX_STREAMS = 256
_BUSY_SHARE = 0.1
"""A store with many runs is polled less often, so that polling takes no more of the time than this."""

router = APIRouter()


class RunEvent(Shape):
    """A run has appeared, or has a new revision or new work, or its watcher has fallen silent or come back."""

    type: Literal["run"] = "run"
    run: Run


class FindingEvent(Shape):
    type: Literal["finding"] = "finding"
    id: str
    """The webhook's. It stays the same while the evidence grows."""
    run: str
    finding: Finding


class DeletedEvent(Shape):
    type: Literal["deleted"] = "deleted"
    run: str


class ErrorEvent(Shape):
    """The store cannot be read for now. The stream goes on."""

    type: Literal["error"] = "error"
    error: Error


class Event(RootModel[Annotated[RunEvent | FindingEvent | DeletedEvent | ErrorEvent, Field(discriminator="type")]]):
    """The data of one message."""


class EventsQuery(Asked):
    run: Text | None = None
    """Only this run, which need not exist yet."""
    follow: bool = True
    """If false, the stream ends after saying how things stand."""


class _Seen(NamedTuple):
    entry: RunEntry
    run: Run
    findings: list[FindingEvent]
    watched: Manifest | None
    """Kept while the run is unfinished, since a watcher can then fall silent with no new revision."""


class _Poll:
    """All streams that follow the same runs share one, so the store's load doesn't grow with their number."""

    def __init__(self, backend: Backend, name: str | None) -> None:
        self._backend, self._name, self._lock, self._due = backend, name, asyncio.Lock(), 0.0
        self._error: Error | None = None
        self._seen: dict[str, _Seen] = {}
        self.streams = 0

    async def latest(self) -> tuple[dict[str, _Seen], Error | None]:
        async with self._lock:
            if time.monotonic() >= self._due:
                await run_in_threadpool(self._refresh)
        return self._seen, self._error

    def _refresh(self) -> None:
        store, began = self._backend.store, time.monotonic()
        try:
            entries = filter(None, map(store.lookup, store.names() if self._name is None else [self._name]))
            self._seen, self._error = {entry.id: self._look(entry) for entry in entries}, None
        except (Unavailable, StoreError) as error:
            self._error = error_of(error)
        self._due = began + max(POLL_SECONDS / 2, (time.monotonic() - began) / _BUSY_SHARE)

    def _look(self, entry: RunEntry) -> _Seen:
        backend, before = self._backend, self._seen.get(entry.id)
        now = progress_now(backend, entry)
        if before and before.run.progress == now and before.run.silence == silence_now(backend, entry, before.watched):
            return before
        run = described(backend, entry)
        seen = _Seen(entry, run, [], None if run.finished else manifest_of(backend, entry))
        with contextlib.suppress(RunNotFound, StoreError):  # the run's own event has the error
            for each in verdict_of(backend.store, entry).findings:
                seen.findings.append(
                    FindingEvent(id=finding_id(entry.id, each), run=entry.name, finding=Finding.of(each))
                )
        return seen


class Feed:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._polls: dict[str | None, _Poll] = {}
        backend.metrics.streams.set_function(lambda: self.streams)

    @property
    def streams(self) -> int:
        return sum(poll.streams for poll in self._polls.values())

    async def stream(self, query: EventsQuery) -> AsyncIterator[str]:
        poll = self._polls.setdefault(query.run, _Poll(self._backend, query.run))
        poll.streams += 1
        try:
            yield "retry: 2000\n\n"
            told: dict[str, _Seen] = {}
            reported, spoke = None, time.monotonic()
            while not self._backend.stopping:
                seen, error = await poll.latest()
                events = [*_changes(told, seen), *([ErrorEvent(error=error)] if error and error != reported else [])]
                told, reported = seen, error
                if events or time.monotonic() - spoke > QUIET_SECONDS:  # a proxy closes a silent connection
                    yield "".join(f"data: {each.model_dump_json()}\n\n" for each in events) or ":\n\n"
                    spoke = time.monotonic()
                if not query.follow:
                    break
                await asyncio.sleep(POLL_SECONDS)
        finally:
            poll.streams -= 1
            if not poll.streams:
                del self._polls[query.run]


def _changes(before: dict[str, _Seen], now: dict[str, _Seen]) -> Iterator[Shape]:
    yield from (DeletedEvent(run=seen.entry.name) for run, seen in before.items() if run not in now)
    for run, seen in now.items():
        if seen is not before.get(run):
            yield RunEvent(run=seen.run)
            known = {each.id for each in before[run].findings} if run in before else set()
            yield from (each for each in seen.findings if each.id not in known)


class _EventStream(StreamingResponse):
    media_type = "text/event-stream"


@router.get("/events", response_class=_EventStream, responses={200: {"model": Event}})
async def events(request: Request, query: Annotated[EventsQuery, Query()]) -> StreamingResponse:
    """Server-sent events, each with an Event as its data: first every run and finding that there is, then changes."""
    feed: Feed = request.app.state.feed
    if feed.streams >= MAX_STREAMS:
        raise Refused("unavailable", f"The limit of {MAX_STREAMS} open streams is reached.")
    return _EventStream(feed.stream(query), headers={"X-Accel-Buffering": "no"})
