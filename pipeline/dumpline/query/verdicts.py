"""A run's verdict and its line in the list of runs. Both come from the manifest alone."""

from dataclasses import dataclass
from datetime import UTC, datetime

from dumpline.blobs.contract import Blobs
from dumpline.errors import RunNotFound, StoreError
from dumpline.model.spans import to_numbers
from dumpline.model.verdict import Problem, Status, Verdict
from dumpline.results import inbox
from dumpline.results.layout import Keys
from dumpline.results.records import Manifest, RunEntry
from dumpline.results.snapshot import Snapshot
from dumpline.results.store import Store


@dataclass(frozen=True, slots=True)
class RunSummary:
    """`error` says why a run's results cannot be read, if they cannot."""

    run: str
    status: Status
    finished: bool
    ranks: list[int]
    step_count: int
    first_step: int | None
    last_step: int | None
    tensors: int
    source: str
    updated: str
    error: str | None = None


def verdict_of(store: Store, entry: RunEntry) -> Verdict:
    return _read(store, entry)[0]


def list_runs(store: Store) -> list[RunSummary]:
    """By name."""
    return [summary_of(store, entry) for entry in filter(None, map(store.lookup, store.names()))]


def summary_of(store: Store, entry: RunEntry) -> RunSummary:
    error, updated = None, entry.created
    try:
        verdict, manifest = _read(store, entry)
        updated = manifest.updated
    except (RunNotFound, StoreError) as failure:
        verdict, error = Verdict(entry.name, "incomplete", False, [], [], 0, [], [], []), str(failure)
    steps, when = verdict.steps, datetime.fromtimestamp(updated, UTC).isoformat(timespec="seconds")
    reach = (verdict.ranks, len(steps), min(steps, default=None), max(steps, default=None), verdict.tensors)
    return RunSummary(entry.name, verdict.status, verdict.finished, *reach, entry.source, when, error)


def has_queued_work(blobs: Blobs, keys: Keys) -> bool:
    return inbox.has_announcements(blobs, keys) or Snapshot(blobs, keys).manifest.waiting > 0


def _read(store: Store, entry: RunEntry) -> tuple[Verdict, Manifest]:
    keys = Keys(entry.id)
    unfolded = inbox.has_announcements(store.blobs, keys)  # first: a note that is gone by then is in the manifest
    manifest = Snapshot(store.blobs, keys).manifest
    problems, tallies = manifest.problems, [page.tally for page in manifest.pages]
    if unfolded or not manifest.revision:
        problems = [*problems, Problem(entry.source, "has queued work with no result yet")]
    status: Status = "incomplete" if problems else "healthy"
    if any(finding.severity == "fault" for finding in manifest.findings):
        status = "fault"
    ranks = sorted({rank for tally in tallies for rank in to_numbers(tally.measured[0])})
    steps = [step for tally in tallies for step in to_numbers(tally.measured[1])]
    tensors = sum(tally.tensors for tally in tallies)
    reach = (manifest.finished, ranks, steps, tensors)
    return Verdict(entry.name, status, *reach, manifest.findings, problems, manifest.caveats), manifest
