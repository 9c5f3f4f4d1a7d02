"""The sweep, which puts back on the queue what the broker has lost.

It reads only the runs that are marked as this broker's. Unless Redis has restarted or been emptied, it reads only those
of them whose jobs have all ended since before the last sweep.
"""

import contextlib
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from dumpline.blobs.packs import PackSource
from dumpline.blobs.rooted import RootedSource
from dumpline.engine import marks
from dumpline.engine.running import cause_of, heartbeat
from dumpline.errors import RunNotFound, StoreError, Unavailable
from dumpline.ledger.contract import Progress
from dumpline.ledger.sweeps import LEASE_SECONDS, PAUSE_SECONDS, Turn
from dumpline.model.codec import decode, digest, encode
from dumpline.model.jobs import Job
from dumpline.query.parallel import in_parallel_if_remote
from dumpline.query.verdicts import has_queued_work
from dumpline.results.layout import Keys
from dumpline.stages.context import Context
from dumpline.submit.broker import BATCH_JOBS, Broker
from dumpline.submit.jobs import pending_jobs

BUDGET_SECONDS = 10.0
"""After this long, a sweep leaves the runs that it has not read to the next."""
LONGEST_PAUSE_SECONDS = 300.0
"""Between two readings of a run that stays stuck."""


@dataclass(frozen=True, slots=True)
class _Sight:
    """What one sweep tells the next of a marked run."""

    jobs: Progress
    doubted: bool = False
    """Whether Redis may have lost some of its jobs, so that it must be read even while it moves."""
    missing: str = ""
    """A digest of the jobs that were last found missing. The same ones are not requeued twice in a row."""
    obstacle: str = ""
    """Why some of those could not be requeued."""
    stranded: str = ""
    pause: float = 0.0
    read: float = 0.0


@dataclass(slots=True)
class _Memo:
    roots: list[tuple[str, ...]] = field(default_factory=list)
    """Each different list of source roots that a live worker has."""
    sights: dict[str, _Sight] = field(default_factory=dict)


@dataclass(slots=True)
class Swept:
    """By run id."""

    requeued: dict[str, int] = field(default_factory=dict)
    stranded: dict[str, str] = field(default_factory=dict)
    """The cause, for the runs that the last sweep did not give it for."""


def sweep(broker: Broker, context: Context, *, webhook: bool) -> Swept:
    """Does nothing unless it is time for a sweep and no other worker is making one.

    `webhook` says that this worker has one.
    """
    turn = broker.sweeps.take()
    if turn is None:
        return Swept()
    with heartbeat(lambda: broker.sweeps.renew(turn), LEASE_SECONDS):
        return _Sweep(broker, context, turn, webhook).run()


class _Sweep:
    def __init__(self, broker: Broker, context: Context, turn: Turn, webhook: bool) -> None:
        self._broker, self._context, self._blobs, self._turn = broker, context, context.store.blobs, turn
        self._has_webhook = webhook or broker.roster.has_webhook()
        self._roots = sorted({tuple(context.roots or ()), *(tuple(each.source_roots) for each in broker.workers())})
        self._names, self._swept = broker.sweeps.names(), Swept()

    def run(self) -> Swept:
        deadline, old, new = time.monotonic() + BUDGET_SECONDS, self._recall(), _Memo(self._roots)
        marked: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for mark in marks.list_marks(self._blobs):
            if mark.broker in self._names:
                marked[mark.lane][mark.run].append(mark.key)
        for run, mark_keys in marked["jobs"].items():
            jobs = self._broker.ledger.progress_of(run)
            before = _Sight(jobs, doubted=True) if old is None else old.sights.get(run)
            if before is None or (not before.doubted and (jobs.open or jobs != before.jobs)):
                new.sights[run] = replace(before or _Sight(jobs), jobs=jobs, stranded="", pause=0.0)
            elif time.monotonic() > deadline or self._turn.now < before.read + before.pause:
                new.sights[run] = before
            elif sight := self._read(run, mark_keys, replace(before, jobs=jobs)):
                new.sights[run] = sight
                if sight.stranded not in ("", before.stranded):
                    self._swept.stranded[run] = sight.stranded
        self._adopt([run for run in self._broker.ledger.lags() if run not in marked["jobs"]])
        self._sweep_notify(marked["notify"], doubted=old is None)
        self._broker.sweeps.finish(self._turn, encode(new), sum(bool(each.stranded) for each in new.sights.values()))
        return self._swept

    def _recall(self) -> _Memo | None:
        """None if Redis may have lost data since the last sweep."""
        try:
            memo = decode(_Memo, self._turn.memo)
        except ValueError:
            return None
        if memo.roots != self._roots:  # what was out of reach may not be now
            memo.sights = {run: replace(each, pause=0.0) for run, each in memo.sights.items()}
        return memo

    def _read(self, run: str, mark_keys: list[str], before: _Sight) -> _Sight | None:
        """None if the run no longer needs its mark."""
        try:
            if before.doubted or has_queued_work(self._blobs, Keys(run)):
                return self._requeue(run, before)
            self._settle(run, mark_keys)
        except RunNotFound:
            self._blobs.delete(mark_keys)
        except Exception as error:  # one damaged run must not keep the others from being swept
            cause = "" if before.jobs.open else cause_of(error)
            return replace(before, stranded=cause) if isinstance(error, Unavailable) else self._stuck(before, cause)
        return None

    def _requeue(self, run: str, before: _Sight) -> _Sight:
        ledger, keys = self._broker.ledger, Keys(run)
        # The ledger is read before and after the store, so that a job that is merely moving never looks lost.
        known = ledger.job_ids(run)
        # With no result outstanding, a commit finds the tiles that were still to be built.
        needed = pending_jobs(self._blobs, keys) if has_queued_work(self._blobs, keys) else [Job(run, "commit")]
        known |= ledger.job_ids(run)
        if not before.doubted and (jobs_now := ledger.progress_of(run)) != before.jobs:
            return replace(before, jobs=jobs_now, stranded="", pause=0.0)
        missing = [job for job in needed if job.id not in known]
        fingerprint = digest(str(self._roots), *sorted(job.id for job in missing))
        if fingerprint == before.missing:
            cause = before.obstacle or "Its jobs were requeued, and have ended with no result"
            return self._stuck(before, "" if before.jobs.dead and not before.obstacle else cause)
        obstacle = ""
        for start in range(0, len(missing), BATCH_JOBS):
            batch = missing[start : start + BATCH_JOBS]
            obstacles = list(in_parallel_if_remote(self._blobs, self._obstacle, batch))
            obstacle = obstacle or next(filter(None, obstacles), "")
            if jobs := [job for job, found in zip(batch, obstacles, strict=True) if not found]:
                self._broker.enqueue(jobs)
                self._swept.requeued[run] = self._swept.requeued.get(run, 0) + len(jobs)
        return _Sight(before.jobs, missing=fingerprint, obstacle=obstacle)

    def _obstacle(self, job: Job) -> str:
        """Why some worker could not read the job's files. Another program may be measuring them where they are."""
        if not marks.reads_dump(job):
            return ""
        try:
            artifact, source = self._context.artifact_of(job)
        except StoreError:
            return ""  # the job itself reports that
        if isinstance(source, PackSource):
            return ""
        path = artifact.files.paths[0]
        try:
            for roots in self._roots:
                RootedSource(source, roots).resolve(path)
            source.read(path, 1)
        except OSError as error:
            return f"A worker cannot read {path}: {error.strerror or error}"
        return ""

    def _stuck(self, before: _Sight, cause: str) -> _Sight:
        pause = min(max(2 * before.pause, PAUSE_SECONDS), LONGEST_PAUSE_SECONDS)
        return replace(before, stranded=cause, pause=pause, read=self._turn.now)

    def _settle(self, run: str, mark_keys: list[str]) -> None:
        if self._has_webhook:  # the worker that made the last commit may have failed to
            marks.enqueue_untold(self._broker, self._blobs, run)
        self._blobs.delete(mark_keys)
        if has_queued_work(self._blobs, Keys(run)):  # a producer may have seen the mark just before it went
            marks.mark(self._broker, self._blobs, "jobs", run)

    def _adopt(self, runs: Sequence[str]) -> None:
        """These have open jobs and no mark of this broker's, as when a producer knows it by another address."""
        for run in runs:
            with contextlib.suppress(RunNotFound, StoreError):  # their jobs report that
                if has_queued_work(self._blobs, Keys(run)):
                    marks.mark(self._broker, self._blobs, "jobs", run)
                    marks.take_over(self._blobs, run, self._names)

    def _sweep_notify(self, marked: dict[str, list[str]], *, doubted: bool) -> None:
        """A mark stays while any of its run's faults is untold, dead letters included."""
        ledger = self._broker.notify_ledger
        for run, mark_keys in marked.items():
            if not doubted and ledger.job_ids(run):
                continue
            try:
                marks.enqueue_untold(self._broker, self._blobs, run)
                if not ledger.job_ids(run):
                    self._blobs.delete(mark_keys)
                    marks.enqueue_untold(self._broker, self._blobs, run)  # a commit may have just seen the mark
            except (RunNotFound, StoreError):  # it has no findings that can be read
                self._blobs.delete(mark_keys)
            except Unavailable:
                continue  # Redis is full, and the mark brings the next sweep back here
