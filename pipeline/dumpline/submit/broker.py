"""The cluster's Redis: its ledgers, its workers, and the Celery messages that wake them."""

import base64
import json
import os
from collections.abc import Sequence

from dumpline.blobs.redaction import redact
from dumpline.blobs.redis_client import connect, server_warnings
from dumpline.ledger.redis import RedisLedger
from dumpline.ledger.roster import Roster, Worker
from dumpline.ledger.script import Script
from dumpline.ledger.sweeps import Sweeps
from dumpline.model.jobs import Job

TASK = "dumpline.work"
QUEUE = "wake-ups"
MAX_WAKE_UPS = 32
"""Each process that wakes asks for more, so this does not limit the size of a cluster."""
BATCH_JOBS = 1_000
"""Redis answers nobody else while it adds one batch."""

# A wake-up names no job, so it can be lost or repeated. It is written here, in version 2 of Celery's message protocol,
# because Celery's own publisher cannot write to a full Redis, whose backlog only woken workers can clear.
_MESSAGE = json.dumps(
    {
        "headers": {"lang": "py", "task": TASK, "id": "@ID"},
        "body": base64.b64encode(b"[[], {}, {}]").decode(),
        "content-type": "application/json",
        "content-encoding": "utf-8",
        "properties": {
            "body_encoding": "base64",
            "delivery_tag": "@ID",
            "delivery_info": {"exchange": "", "routing_key": QUEUE},
        },
    }
)
_TOP_UP = """
redis.call('LTRIM', KEYS[1], 0, -1)  -- changes nothing, but after one write a full Redis allows the rest
for number = redis.call('LLEN', KEYS[1]) + 1, tonumber(ARGV[1]) do
  redis.call('LPUSH', KEYS[1], (string.gsub(ARGV[2], '@ID', ARGV[3] .. '-' .. number)))
end
"""


class Broker:
    """Making one touches no server. Every method raises `Unavailable` if Redis cannot be reached."""

    def __init__(self, url: str) -> None:
        self.url = redact(url)
        self.ledger = RedisLedger(url)
        self.notify_ledger = RedisLedger(url, "notify")
        """The notify jobs are apart, so that they count toward no run's backlog or lag."""
        self.roster = Roster(url)
        self.sweeps = Sweeps(url)
        self._client = connect(url)
        self._top_up = Script(url, QUEUE, _TOP_UP)

    def enqueue(self, jobs: Sequence[Job]) -> None:
        """Also raises `Unavailable` if Redis is full. Some jobs may have been added by then; adding again is safe."""
        for start in range(0, len(jobs), BATCH_JOBS):
            self.ledger.add(jobs[start : start + BATCH_JOBS])
            self.wake()

    def wake(self, *, taking: int = 0, to_sweep: bool = False) -> None:
        """See that a wake-up is queued for each ready job, apart from those that the caller is `taking` itself."""
        wanted = self.ledger.ready(MAX_WAKE_UPS) - taking + to_sweep
        if wanted > 0:
            self._top_up(wanted, _MESSAGE, os.urandom(8).hex())

    def workers(self) -> list[Worker]:
        """Those that are alive, by name."""
        return self.roster.alive()

    def warnings(self) -> list[str]:
        self.workers()  # so that an error names the broker
        return server_warnings(self._client)
