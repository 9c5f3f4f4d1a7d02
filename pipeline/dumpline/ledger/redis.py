"""The cluster's ledger. Each method is one call of `redis.lua`, and all times are by the server's clock."""

import json
import os
from collections.abc import Sequence
from importlib.resources import files

from dumpline.ledger.contract import COALESCE_SECONDS, LEASE_LOST, Claim, DeadLetter, Progress, storable
from dumpline.ledger.script import Script
from dumpline.model.codec import decode, encode
from dumpline.model.jobs import Job


class RedisLedger:
    """A full Redis refuses `add` and nothing else. Ledgers of different names share nothing."""

    def __init__(self, url: str, name: str = "ledger") -> None:
        self._call = Script(url, f"{name}:", files("dumpline.ledger").joinpath("redis.lua").read_text())

    def add(self, jobs: Sequence[Job]) -> None:
        self._call("add", _batch(jobs))

    def claim(self, worker: str, lease: float) -> Claim | None:
        token = os.urandom(8).hex()
        row = self._call("claim", worker, token, _milliseconds(lease), _milliseconds(COALESCE_SECONDS), LEASE_LOST)
        return Claim(decode(Job, row[0]), token, row[1], row[2].decode()) if row else None

    def heartbeat(self, claim: Claim, lease: float) -> bool:
        return bool(self._call("heartbeat", *_hold(claim), _milliseconds(lease)))

    def finish(self, claim: Claim, following: Sequence[Job]) -> None:
        self._call("finish", *_hold(claim), _batch(following))

    def bury(self, claim: Claim, cause: str, following: Sequence[Job]) -> None:
        self._call("finish", *_hold(claim), _batch(following), storable(cause))

    def release(self, claim: Claim, cause: str, delay: float, *, counts: bool) -> None:
        self._call("release", *_hold(claim), storable(cause), _milliseconds(delay), int(counts))

    def expire(self, worker: str, cause: str = LEASE_LOST) -> None:
        self._call("expire", worker, storable(cause))

    def progress(self) -> dict[str, Progress]:
        return {run.decode(): Progress(*counts) for run, *counts in self._call("progress")}

    def progress_of(self, run: str) -> Progress:
        return Progress(*self._call("progress_of", run))

    def job_ids(self, run: str) -> set[str]:
        return {job.decode() for part in self._call("job_ids", run) for job in part}

    def dead_letters(self, run: str) -> list[DeadLetter]:
        records = map(json.loads, self._call("dead_letters", run))
        letters = [DeadLetter(decode(Job, record["body"]), record["cause"]) for record in records]
        return sorted(letters, key=lambda letter: letter.job.id)

    def forget(self, run: str) -> None:
        self._call("forget", run)

    def ready(self, most: int) -> int:
        """How many jobs could be claimed now, up to `most`. Jobs whose leases have ended are offered again."""
        return int(self._call("ready", most, LEASE_LOST))

    def lags(self) -> dict[str, float]:
        """By run id, the age in seconds of the oldest open job."""
        return {run.decode(): age / 1000 for run, age in self._call("lags")}

    def publish(self, run: str, bulletin: str) -> None:
        self._call("publish", run, bulletin)

    def bulletin(self, run: str) -> str:
        """What was last published for the run. Empty if nothing was, or Redis has lost it."""
        return str(self._call("bulletin", run).decode())

    def totals(self) -> tuple[dict[tuple[str, str], int], dict[str, float]]:
        """Attempts by stage and outcome, and the seconds that they took by stage, since the ledger began."""
        flat = self._call("totals")
        attempts, seconds = {}, {}
        for name, value in zip(flat[::2], flat[1::2], strict=True):
            stage, outcome = name.decode().split("\n")
            if outcome == "milliseconds":
                seconds[stage] = int(value) / 1000
            else:
                attempts[stage, outcome] = int(value)
        return attempts, seconds


def _hold(claim: Claim) -> tuple[str, str, str]:
    return claim.job.run, claim.job.id, claim.token


def _milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def _batch(jobs: Sequence[Job]) -> str:
    fields = ("run", "id", "stage", "serial", "after", "lead")
    return json.dumps([{"body": encode(job).decode(), **{name: getattr(job, name) for name in fields}} for job in jobs])
