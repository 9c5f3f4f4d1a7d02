"""What every ledger provides. With it, each job that is added ends as done or as a dead letter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from dumpline.errors import StoreError
from dumpline.model.jobs import Job

COALESCE_SECONDS = 1.0
"""How long a serial job lets its run's other jobs go first."""


@dataclass(frozen=True, slots=True)
class Claim:
    job: Job
    token: str
    attempt: int
    """From 1."""
    cause: str
    """Why the last attempt failed."""


@dataclass(frozen=True, slots=True)
class Progress:
    """One run's jobs. `waiting` includes those that wait for another job, or for their next attempt."""

    waiting: int = 0
    running: int = 0
    done: int = 0
    dead: int = 0

    @property
    def open(self) -> int:
        return self.waiting + self.running


@dataclass(frozen=True, slots=True)
class DeadLetter:
    job: Job
    cause: str


LEASE_LOST = "its worker died or stopped answering"


def storable(cause: str) -> str:
    """A cause may quote a file name that is not UTF-8."""
    return cause.encode(errors="backslashreplace").decode()


class Ledger(Protocol):
    """Every method is atomic, and raises `Unavailable` if the ledger cannot be reached.

    A claim that has lost its lease changes nothing.
    """

    def add(self, jobs: Sequence[Job]) -> None:
        """A job that is open stays as it is, except that a running serial job runs again. A dead letter is revived.

        A job waits for those of its `after` that are open, so they are added first.
        """

    def claim(self, worker: str, lease: float) -> Claim | None:
        """Runs take turns, and a run's jobs go in order. The cluster's ledger also heeds each one's `lead`.

        Jobs whose leases have ended are offered again.
        """

    def heartbeat(self, claim: Claim, lease: float) -> bool:
        """Whether the claim still held, and now lasts `lease` seconds more."""

    def finish(self, claim: Claim, following: Sequence[Job]) -> None: ...

    def bury(self, claim: Claim, cause: str, following: Sequence[Job]) -> None:
        """Like `finish`, but keeps the job as a dead letter."""

    def release(self, claim: Claim, cause: str, delay: float, *, counts: bool) -> None:
        """Offer the job again after `delay` seconds. An attempt that doesn't count is forgotten."""

    def expire(self, worker: str, cause: str = LEASE_LOST) -> None:
        """End the leases of a worker that is known to be dead."""

    def progress(self) -> dict[str, Progress]:
        """By run id."""

    def progress_of(self, run: str) -> Progress: ...

    def job_ids(self, run: str) -> set[str]:
        """Of the run's open jobs and dead letters."""

    def dead_letters(self, run: str) -> list[DeadLetter]: ...

    def forget(self, run: str) -> None:
        """Drop all of a run's jobs."""


def require_diagnosis(ledger: Ledger, run: str) -> None:
    """Any other dead letter shows in the verdict. A commit's or a diagnosis's leaves no verdict to show it in."""
    for letter in ledger.dead_letters(run):
        if letter.job.serial:
            raise StoreError(f"The diagnosis could not be made: {letter.cause}")
