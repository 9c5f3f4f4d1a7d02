"""Following a dump while its job writes it."""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Iterable, Sequence

from dumpline.api.checking import read_watchpoints
from dumpline.api.pushing import Delivery, all_ranks, delivery_of
from dumpline.api.stores import Location
from dumpline.api.watch_link import Link
from dumpline.engine.pool import LocalPool
from dumpline.errors import BadArgument, DumpChanged, DumpNotFound, Unavailable
from dumpline.formats.contract import Dump, FoundRank
from dumpline.formats.discovery import find_dump
from dumpline.model.jobs import Job
from dumpline.results.layout import Keys
from dumpline.results.snapshot import Snapshot, consistently
from dumpline.results.tallies import has_overdue_steps
from dumpline.submit.gate import SETTLE_SECONDS, Gate
from dumpline.submit.memo import FolderMemo
from dumpline.submit.notices import Notices, log
from dumpline.submit.producer import Producer
from dumpline.submit.sending import Sent

MAX_BACKLOG = 1_000
POLL_SECONDS = 0.25
CHECK_SECONDS = 1.0
VERDICT_SECONDS = 5.0
"""How long it waits at the end for workers to find a fault in the last steps."""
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
) -> Delivery:
    """Pushes each step of the dump at `path` as it becomes whole. With no broker, it measures them itself.

    It returns, having sent all that is left, once the job has ended: when `until()` is true, when nothing has changed
    for `idle` seconds, or when the run is finished. It waits while the store or broker is down, and while more than
    `max_backlog` of the run's jobs are waiting. The other arguments are those of `push`.
    """
    if max_backlog < 1 or not (idle is None or idle > 0):
        raise BadArgument("The backlog and the idle time must be above 0.")
    link = Link(run, store, broker, os.fspath(path), read_watchpoints(watchpoints))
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
    return watcher.sent


class _Watcher:
    def __init__(self, link: Link, ranks: range, upload: bool | None, until: Callable[[], bool], backlog: int) -> None:
        self._link, self._ranks, self._upload, self._until, self._backlog = link, ranks, upload, until, backlog
        self._memo, self._notices = FolderMemo(), Notices()
        self._gate = Gate(self._memo)
        self._producer: Producer | None = None
        self._ended, self._uploading, self._checked = False, bool(upload), -CHECK_SECONDS
        self._told_earlier = self._told_fault = self._scanned = False
        self.sent = Sent()

    def follow(self, idle: float | None) -> None:
        while True:
            began, self._gate.confirming = time.thread_time(), False
            try:
                self._check()
                if self._ended:
                    self._send_all()
                    self._await_verdict()
                    return
                self._send_whole()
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
            still = self._memo.scanned - self._memo.changed
            self._ended |= self._until() or (idle is not None and still >= idle)
            if not self._ended:
                rest = 0 if isinstance(self._link.engine, LocalPool) else REST * (time.thread_time() - began)
                time.sleep(SETTLE_SECONDS if self._gate.confirming else max(POLL_SECONDS, rest))

    def leave(self) -> None:
        """The job may still be running, so its ranks stay open, and what cannot be sent is listed as a problem."""
        self._ended = True
        with contextlib.suppress(Unavailable, DumpNotFound, DumpChanged):
            self._send_whole()
            time.sleep(SETTLE_SECONDS)
            self._send_whole(leaving=True)

    def _check(self) -> None:
        """Looks at the workers and at the run, less often than at the dump."""
        link = self._link
        if time.monotonic() - self._checked < CHECK_SECONDS:
            return
        link.engine.check()
        if self._upload is None:
            self._uploading = link.engine.cannot_read(link.path)

        stale_finish = link.stale_finish

        def read(snapshot: Snapshot) -> bool:
            self._tell_fault(snapshot)
            if has_overdue_steps(snapshot.manifest):  # some rank is silent, and no new step may come to wake the run
                link.engine.enqueue([Job(link.run.id, "commit")])
            if self._producer:  # another host may have seen the job start again
                self._producer.holdings.add_attempts(ref.attempt for ref in snapshot.manifest.attempts)
            return snapshot.manifest.finished and snapshot.catalog.finished > stale_finish

        self._ended |= consistently(link.store.blobs, Keys(link.run.id), read)
        self._checked = time.monotonic()

    def _tell_fault(self, snapshot: Snapshot) -> None:
        """The first in the steps sent since the watch began. One in older steps may be an earlier job's."""
        for fault in (each for each in snapshot.manifest.findings if each.severity == "fault"):
            where = f"rank {fault.rank}, step {fault.step}, {fault.node}"
            ranks = {fault.rank, *fault.evidence.get("other_ranks", ())}
            if all(each.stamp >= self._link.began for each in snapshot.ranks_at(fault.step) if each.rank in ranks):
                self._notices.say("fault", f"Fault at {where}: {fault.summary}")
                self._told_fault = True
                return
            if not self._told_earlier:
                log.warning("The run %s already has a fault from earlier, at %s", self._link.run.name, where)
                self._told_earlier = True

    def _await_verdict(self) -> None:
        link, deadline = self._link, time.monotonic() + VERDICT_SECONDS
        with contextlib.suppress(Unavailable):  # all has been sent
            while not self._told_fault:
                busy = not isinstance(link.engine, LocalPool) and link.engine.is_working_on(link.run.id)
                consistently(link.store.blobs, Keys(link.run.id), self._tell_fault)
                if not busy or time.monotonic() > deadline:
                    return
                time.sleep(POLL_SECONDS)

    def _send_whole(self, *, leaving: bool = False) -> None:
        link, self._memo.scanned = self._link, time.monotonic()
        dump = find_dump(link.source, link.path, self._memo)
        self._producer = self._producer or self._new_producer()
        self._producer.sender.upload = self._uploading
        ranks = (self._gate.filter(rank, leaving=leaving) for rank in self._checked_ranks(self._producer, dump))
        self._send(self._producer, dump, ranks, ended=False)

    def _send_all(self) -> None:
        """Trusts nothing that was remembered, of the dump or of the broker's jobs."""
        dump = find_dump(self._link.source, self._link.path)
        producer = self._new_producer()
        self._send(producer, dump, self._checked_ranks(producer, dump), ended=True)

    def _checked_ranks(self, producer: Producer, dump: Dump) -> Iterable[FoundRank]:
        """The first scan is checked whole, steps that are held back included, before anything of the run changes."""
        ranks: Iterable[FoundRank] = self._link.scan(dump)
        if not self._scanned:
            producer.refuse_another_dump(ranks := list(ranks))
            self._link.open_run()
            self._scanned = True
        return ranks

    def _send(self, producer: Producer, dump: Dump, ranks: Iterable[FoundRank], *, ended: bool) -> None:
        producer.add(ranks, dump.expected_ranks(), self._ranks, ended=ended)
        self._link.work()

    def _new_producer(self) -> Producer:
        link = self._link
        producer = Producer(link.store.blobs, link.run, link.source, link.path, self._enqueue, self._uploading)
        producer.sender.sent, producer.watcher = self.sent, link.id
        return producer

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
