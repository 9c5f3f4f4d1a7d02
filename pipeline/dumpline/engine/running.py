"""One attempt at a job: keeping its lease, and saying how it ended."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from dumpline.errors import DumplineError, Unavailable
from dumpline.model.jobs import Job

Outcome = Literal["done", "failed", "postponed", "buried"]


@dataclass(frozen=True, slots=True)
class Ran:
    job: Job
    outcome: Outcome
    """A job is postponed, at no cost in attempts, when the store is at fault or it is not yet due."""
    seconds: float
    cause: str = ""
    following: int = 0


def cause_of(error: Exception) -> str:
    return str(error) if isinstance(error, DumplineError) else f"{type(error).__name__}: {error}"


@contextlib.contextmanager
def heartbeat(renew: Callable[[], object], lease: float) -> Iterator[None]:
    """Renews a lease of that many seconds for as long as the block runs."""
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(lease / 3):
            with contextlib.suppress(Unavailable):
                renew()

    thread = threading.Thread(target=beat, name="dumpline-heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
