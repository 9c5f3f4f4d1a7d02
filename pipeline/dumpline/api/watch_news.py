"""What a watcher learns of its run: its faults, its attempts and its end."""

import contextlib
import math
import time

from dumpline.api.watch_link import Link
from dumpline.engine.pool import LocalPool
from dumpline.errors import MissingObject, Unavailable
from dumpline.model.halts import CROSSING_SECONDS
from dumpline.model.jobs import Job
from dumpline.model.kinds import STALLS
from dumpline.model.origins import Origin
from dumpline.model.verdict import Finding
from dumpline.results.attempts import Attempt
from dumpline.results.bulletins import Bulletin, first_warning
from dumpline.results.layout import Keys
from dumpline.results.liveness import BEAT_SECONDS
from dumpline.results.snapshot import Snapshot, consistently, read_roster
from dumpline.submit.notices import Notices, log

VERDICT_SECONDS = 5.0
"""How long it waits at the end for workers to find a fault in the last steps."""
POLL_SECONDS = 0.25


class News:
    """With a broker, it reads the manifest only when the workers' bulletin has changed."""

    def __init__(self, link: Link) -> None:
        self._link, self._notices = link, Notices()
        self._heard: tuple[str, bytes] | None = None
        self._mark, self._marked = b"", -math.inf
        self._told_earlier = self._told_warning = self._told_fault = self.is_finished = False
        self._stall: tuple[str, int, int] | None = None
        self._held_until: float | None = None
        """Set while the log is not yet told of a rank that has left no word."""
        self._own_starts: set[Origin] = set()
        self.attempts: list[Attempt] = []

    def read(self) -> None:
        link = self._link
        blobs, keys, stale_finish = link.store.blobs, Keys(link.run.id), link.stale_finish
        self._own_starts.update(folder.origin for folder in link.folders() if folder.origin)

        def read(snapshot: Snapshot) -> Bulletin:
            self._tell_fault(snapshot)
            self.attempts = [ref.attempt for ref in snapshot.manifest.attempts]
            self.is_finished = snapshot.manifest.finished and snapshot.catalog.finished > stale_finish
            return Bulletin.of(snapshot.manifest)

        if isinstance(link.engine, LocalPool):
            bulletin = consistently(blobs, keys, read)
        else:
            bulletin = link.engine.bulletin(link.run.id)
            if (heard := (bulletin.news, self._finish_mark())) != self._heard or self._held_until:
                consistently(blobs, keys, read)
                self._heard = heard
        if bulletin.is_overdue:  # some rank is silent, and no new step may come to wake the run
            link.engine.enqueue([Job(link.run.id, "commit")])

    def await_verdict(self) -> None:
        link, deadline = self._link, time.monotonic() + VERDICT_SECONDS
        with contextlib.suppress(Unavailable):  # all has been sent
            while not self._told_fault or self._stall:  # the last steps may withdraw it
                busy = not isinstance(link.engine, LocalPool) and link.engine.is_working_on(link.run.id)
                self.read()
                if not self._held_until and (not busy or time.monotonic() > deadline):
                    return
                time.sleep(POLL_SECONDS)

    def _finish_mark(self) -> bytes:
        """A job's own shipper ends with the job, and so needn't look."""
        link = self._link
        if not link.job and time.monotonic() - self._marked > max(BEAT_SECONDS, link.pace):
            with contextlib.suppress(MissingObject):
                self._mark = link.store.blobs.get(Keys(link.run.id).finished)
            self._marked = time.monotonic()
        return self._mark

    def _is_own(self, snapshot: Snapshot) -> bool:
        """False while the latest attempt is older than the job that started this watcher."""
        if not (self._link.job and (attempts := snapshot.manifest.attempts)):
            return True
        if any(start.token and start.token == attempts[-1].attempt.id for start in self._own_starts):
            return True  # in a hang, the roster has every rank's last calls, and every host would read it at once
        ranks, own = read_roster(snapshot.blobs, attempts[-1].roster).ranks, {start.id for start in self._own_starts}
        return any(rank.origin and rank.origin.id in own for rank in ranks.values())

    def _tell_warning(self, snapshot: Snapshot) -> None:
        """The first is told in a job's own log."""
        is_due = self._link.job and not self._told_warning
        if is_due and (first := first_warning(snapshot.manifest)) and self._is_own(snapshot):
            log.warning("Warning at rank %d, step %d: %s", first.rank, first.step, first.summary)
            self._told_warning = True

    def _tell_stall(self, snapshot: Snapshot, faults: list[Finding]) -> None:
        """Its seconds grow, and it is told once. A rank that has left no word may only be on a slower host."""
        latest, held_until, self._held_until = len(snapshot.manifest.attempts) - 1, self._held_until, None
        fault = next((one for one in faults if one.kind in STALLS and one.evidence.get("attempt") == latest), None)
        if not fault or self._stall == (stall := (fault.kind, fault.rank, fault.step)) or not self._is_own(snapshot):
            return
        is_silent = fault.kind == "dead_rank" and fault.evidence["phase"] is None
        if is_silent and not (snapshot.manifest.finished or isinstance(self._link.engine, LocalPool)):
            held_until = held_until or time.monotonic() + CROSSING_SECONDS
            if time.monotonic() < held_until:
                self._held_until = held_until
                return
        log.warning("Fault at rank %d, step %d: %s", fault.rank, fault.step, fault.summary)
        self._stall, self._told_fault = stall, True

    def _tell_fault(self, snapshot: Snapshot) -> None:
        """The first in the steps sent since the watch began. One in older steps may be an earlier job's."""
        faults = [each for each in snapshot.manifest.findings if each.severity == "fault"]
        if self._stall and self._stall not in {(fault.kind, fault.rank, fault.step) for fault in faults}:
            log.warning("The finding %s at rank %d, step %d is withdrawn", *self._stall)
            self._stall, self._told_fault = None, False
        self._tell_stall(snapshot, faults)
        self._tell_warning(snapshot)
        for fault in (fault for fault in faults if fault.kind not in STALLS):
            where = f"rank {fault.rank}, step {fault.step}, {fault.node}"
            ranks = {fault.rank, *fault.evidence.get("other_ranks", ())}
            if all(each.stamp >= self._link.began for each in snapshot.ranks_at(fault.step) if each.rank in ranks):
                self._notices.say("fault", f"Fault at {where}: {fault.summary}")
                self._told_fault = True
                return
            if not self._told_earlier:
                log.warning("The run %s already has a fault from earlier, at %s", self._link.run.name, where)
                self._told_earlier = True
