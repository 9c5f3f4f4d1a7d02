"""The turns that workers take at sweeping the store for lost jobs, and what each sweep leaves for the next."""

import os
from dataclasses import dataclass
from importlib.resources import files

from dumpline.blobs.redis_client import connect, key_prefix
from dumpline.ledger.script import Script
from dumpline.model.codec import digest

PAUSE_SECONDS = 5.0
"""From the end of one sweep to the next, however many workers there are."""
LEASE_SECONDS = 15.0


@dataclass(frozen=True, slots=True)
class Turn:
    token: str
    memo: bytes
    """What the last sweep left. Empty if Redis may have lost data since."""
    now: float
    """By the server's clock."""


class Sweeps:
    """A full Redis allows every method."""

    def __init__(self, url: str) -> None:
        self._call = Script(url, "sweeps:", files("dumpline.ledger").joinpath("sweeps.lua").read_text())
        server = connect(url).connection_pool.connection_kwargs
        host = "127.0.0.1" if server["host"] in ("localhost", "::1") else server["host"]
        self._name = digest(host, server.get("port", 6379), server.get("db", 0), key_prefix(url))

    def names(self) -> set[str]:
        """What the store calls this broker. Its workers' addresses name it, since only they outlast its data.

        Until a worker has attended, the caller's own address stands in.
        """
        return {name.decode() for name in self._call("names")} or {self._name}

    def attend(self, *, after_outage: bool = False) -> bool:
        """Says that a worker is here. Returns whether it is time for a sweep."""
        return bool(self._call("attend", self._name, int(after_outage)))

    def take(self) -> Turn | None:
        """None if it is not time, or another worker has the turn."""
        token = os.urandom(8).hex()
        row = self._call("take", token, str(LEASE_SECONDS))
        return Turn(token, row[0], float(row[1])) if row else None

    def renew(self, turn: Turn) -> None:
        self._call("renew", turn.token, str(LEASE_SECONDS))

    def finish(self, turn: Turn, memo: bytes, stranded: int) -> None:
        """A turn that was lost changes nothing."""
        self._call("finish", turn.token, str(PAUSE_SECONDS), memo, stranded)

    def last(self) -> tuple[int, float]:
        """How many runs the last sweep left stranded, and its age in seconds."""
        stranded, age = self._call("last")
        return int(stranded), float(age)
