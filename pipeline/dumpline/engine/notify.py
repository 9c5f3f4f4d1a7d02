"""The notify stage: one job tells the webhook of one fault.

Its jobs have a ledger and threads of their own, so that no other job and no command ever waits for the receiver.
"""

import contextlib
import json
import time
from collections.abc import Sequence
from dataclasses import asdict

from dumpline.blobs.contract import Blobs
from dumpline.engine.running import Outcome, Ran, cause_of, heartbeat
from dumpline.engine.webhook import VARIABLE, Refused, Webhook, finding_id
from dumpline.errors import RunNotFound, Unavailable
from dumpline.ledger.contract import Claim, Ledger
from dumpline.model.jobs import Job
from dumpline.model.kinds import STALLS
from dumpline.model.verdict import Finding
from dumpline.results.layout import Keys
from dumpline.results.manifest import Manifest
from dumpline.results.snapshot import Snapshot

FIRST_WAIT_SECONDS = 0.25
"""Before a job's second attempt. Each later one waits twice as long, up to the longest wait."""
LONGEST_WAIT_SECONDS = 300.0
MAX_ATTEMPTS = 300
"""About a day's worth."""
WITHDRAWN = "w"
"""It ends the id of the message that withdraws a finding."""


def findings_to_tell(findings: Sequence[Finding]) -> list[Finding]:
    """A job can be restarted before its fault is told. The fault is a warning by then, and has kept its id."""
    abandoned = (finding for finding in findings if finding.severity == "warning" and finding.evidence.get("abandoned"))
    return [*(finding for finding in findings if finding.severity == "fault"), *abandoned]


def notify_jobs(blobs: Blobs, keys: Keys, ledger: Ledger) -> list[Job]:
    """Those that the run needs and the ledger lacks. It has its dead letters, which only `retry` revives."""
    manifest = Snapshot(blobs, keys).manifest
    if not (findings_to_tell(manifest.findings) or manifest.withdrawn):
        return []
    known = ledger.job_ids(keys.run)  # first: a job that is done by then has left its mark
    untold = _untold(blobs, keys, manifest).items()
    jobs = (Job(keys.run, "notify", name, step=finding.step, rank=finding.rank) for name, finding in untold)
    return [job for job in jobs if job.id not in known]


def _untold(blobs: Blobs, keys: Keys, manifest: Manifest) -> dict[str, Finding]:
    """By the id of their message. A withdrawal is told only where its finding was."""
    told = {key.removeprefix(keys.told) for key in blobs.keys(keys.told)}
    news = {finding_id(keys.run, finding): finding for finding in findings_to_tell(manifest.findings)}
    news |= {name + WITHDRAWN: one for one in manifest.withdrawn if (name := finding_id(keys.run, one)) in told}
    return {name: finding for name, finding in news.items() if name not in told}


class Notifier:
    """With no webhook, every attempt fails, so that jobs which nobody can do end as dead letters too.

    A running job's stall is held back for `hold` seconds, since another host's report may yet change it.
    """

    def __init__(
        self, blobs: Blobs, ledger: Ledger, webhook: Webhook | None, worker: str, lease: float = 60.0, hold: float = 0.0
    ) -> None:
        self._blobs, self._ledger, self._webhook = blobs, ledger, webhook
        self._worker, self._lease, self._hold = worker, lease, hold

    def run_one(self) -> Ran | None:
        """None if no job is ready. Raises Unavailable if the ledger is, and the lease then brings the job back."""
        claim = self._ledger.claim(self._worker, self._lease)
        if claim is None:
            return None
        began = time.monotonic()
        with heartbeat(lambda: self._ledger.heartbeat(claim, self._lease), self._lease):
            outcome, cause = self._attempt(claim)
        if outcome == "done":
            self._ledger.finish(claim, [])
        elif outcome == "buried":
            self._ledger.bury(claim, cause, [])
        elif outcome == "postponed":
            self._ledger.release(claim, cause, self._hold, counts=False)
        else:
            wait = min(FIRST_WAIT_SECONDS * 2 ** (claim.attempt - 1), LONGEST_WAIT_SECONDS)
            self._ledger.release(claim, cause, wait, counts=True)
        return Ran(claim.job, outcome, time.monotonic() - began, cause)

    def _attempt(self, claim: Claim) -> tuple[Outcome, str]:
        if claim.attempt > MAX_ATTEMPTS:  # the last took its worker with it
            return "buried", claim.cause
        try:
            with contextlib.suppress(RunNotFound):  # it was deleted
                if self._hold and not claim.cause and self._may_change(claim.job):
                    return "postponed", "Other hosts may yet report"
                self._tell(claim.job)
        except Refused as error:
            return "buried", str(error)
        except Exception as error:  # the store's failures count too, or a full one would have a fault posted for ever
            return "failed" if claim.attempt < MAX_ATTEMPTS else "buried", cause_of(error)
        return "done", ""

    def _may_change(self, job: Job) -> bool:
        manifest = Snapshot(self._blobs, Keys(job.run)).manifest
        stalls = (finding_id(job.run, finding) for finding in manifest.findings if finding.kind in STALLS)
        return not manifest.finished and job.digest in stalls

    def _tell(self, job: Job) -> None:
        blobs, keys = self._blobs, Keys(job.run)
        manifest, mark = Snapshot(blobs, keys).manifest, f"{keys.told}{job.digest}"
        if job.digest not in (findings := _untold(blobs, keys, manifest)):
            return
        if self._webhook is None:
            raise Unavailable(f"No worker has {VARIABLE} set")
        document = {"id": job.digest, "run": manifest.name, "finding": asdict(findings[job.digest])}
        if job.digest.endswith(WITHDRAWN):
            document["withdraws"] = job.digest.removesuffix(WITHDRAWN)
        self._webhook.post(job.digest, json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode())
        blobs.put(mark, b"")
        try:
            Snapshot(blobs, keys)
        except RunNotFound:  # it was deleted while the receiver answered
            blobs.delete([mark])
