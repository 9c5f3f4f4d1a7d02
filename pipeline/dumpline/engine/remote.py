"""The cluster's workers, as a producer sees them."""

import logging
import time
from collections.abc import Callable, Sequence

from dumpline.errors import Unavailable
from dumpline.ledger.contract import Progress, require_diagnosis
from dumpline.model.jobs import Job
from dumpline.query.verdicts import has_queued_work
from dumpline.results.layout import Keys
from dumpline.results.store import Store
from dumpline.submit.broker import Broker
from dumpline.submit.jobs import pending_jobs
from dumpline.submit.notices import Notices

POLL_SECONDS = 0.05
CHECK_SECONDS = 2.0
NO_WORKER = "No worker is alive, so the jobs wait. Start one with: dumpline worker"


class Workers:
    def __init__(self, store: Store, url: str) -> None:
        """Raises Unavailable if the broker cannot be reached."""
        self._store, self._broker, self._notices = store, Broker(url), Notices()
        for warning in self._broker.warnings():
            self._notices.say(warning, warning)
        self.check()

    def enqueue(self, jobs: Sequence[Job]) -> None:
        self._broker.enqueue(jobs)

    def waiting(self, run: str) -> int:
        return self._broker.ledger.progress().get(run, Progress()).waiting

    def is_working_on(self, run: str) -> bool:
        """Whether the run has open jobs, and a worker is there to do them."""
        return bool(self._broker.ledger.progress().get(run, Progress()).open and self._broker.workers())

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
        checked = time.monotonic()
        while True:
            try:
                progress = self._broker.ledger.progress().get(run, Progress())
                self._notices.say("outage", "")
                report(progress)
                if not progress.open and (progress.dead or not self._requeue(Keys(run))):
                    return require_diagnosis(self._broker.ledger, run)
                if time.monotonic() - checked > CHECK_SECONDS:
                    checked = time.monotonic()
                    self.check()
                time.sleep(POLL_SECONDS)
            except Unavailable as error:
                self._notices.say("outage", f"{error}. Waiting for it")
                time.sleep(CHECK_SECONDS)

    def _requeue(self, keys: Keys) -> bool:
        blobs = self._store.blobs
        if stranded := has_queued_work(blobs, keys):
            self.enqueue(pending_jobs(blobs, keys))
        return stranded
