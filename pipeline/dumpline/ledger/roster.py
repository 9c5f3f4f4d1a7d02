"""The workers that are alive."""

from dataclasses import dataclass, field

from dumpline.ledger.script import Script
from dumpline.model.codec import decode, encode

# Deleting comes first, so that a full Redis allows the rest.
_SOURCE = """
local ends, records = KEYS[1] .. 'ends', KEYS[1] .. 'records'
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
if ARGV[1] then
  redis.call('HDEL', records, ARGV[1])
  redis.call('HSET', records, ARGV[1], ARGV[2])
  redis.call('ZADD', ends, now + ARGV[3] / 1000, ARGV[1])
end
for _, name in ipairs(redis.call('ZRANGEBYSCORE', ends, '-inf', now)) do
  redis.call('HDEL', records, name)
  redis.call('ZREM', ends, name)
end
return ARGV[1] or redis.call('HVALS', records)
"""
_WEBHOOK = """
if ARGV[1] then
  redis.call('DEL', KEYS[1])
  redis.call('SET', KEYS[1], '', 'EX', ARGV[1])
end
return redis.call('EXISTS', KEYS[1])
"""
WEBHOOK_SECONDS = 600
"""How long a cluster counts as having a webhook after the last worker that had one, which may only be restarting."""


@dataclass(frozen=True, slots=True)
class Worker:
    name: str
    concurrency: int
    store: str
    """With no credentials."""
    source_roots: list[str] = field(default_factory=list)
    version: str = ""


class Roster:
    def __init__(self, url: str) -> None:
        self._call = Script(url, "workers:", _SOURCE)
        self._webhook = Script(url, "workers:webhook", _WEBHOOK)

    def renew(self, worker: Worker, seconds: float) -> None:
        """The worker counts as alive for that long."""
        self._call(worker.name, encode(worker), round(seconds * 1000))

    def leave(self, worker: Worker) -> None:
        self.renew(worker, 0)

    def renew_webhook(self) -> None:
        """Says that a worker with a webhook is alive."""
        self._webhook(WEBHOOK_SECONDS)

    def has_webhook(self) -> bool:
        return bool(self._webhook())

    def alive(self) -> list[Worker]:
        return sorted((decode(Worker, record) for record in self._call()), key=lambda worker: worker.name)
