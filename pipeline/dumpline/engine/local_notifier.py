"""The notify jobs of a local pool. They run in the command's own process, and never in the pool's children."""

import contextlib
import logging
import math
import threading
import time

from dumpline.blobs.contract import Blobs
from dumpline.engine.notify import Notifier, notify_jobs
from dumpline.engine.webhook import Webhook
from dumpline.ledger.sqlite import SqliteLedger
from dumpline.results.layout import Keys

IDLE_SECONDS = 0.05
WAIT_SECONDS = 3.0
"""How long a pool that is done waits for the webhook."""
LINGER_SECONDS = 240.0
"""How long the jobs are tried after that, in a program that goes on running."""

_log = logging.getLogger("dumpline")


class LocalNotifier:
    """Its ledger ends with it. The store shows which faults were told, and the next command sends the others."""

    def __init__(self, blobs: Blobs, webhook: Webhook) -> None:
        self._blobs, self._webhook, self._ledger = blobs, webhook, SqliteLedger(":memory:")
        self._thread = threading.Thread(target=self._work, name="dumpline-notify", daemon=True)
        self._deadline = math.inf

    def enqueue(self, run: str) -> None:
        if jobs := notify_jobs(self._blobs, Keys(run), self._ledger):
            self._ledger.add(jobs)
            if self._thread.ident is None:
                self._thread.start()

    def close(self) -> None:
        if self._thread.ident is None:
            self._ledger.close()
            return
        self._deadline = time.monotonic() + LINGER_SECONDS
        self._thread.join(WAIT_SECONDS)
        if self._thread.is_alive():
            host = self._webhook.host
            _log.warning("The webhook at %s has not taken every fault yet. The same command tries again", host)

    def _work(self) -> None:
        notifier, last_cause = Notifier(self._blobs, self._ledger, self._webhook, "main"), ""
        with contextlib.closing(self._ledger):
            while time.monotonic() < self._deadline:
                if ran := notifier.run_one():
                    if ran.outcome == "buried":
                        _log.warning("Gave up trying to %s. %s", ran.job, ran.cause)
                    elif ran.cause not in ("", last_cause):
                        _log.warning("%s. Trying again", ran.cause)
                    last_cause = ran.cause
                elif self._deadline == math.inf or any(each.open for each in self._ledger.progress().values()):
                    time.sleep(IDLE_SECONDS)
                else:
                    return
