"""Following a dump while its job writes it."""

import contextlib
import logging
import math
import os
import time
from collections.abc import Callable, Sequence

from dumpline.api.checking import read_watchpoints
from dumpline.api.pushing import Delivery, all_ranks, delivery_of
from dumpline.api.stores import Location
from dumpline.api.watch_link import Followed, Link
from dumpline.api.watch_news import News
from dumpline.api.watch_scans import Scans
from dumpline.engine.pool import LocalPool
from dumpline.errors import BadArgument, DumpChanged, DumpNotFound, Unavailable
from dumpline.model.jobs import Job
from dumpline.model.tags import GivenTags, checked_tags
from dumpline.submit.gate import SETTLE_SECONDS
from dumpline.submit.notices import Notices
from dumpline.submit.sending import Sent

MAX_BACKLOG = 1_000
POLL_SECONDS = 0.25
CHECK_SECONDS = 1.0
REST = 3
"""Between scans it sleeps at least this many times the processor time of the last, to leave the job its cores."""


def watch(
    path: Location,
    *,
    run: str,
    watchpoints: Location | None = None,
    store: Location | None = None,
    broker: str | None = None,
    ranks: int | None = None,
    upload: bool | None = None,
    idle: float | None = None,
    until: Callable[[], bool] | None = None,
    max_backlog: int = MAX_BACKLOG,
    tags: GivenTags | None = None,
) -> Delivery:
    """Pushes each step of the dump at `path` as it becomes whole. With no broker, it measures them itself.

    It returns, having sent all that is left, once the job has ended: when `until()` is true, when nothing has changed
    for `idle` seconds, or when the run is finished. It waits while the store or broker is down, and while more than
    `max_backlog` of the run's jobs are waiting. The other arguments are those of `push`.
    """
    if max_backlog < 1 or not (idle is None or idle > 0):
        raise BadArgument("The backlog and the idle time must be above 0.")
    link = Link(run, store, broker, os.fspath(path), read_watchpoints(watchpoints), tags=checked_tags(tags))
    return delivery_of(run, follow(link, all_ranks(ranks), upload, idle, until or (lambda: False), max_backlog))


def follow(
    link: Link, ranks: range, upload: bool | None, idle: float | None, until: Callable[[], bool], backlog: int
) -> Sent:
    watcher = _Watcher(link, ranks, upload, until, backlog)
    with link.stack:
        try:
            watcher.follow(idle)
        except KeyboardInterrupt:
            watcher.leave()
            raise
    return watcher.scans.sent


class _Watcher:
    def __init__(self, link: Link, ranks: range, upload: bool | None, until: Callable[[], bool], backlog: int) -> None:
        self._link, self._upload, self._until, self._backlog = link, upload, until, backlog
        self._notices, self._news = Notices(), News(link)
        self.scans = Scans(link, ranks, self._enqueue, bool(upload))
        self._ended, self._checked, self._counted = False, -math.inf, -math.inf

    def follow(self, idle: float | None) -> None:
        while folders := self._link.folders():
            began = time.thread_time()
            try:
                self._check()
                if over := [folder for folder in folders if self._ended or folder.has_ended]:
                    self._end(over)
                    if over == folders:
                        return
                self.scans.send_whole([folder for folder in folders if folder not in over])
                self._notices.say("dump", "")
                self._notices.say("outage", "")
            except Unavailable as error:
                self._notices.say("outage", f"{error}. Waiting for it")
                time.sleep(CHECK_SECONDS)
                continue
            except DumpNotFound as error:
                if self._ended:
                    raise
                self._notices.say("dump", f"Waiting for the dump: {error}", logging.INFO)
            except DumpChanged:
                pass
            self._ended |= self._until() or (idle is not None and self.scans.still_seconds >= idle)
            if not self._ended:
                rest = 0 if isinstance(self._link.engine, LocalPool) else REST * (time.thread_time() - began)
                time.sleep(SETTLE_SECONDS if self.scans.is_confirming else max(POLL_SECONDS, rest))

    def leave(self) -> None:
        """The job may still be running, so its ranks stay open, and what cannot be sent is listed as a problem."""
        self._ended = True
        with contextlib.suppress(Unavailable, DumpNotFound, DumpChanged):
            self.scans.send_whole(self._link.folders(), thorough=True)
            time.sleep(SETTLE_SECONDS)
            self.scans.send_whole(self._link.folders(), thorough=True, leaving=True)

    def _end(self, folders: list[Followed]) -> None:
        job = self._link.job
        with contextlib.suppress(*[DumpNotFound] if job else []):  # those ranks wrote nothing
            self.scans.send_all(folders)
            self._news.await_verdict()
        if job:
            job.release(folders)

    def _check(self) -> None:
        """Looks at the workers and at the run, less often than at the dump."""
        link, now = self._link, time.monotonic()
        if now - self._checked < CHECK_SECONDS:
            return
        if now - self._counted >= link.pace / 4:
            link.engine.check()
            if self._upload is None:
                self.scans.upload = link.engine.cannot_read(link.path)
            self._counted = now
        self._news.read()
        self.scans.note_attempts(self._news.attempts)  # another host may have seen the job start again
        self._ended |= self._news.is_finished
        self._checked = time.monotonic()

    def _enqueue(self, jobs: Sequence[Job]) -> None:
        engine = self._link.engine
        while jobs:
            room = len(jobs)
            if not isinstance(engine, LocalPool) and not self._ended and not self._until():
                room = self._backlog - engine.waiting(self._link.run.id)
            if room > 0:
                engine.enqueue(jobs[:room])
                jobs = jobs[room:]
            else:
                self._notices.say("backlog", f"Slowing down: {self._backlog:,} of the run's jobs are waiting")
                time.sleep(POLL_SECONDS)
                self._check()
