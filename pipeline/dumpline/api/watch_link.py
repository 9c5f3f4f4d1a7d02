"""A watcher's way to its dump, its run and the servers."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from dumpline.api.engines import open_engine
from dumpline.api.stores import Location, open_for_writing
from dumpline.blobs.urls import open_source
from dumpline.engine.pool import LocalPool
from dumpline.errors import DumpNotFound
from dumpline.formats.contract import Dump, FoundRank
from dumpline.formats.discovery import find_dump
from dumpline.formats.recorded.scan import origins_of
from dumpline.model.jobs import Job
from dumpline.model.origins import Origin
from dumpline.results import inbox
from dumpline.results.latest import announced
from dumpline.results.layout import Keys
from dumpline.results.liveness import beating
from dumpline.results.notes import Announcement
from dumpline.results.records import RunEntry
from dumpline.results.store import Store
from dumpline.submit.naming import Claim, pushed_run, shipped_run
from dumpline.submit.notices import log
from dumpline.submit.watchpoints import Watchlist, change_watchpoints

if TYPE_CHECKING:
    from dumpline.engine.remote import Workers

MAX_PACE_SECONDS, WATCHERS_PER_SECOND = 32.0, 4
"""The more watchers a job has, the longer each holds its light steps, so that the store gets few requests."""


@dataclass(frozen=True, slots=True)
class Followed:
    """A folder that a watcher follows."""

    path: str
    origin: Origin | None = None
    """That of the process which writes it, if that has started the watcher."""
    has_ended: bool = False


@dataclass(slots=True)
class RunningJob:
    """The processes of one host that have started this watcher themselves."""

    folders: Callable[[], list[Followed]]
    """By rank, those that have yet to be released."""
    release: Callable[[list[Followed]], None]
    """Is given those that have been sent whole."""
    chosen: bool
    """Whether a person chose the run's name."""
    tell_name: Callable[[str], None]
    run: RunEntry | None = None


class Link:
    """Reaches each server when first asked, so that one that is down at the start is waited for like any other."""

    def __init__(
        self,
        run: str,
        store: Location | None,
        broker: str | None,
        path: str,
        wanted: Watchlist,
        job: RunningJob | None = None,
        tags: dict[str, str] | None = None,
    ) -> None:
        self.tags = tags or {}
        self.name, self._store, self._broker, self._wanted, self.job = run, store, broker, wanted, job
        self.stack = contextlib.ExitStack()
        self.id, self.began, self._accepted = os.urandom(6).hex(), time.time_ns(), False
        self.source = open_source(path)
        self.path, self.pace = self.source.resolve(path), 0.0

    @cached_property
    def store(self) -> Store:
        return open_for_writing(self._store)

    @cached_property
    def engine(self) -> "LocalPool | Workers":
        return self.stack.enter_context(open_engine(self.store, self._store, self._broker))

    @cached_property
    def run(self) -> RunEntry:
        """Raises AnotherJob. A run that exists is not changed until it is known to be this job's."""
        entry = self._run_of(self.job) if self.job else pushed_run(self.store, Claim(self.path), self.name)
        self.stack.enter_context(beating(self.store.blobs, Keys(entry.id), self.id, lambda: self.pace))
        return entry

    @cached_property
    def stale_finish(self) -> int:
        """The stamp of a finish from before the watch began, which says nothing of this job."""
        catalog = announced(self.store.blobs, Keys(self.run.id), lambda revision: revision.catalog)
        return catalog.finished if catalog.finished < self.began else catalog.reopened

    def folders(self) -> list[Followed]:
        return self.job.folders() if self.job else [Followed(self.path)]

    def note_share(self, own: int, ranks: int) -> None:
        """It follows that many of the job's ranks."""
        self.pace = min(MAX_PACE_SECONDS, ranks // max(own, 1) // WATCHERS_PER_SECOND)

    def scan(self, folder: Followed, dump: Dump) -> Iterator[FoundRank]:
        """Raises AnotherJob."""
        origins = origins_of(dump)
        if origins and not self.job and not self._accepted:
            self._accepted = bool(pushed_run(self.store, Claim(self.path, origins), self.name))
        for found in dump.scan():
            yield replace(found, shipped_by=folder.origin) if folder.origin and not origins else found
            if folder.origin and found.origin and found.origin.id == folder.origin.id:
                return  # a later start has a shipper of its own

    def open_run(self) -> None:
        """Takes back a stale finish, and adds the watchpoints."""
        blobs, keys = self.store.blobs, Keys(self.run.id)
        if self.stale_finish > announced(blobs, keys, lambda revision: revision.catalog.reopened):
            log.warning(
                "The run %s had been finished. It is open again, and keeps the steps that it has", self.run.name
            )
            inbox.post(blobs, keys, Announcement(self.stale_finish, reopens=True))
        change_watchpoints(blobs, keys, self._wanted)
        self.engine.enqueue([Job(self.run.id, "commit")])

    def work(self) -> None:
        if isinstance(self.engine, LocalPool):
            self.engine.drain(self.run.id, lambda progress: None)

    def _run_of(self, job: RunningJob) -> RunEntry:
        if not job.run:
            first, earlier = job.folders()[0], list[Origin]()
            assert first.origin
            with contextlib.suppress(DumpNotFound):
                earlier = [
                    each for each in origins_of(find_dump(self.source, first.path)) if each.id != first.origin.id
                ]
            job.run = shipped_run(self.store, Claim(first.path, [*earlier, first.origin]), self.name, chosen=job.chosen)
            job.tell_name(job.run.name)
            if job.run.name != self.name:
                log.warning("The run %r holds another job, so this job's run is %r", self.name, job.run.name)
        return job.run
