"""One job from its claim to its end. The local pool and the Celery workers both run jobs this way."""

import logging
import time
from collections.abc import Callable

from dumpline.blobs.packs import Pruned
from dumpline.engine.running import Outcome, Ran, cause_of, heartbeat
from dumpline.errors import BadArgument, MissingObject, RunNotFound, StoreError, Unavailable
from dumpline.ledger.contract import Claim, Ledger
from dumpline.model.jobs import Job
from dumpline.results.layout import Keys
from dumpline.stages.context import Context
from dumpline.stages.dead_letters import bury, is_obsolete, split
from dumpline.stages.registry import STAGES

RETRY_SECONDS = 0.25
"""Before a failed job's second attempt. Each later one waits twice as long."""
POSTPONE_SECONDS = 2.0

_log = logging.getLogger(__name__)


class Runner:
    """It calls `committed` with the run's id after each commit, before the ledger hears that the job has ended."""

    def __init__(
        self,
        context: Context,
        ledger: Ledger,
        worker: str,
        *,
        lease: float = 60.0,
        max_attempts: int = 3,
        committed: Callable[[str], None] = lambda run: None,
    ) -> None:
        self._context, self._ledger, self._worker = context, ledger, worker
        self._lease, self._max_attempts, self._committed = lease, max_attempts, committed

    def run_one(self) -> Ran | None:
        """None if no job is ready. Raises Unavailable if the ledger is, and the lease then brings the job back."""
        claim = self._ledger.claim(self._worker, self._lease)
        if claim is None:
            return None
        began = time.monotonic()
        following: list[Job] = []
        outcome: Outcome
        try:
            with heartbeat(lambda: self._ledger.heartbeat(claim, self._lease), self._lease):
                outcome, cause, following = self._attempt(claim)
                if outcome == "done" and claim.job.stage == "commit":
                    self._committed(claim.job.run)
        except (Unavailable, BadArgument) as error:
            outcome, cause = "postponed", str(error)
        if outcome == "done":
            self._ledger.finish(claim, following)
        elif outcome == "buried":
            self._ledger.bury(claim, cause, following)
        elif outcome == "failed":
            self._ledger.release(claim, cause, RETRY_SECONDS * 2 ** (claim.attempt - 1), counts=True)
        else:
            self._ledger.release(claim, cause, POSTPONE_SECONDS, counts=False)
        return Ran(claim.job, outcome, time.monotonic() - began, cause, len(following))

    def _attempt(self, claim: Claim) -> tuple[Outcome, str, list[Job]]:
        job, cause = claim.job, claim.cause
        if claim.attempt <= self._max_attempts:  # one beyond means that the last took its worker with it
            try:
                return "done", "", self._run(job)
            except (Unavailable, BadArgument):
                raise
            except Exception as error:
                _log.debug("%s failed", job, exc_info=True)
                cause = cause_of(error)
            if claim.attempt < self._max_attempts:
                return "failed", cause, []
        try:
            if job.is_batch:
                return "done", "", split(self._context, job)
            return "buried", cause, bury(self._context, job, cause)
        except (RunNotFound, StoreError):
            return "buried", cause, []

    def _run(self, job: Job) -> list[Job]:
        store, keys = self._context.store, Keys(job.run)
        try:
            return STAGES[job.stage](self._context, job)
        except Pruned:
            return []  # it is a repeat: files are pruned only once their results are in
        except (MissingObject, RunNotFound):
            if store.was_deleted(keys):
                store.sweep(keys)  # of what jobs wrote after the delete
            elif not is_obsolete(self._context, job):
                raise
            return []
