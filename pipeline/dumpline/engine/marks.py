"""Marks in the store that say which runs a broker has work for.

They outlive the broker's data. They share one folder, so a single listing finds them however many runs have ended.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from dumpline.blobs.contract import Blobs
from dumpline.engine.notify import notify_jobs
from dumpline.errors import MissingObject
from dumpline.model.jobs import Job
from dumpline.results.layout import Keys

if TYPE_CHECKING:
    from dumpline.submit.broker import Broker

QUEUED = "queued/"
Lane = Literal["jobs", "notify"]


@dataclass(frozen=True, slots=True)
class Mark:
    broker: str
    """One of the broker's names."""
    lane: str
    run: str

    @property
    def key(self) -> str:
        return f"{QUEUED}{self.broker}/{self.lane}/{self.run}"


def list_marks(blobs: Blobs) -> list[Mark]:
    return [Mark(*parts[1:]) for key in blobs.keys(QUEUED) if len(parts := key.split("/")) == 4]


def mark(broker: "Broker", blobs: Blobs, lane: Lane, run: str) -> None:
    """Call it once the work shows in the store. A sweep that takes a mark away then looks for such work again."""
    key = Mark(min(broker.sweeps.names()), lane, run).key
    try:
        blobs.get(key)  # every rank's producer asks at every step, and stores limit the writes to one key
    except MissingObject:
        blobs.put(key, b"")


def take_over(blobs: Blobs, run: str, names: Collection[str] = ()) -> None:
    """Keeps the workers of any broker that has none of these names from requeuing the run's jobs."""
    marks = [each for each in list_marks(blobs) if (each.lane, each.run) == ("jobs", run)]
    blobs.delete([each.key for each in marks if each.broker not in names])


def reads_dump(job: Job) -> bool:
    return job.stage in ("index", "measure")


def enqueue(broker: "Broker", blobs: Blobs, jobs: Sequence[Job]) -> None:
    """Gives jobs to the broker, in such a way that its workers can find them again if it loses them."""
    for run in {job.run for job in jobs}:
        if not broker.ledger.progress_of(run).open:  # or it has its mark, which stays until it is at rest
            mark(broker, blobs, "jobs", run)
    broker.enqueue(jobs)


def enqueue_untold(broker: "Broker", blobs: Blobs, run: str) -> None:
    """The same for the notify jobs of the faults that the run has now."""
    if jobs := notify_jobs(blobs, Keys(run), broker.notify_ledger):
        mark(broker, blobs, "notify", run)
        broker.notify_ledger.add(jobs)
