"""The cluster's workers, as a producer sees them."""

import logging
import time
from collections.abc import Callable, Sequence

from dumpline.engine import marks
from dumpline.errors import StoreError, Unavailable
from dumpline.ledger.contract import Progress, require_diagnosis
from dumpline.model.jobs import Job
from dumpline.query.verdicts import has_queued_work
from dumpline.results.bulletins import Bulletin
from dumpline.results.layout import Keys
from dumpline.results.store import Store
from dumpline.submit.broker import Broker
from dumpline.submit.jobs import pending_jobs
from dumpline.submit.notices import Notices

POLL_SECONDS = 0.05
CHECK_SECONDS = 2.0
STALL_SECONDS = 60.0
MAX_REQUEUES = 10
"""Of the very same jobs, one time after another."""
STALLED = (
    "None of the run's jobs has ended for a minute. dumpline status and the workers' logs show what they are doing"
)
NO_WORKER = "No worker is alive, so the jobs wait. Start one with: dumpline worker"


class Workers:
    def __init__(self, store: Store, url: str) -> None:
        """Raises Unavailable if the broker cannot be reached."""
        self._store, self._broker, self._notices = store, Broker(url), Notices()
        self._taken_over: set[str] = set()
        for warning in self._broker.warnings():
            self._notices.say(warning, warning)
        self.check()

    def enqueue(self, jobs: Sequence[Job]) -> None:
        marks.enqueue(self._broker, self._store.blobs, jobs)
        for run in {job.run for job in jobs if marks.reads_dump(job)} - self._taken_over:
            marks.take_over(self._store.blobs, run, self._broker.sweeps.names())
            self._taken_over.add(run)

    def waiting(self, run: str) -> int:
        return self._broker.ledger.progress_of(run).waiting

    def bulletin(self, run: str) -> Bulletin:
        return Bulletin.parse(self._broker.ledger.bulletin(run))

    def is_working_on(self, run: str) -> bool:
        """Whether the run has open jobs, and a worker is there to do them."""
        return bool(self._broker.ledger.progress_of(run).open and self._broker.workers())

    def check(self) -> None:
        """Warns of what would keep jobs from being done."""
        workers, ours = self._broker.workers(), self._store.blobs.url
        self._notices.say("workers", "" if workers else NO_WORKER)
        others = sorted({each.store for each in workers} - {ours})
        self._notices.say("store", f"Workers use the store {others[0]}, and this command uses {ours}" if others else "")

    def cannot_read(self, path: str) -> bool:
        """Whether the dump must be uploaded: it is read in place only if every worker is known to be allowed to."""
        workers = self._broker.workers()
        roots = [tuple(root.rstrip("/") + "/" for root in each.source_roots) for each in workers]
        covered = bool(workers) and all(f"{path}/".startswith(each) for each in roots)
        reason = "it is outside a worker's source roots" if any(roots) else "no worker has a source root"
        reason = reason if workers else "no worker is there to read it in place"
        self._notices.say("upload", "" if covered else f"Uploading the dump, because {reason}", logging.INFO)
        return not covered

    def drain(self, run: str, report: Callable[[Progress], None]) -> None:
        """Waits until all of the run's jobs have ended, through outages and a broker that loses its data."""
        checked = moved = time.monotonic()
        done, repeats = 0, 0
        requeued: list[Job] = []
        while True:
            try:
                progress = self._broker.ledger.progress_of(run)
                self._notices.say("outage", "")
                report(progress)
                if not progress.open:
                    if progress.dead or not has_queued_work(self._store.blobs, Keys(run)):
                        return require_diagnosis(self._broker.ledger, run)
                    jobs = pending_jobs(self._store.blobs, Keys(run))
                    if jobs == requeued and repeats >= MAX_REQUEUES:
                        raise StoreError(
                            f"The workers end the jobs of the run {run} ({jobs[0]}), and no result reaches the store "
                            f"{self._store.blobs.url}. Check that they use this store and this release of Dumpline."
                        )
                    self.enqueue(jobs)
                    requeued, repeats = jobs, repeats + 1 if jobs == requeued else 1
                if progress.done != done:
                    done, moved = progress.done, time.monotonic()
                if time.monotonic() - checked > CHECK_SECONDS:
                    checked = time.monotonic()
                    self.check()
                    self._notices.say("stall", STALLED if checked - moved > STALL_SECONDS else "")
                time.sleep(POLL_SECONDS)
            except Unavailable as error:
                self._notices.say("outage", f"{error}. Waiting for it")
                time.sleep(CHECK_SECONDS)
