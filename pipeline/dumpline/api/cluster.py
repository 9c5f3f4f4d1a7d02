"""What the workers are doing, and putting back on the queue what they have not done."""

from dataclasses import dataclass, replace

from dumpline.api.engines import broker_url
from dumpline.api.stores import Location, open_store, store_url
from dumpline.blobs.urls import open_blobs
from dumpline.engine import marks
from dumpline.errors import RunNotFound, StoreError, Unavailable
from dumpline.ledger.contract import Progress
from dumpline.ledger.roster import Worker
from dumpline.model import verdict
from dumpline.query.verdicts import has_queued_work, summary_of
from dumpline.results.layout import Keys
from dumpline.results.records import RunEntry
from dumpline.results.store import Store
from dumpline.submit.broker import Broker
from dumpline.submit.jobs import pending_jobs


@dataclass(frozen=True, slots=True)
class Letter:
    job: str
    cause: str


@dataclass(frozen=True, slots=True)
class RunStatus:
    run: str | None
    """None if the store has no such run; the id if the store cannot be reached."""
    id: str
    waiting: int
    running: int
    done: int
    lag_seconds: float
    """The age of its oldest open job."""
    stranded: bool
    """Whether the store shows unfinished work for which the broker has no job."""
    dead_letters: list[Letter]
    status: verdict.Status | None = None
    """That of its verdict. Like the two counts, it is None if the store has no such run or cannot be reached."""
    faults: int | None = None
    warnings: int | None = None


@dataclass(frozen=True, slots=True)
class Status:
    broker: str
    store: str
    queue_depth: int
    workers: list[Worker]
    runs: list[RunStatus]
    warnings: list[str]


@dataclass(frozen=True, slots=True)
class Retried:
    requeued: dict[str, int]
    """Jobs, by the run's name."""
    dropped: list[str]
    """Ids of runs that had dead letters and have since been deleted."""


def status(*, broker: str | None = None, store: Location | None = None) -> Status:
    """Of each run that the broker has had jobs for, or should have."""
    queue, url = Broker(broker_url(broker)), store_url(store)
    ledger, warnings = queue.ledger, queue.warnings()
    # The ledger is read before and after the store, so that a run that is merely moving never looks stranded.
    before = ledger.progress()
    try:
        opened = open_store(url)
        entries = _entries(opened)
        names = {entry.id: entry.name for entry in entries}
        unfinished = {run for run in names if not before.get(run, Progress()).open and _is_unfinished(opened, run)}
        listed = before.keys() | unfinished
        summaries = {entry.id: summary_of(opened, entry) for entry in entries if entry.id in listed}
    except Unavailable as error:
        names, unfinished, summaries = {run: run for run in before}, set(), {}
        warnings.append(str(error))
    progress, untold, lags, runs = ledger.progress(), queue.notify_ledger.progress(), ledger.lags(), []
    for run in sorted(progress.keys() | untold.keys() | unfinished):
        jobs, name = progress.get(run, Progress()), names.get(run)
        dead = ledger.dead_letters(run) if jobs.dead else []
        stranded = run in unfinished and jobs == before.get(run, Progress()) and not dead
        faults = untold.get(run, Progress())
        dead += queue.notify_ledger.dead_letters(run) if faults.dead else []
        letters = [Letter(str(each.job), each.cause) for each in dead]
        if faults.open:
            warnings.append(f"The webhook has yet to take {faults.open:,} of the faults of {name or run}")
        if name or jobs.open or letters:
            counts = (jobs.waiting, jobs.running, jobs.done)
            row = RunStatus(name, run, *counts, lags.get(run, 0.0), stranded, letters)
            if summary := summaries.get(run):
                row = replace(row, status=summary.status, faults=summary.faults, warnings=summary.warnings)
            runs.append(row)
    return Status(queue.url, open_blobs(url).url, sum(run.waiting for run in runs), queue.workers(), runs, warnings)


def retry(run: str | None = None, *, broker: str | None = None, store: Location | None = None) -> Retried:
    """Requeues dead letters, and what else the store shows as unfinished or unreadable. By default, of every run."""
    queue, opened = Broker(broker_url(broker)), open_store(store)
    # First, so that a run that begins meanwhile is not taken for a deleted one.
    ledgers = {ledger: ledger.progress() for ledger in (queue.ledger, queue.notify_ledger)}
    entries = _entries(opened) if run is None else [opened.find(run)]
    requeued = {}
    for entry in entries:
        try:
            pending = pending_jobs(opened.blobs, Keys(entry.id))
        except RunNotFound:
            continue  # it is being deleted
        dead = [letter.job for letter in queue.ledger.dead_letters(entry.id)]
        if dead or not all(job.serial for job in pending) or _is_unfinished(opened, entry.id):
            jobs = list({job.id: job for job in [*pending, *dead]}.values())
            marks.enqueue(queue, opened.blobs, jobs)
            requeued[entry.name] = len(jobs)
        if untold := [letter.job for letter in queue.notify_ledger.dead_letters(entry.id)]:
            queue.notify_ledger.add(untold)
            requeued[entry.name] = requeued.get(entry.name, 0) + len(untold)

    dropped: set[str] = set()
    for ledger, progress in ledgers.items() if run is None and opened.exists else ():
        for gone in progress.keys() - {entry.id for entry in entries}:
            if not progress[gone].open:
                ledger.forget(gone)
                dropped.update([gone] if progress[gone].dead else [])
    return Retried(requeued, sorted(dropped))


def _entries(store: Store) -> list[RunEntry]:
    return [entry for entry in map(store.lookup, store.names()) if entry]


def _is_unfinished(store: Store, run: str) -> bool:
    try:
        return has_queued_work(store.blobs, Keys(run))
    except (RunNotFound, StoreError):
        return False  # `dumpline runs` reports it, and no job could mend it
