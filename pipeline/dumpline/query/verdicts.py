"""A run's verdict and its line in the list of runs. Neither reads a page."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from dumpline.blobs.contract import Blobs
from dumpline.errors import RunNotFound, StoreError
from dumpline.model.phrases import describe_status
from dumpline.model.spans import to_numbers, united
from dumpline.model.tags import values_of
from dumpline.model.verdict import AttemptSummary, Problem, Status, Verdict
from dumpline.results import inbox
from dumpline.results.layout import Keys
from dumpline.results.liveness import silence
from dumpline.results.manifest import Manifest, PageRef
from dumpline.results.records import RunEntry
from dumpline.results.snapshot import Snapshot, consistently
from dumpline.results.store import Store


@dataclass(frozen=True, slots=True)
class RunSummary:
    """`error` says why a run's results cannot be read, if they cannot."""

    run: str
    status: Status
    faults: int
    warnings: int
    finished: bool
    ranks: list[int]
    step_count: int
    first_step: int | None
    last_step: int | None
    tensors: int
    source: str
    updated: str
    error: str | None = None
    last_seen: str | None = None
    """When the job last gave a sign of life."""
    tags: dict[str, str] = field(default_factory=dict)

    @property
    def status_text(self) -> str:
        """The status for people, such as "no fault, 2 warnings"."""
        return describe_status(self.status, self.faults, self.warnings)


def verdict_of(store: Store, entry: RunEntry, attempt: int | None = None) -> Verdict:
    return _read(store, entry, attempt)[0]


def list_runs(store: Store) -> list[RunSummary]:
    """By name."""
    return [summary_of(store, entry) for entry in filter(None, map(store.lookup, store.names()))]


def summary_of(store: Store, entry: RunEntry, attempt: int | None = None) -> RunSummary:
    error, updated, heard, tags = None, entry.created, 0.0, {}
    try:
        verdict, manifest = _read(store, entry, attempt)
        updated, heard, tags = manifest.updated, manifest.heard, values_of(manifest.tags)
    except (RunNotFound, StoreError) as failure:
        verdict, error = Verdict(entry.name, "incomplete", False, [], [], 0, [], [], []), str(failure)
    steps, when, seen = verdict.steps, _time(updated), _time(heard) if heard else None
    reach = (verdict.ranks, len(steps), min(steps, default=None), max(steps, default=None), verdict.tensors)
    status, faults, warnings = verdict.status, verdict.faults, verdict.warnings
    rest = entry.source, when, error, seen, tags
    return RunSummary(entry.name, status, faults, warnings, verdict.finished, *reach, *rest)


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def has_queued_work(blobs: Blobs, keys: Keys) -> bool:
    return inbox.has_announcements(blobs, keys) or Snapshot(blobs, keys).manifest.waiting > 0


def open_problems(snapshot: Snapshot, unfolded: bool) -> list[Problem]:
    """Those that no manifest can know. `unfolded` is whether announcements waited before the snapshot was taken."""
    manifest = snapshot.manifest
    is_behind = unfolded or not manifest.revision or manifest.is_undiagnosed
    queued = [Problem(manifest.source, "has queued work with no result yet")] if is_behind else []
    return queued + silence(snapshot.blobs, snapshot.keys, manifest)


def _read(store: Store, entry: RunEntry, attempt: int | None = None) -> tuple[Verdict, Manifest]:
    keys = Keys(entry.id)
    unfolded = inbox.has_announcements(store.blobs, keys)  # first: a note that is gone by then is in the manifest
    snapshot = consistently(store.blobs, keys, lambda whole: whole.of_attempt(attempt))
    manifest = snapshot.manifest
    problems, tallies = manifest.problems + open_problems(snapshot, unfolded), [page.tally for page in manifest.pages]
    status: Status = "incomplete" if problems else "healthy"
    if any(finding.severity == "fault" for finding in manifest.findings):
        status = "fault"
    ranks, measured = _reach(manifest.pages)
    steps = measured
    if attempt is None and manifest.is_undiagnosed:  # whoever sees a step, or the end, must see its findings too
        steps = sorted(set(to_numbers(manifest.diagnosed.steps)).intersection(measured))
    reach = (manifest.finished and len(steps) == len(measured), ranks, steps, sum(tally.tensors for tally in tallies))
    said = manifest.findings, problems, manifest.caveats
    return Verdict(entry.name, status, *reach, *said, _attempts(snapshot.whole), manifest.unchecked), manifest


def _reach(pages: list[PageRef]) -> tuple[list[int], list[int]]:
    """The ranks and the steps that have results."""
    ranks = to_numbers(united(span for page in pages for span in page.tally.reached[0]))
    return ranks, [step for page in pages for step in to_numbers(page.tally.reached[1])]


def _attempts(manifest: Manifest) -> list[AttemptSummary]:
    summaries, own = [], manifest.own_pages
    for number, ref in enumerate(manifest.attempts):
        ranks, steps = (
            united(span for page in own[ref.attempt.name] for span in page.tally.reached[at]) for at in (0, 1)
        )
        first, last = (steps[0][0], steps[-1][1]) if steps else (None, None)
        abandoned_from = min((spans[0][0] for page in ref.abandoned for _, spans in page.tally.coverage), default=None)
        summaries.append(AttemptSummary(number, to_numbers(ranks), first, last, abandoned_from))
    return summaries
