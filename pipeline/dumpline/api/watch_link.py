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
from dumpline.results.checks import Watched
from dumpline.results.layout import Keys
from dumpline.results.liveness import beating
from dumpline.results.records import Announcement, RunEntry
from dumpline.results.revision import latest
from dumpline.results.store import Store
from dumpline.submit.naming import Claim, pushed_run, shipped_run
from dumpline.submit.notices import log
from dumpline.submit.watchpoints import change_watchpoints

if TYPE_CHECKING:
    from dumpline.engine.remote import Workers


@dataclass(slots=True)
class RunningJob:
    """The job that has started this watcher itself."""

    origin: Origin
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
        wanted: list[Watched],
        job: RunningJob | None = None,
    ) -> None:
        self.name, self._store, self._broker, self._wanted, self._job = run, store, broker, wanted, job
        self.stack = contextlib.ExitStack()
        self.id, self.began, self._accepted = os.urandom(6).hex(), time.time_ns(), False
        self.source = open_source(path)
        self.path = self.source.resolve(path)

    @cached_property
    def store(self) -> Store:
        return open_for_writing(self._store)

    @cached_property
    def engine(self) -> "LocalPool | Workers":
        return self.stack.enter_context(open_engine(self.store, self._store, self._broker))

    @cached_property
    def run(self) -> RunEntry:
        """Raises AnotherJob. A run that exists is not changed until it is known to be this job's."""
        entry = self._run_of(self._job) if self._job else pushed_run(self.store, Claim(self.path), self.name)
        self.stack.enter_context(beating(self.store.blobs, Keys(entry.id), self.id))
        return entry

    @cached_property
    def stale_finish(self) -> int:
        """The stamp of a finish from before the watch began, which says nothing of this job."""
        catalog = latest(self.store.blobs, Keys(self.run.id), lambda revision: revision.catalog)
        return catalog.finished if catalog.finished < self.began else catalog.reopened

    def scan(self, dump: Dump) -> Iterator[FoundRank]:
        """Raises AnotherJob."""
        origins = origins_of(dump)
        if origins and not self._job and not self._accepted:
            self._accepted = bool(pushed_run(self.store, Claim(self.path, origins), self.name))
        for found in dump.scan():
            yield replace(found, shipped_by=self._job.origin) if self._job and not origins else found
            if self._job and found.origin and found.origin.id == self._job.origin.id:
                return  # a later start has a shipper of its own

    def open_run(self) -> None:
        """Takes back a stale finish, and adds the watchpoints."""
        blobs, keys = self.store.blobs, Keys(self.run.id)
        if self.stale_finish > latest(blobs, keys, lambda revision: revision.catalog.reopened):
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
            earlier: list[Origin] = []
            with contextlib.suppress(DumpNotFound):
                earlier = [each for each in origins_of(find_dump(self.source, self.path)) if each.id != job.origin.id]
            job.run = shipped_run(self.store, Claim(self.path, [*earlier, job.origin]), self.name, chosen=job.chosen)
            job.tell_name(job.run.name)
            if job.run.name != self.name:
                log.warning("The run %r holds another job, so this job's run is %r", self.name, job.run.name)
        return job.run
