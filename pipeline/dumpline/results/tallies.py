"""What a page holds in brief, and which of its steps are ready to be compared across ranks."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from dumpline.model.spans import Spans, to_spans, united
from dumpline.results.coverage import by_step, coverage_of, from_steps
from dumpline.results.manifest import Manifest, Tally
from dumpline.results.records import Catalog, Coverage, Page, RankStep, Roster
from dumpline.results.revision import closing_digest

PATIENCE_NS = 5 * 10**9
"""How long a step waits for its other ranks, before those that have come are compared without them."""


@dataclass(frozen=True, slots=True)
class Quorum:
    """Which ranks an attempt's steps wait for."""

    ranks: set[int]
    finished: bool
    watched: bool

    @property
    def awaited(self) -> int:
        """How many a step has once it is whole."""
        return 1 if self.finished else len(self.ranks)


def quorum_of(roster: Roster, catalog: Catalog, *, is_latest: bool) -> Quorum:
    said, ranks = {number for number, rank in roster.ranks.items() if rank.finished}, roster.all_ranks
    finished = not is_latest or catalog.declared_finished or (bool(said) and said >= ranks)
    return Quorum(ranks, finished, not finished and any(rank.watched for rank in roster.ranks.values()))


def is_overdue(tally: Tally) -> bool:
    """True if one of the page's steps has waited long enough for its other ranks."""
    return 0 < tally.patient_until <= time.time_ns()


def has_overdue_steps(manifest: Manifest) -> bool:
    return any(is_overdue(page.tally) for page in manifest.pages)


def tally_of(page: Page, quorum: Quorum) -> Tally:
    steps = {
        step: [entry for _, entry in sorted(ranks.items()) if entry.parts] for step, ranks in sorted(page.steps.items())
    }
    entries = [entry for own in steps.values() for entry in own]
    parts = [part for entry in entries for version in entry.versions for part in version.parts]
    stamps = [part.stamp for part in parts if not part.summary]
    to_close, patient_until = _to_close(page, steps, quorum, is_idle=not stamps)
    return Tally(
        *(sum(entry.rows for entry in entries), len(parts), len(stamps), min(stamps, default=0)),
        coverage=_coverage(steps, page.light),
        measured=_measured(entries),
        to_close=to_close,
        to_check=sum(check.result is None for checks in page.checks.values() for check in checks),
        non_finite=sum(entry.non_finite for entry in entries),
        to_merge=[(entry.step, entry.rank, entry.pending[0].stamp) for entry in entries if entry.can_merge],
        patient_until=patient_until,
        light=page.light,
        may_improve=any(part.summary and part.summary.retry for part in parts)
        or any(closed.failure for closed in page.closed.values())
        or any(check.is_open for checks in page.checks.values() for check in checks),
    )


def tally_of_all(tallies: Sequence[Tally]) -> Tally:
    """Of consecutive pages that wait for nothing."""
    ranks, steps = (united(span for tally in tallies for span in tally.measured[at]) for at in (0, 1))
    return Tally(
        *(sum(tally.tensors for tally in tallies), sum(tally.parts for tally in tallies)),
        coverage=coverage_of(pair for tally in tallies for pair in tally.coverage),
        measured=(ranks, steps),
        non_finite=sum(tally.non_finite for tally in tallies),
        light=coverage_of(pair for tally in tallies for pair in tally.light),
        may_improve=any(tally.may_improve for tally in tallies),
    )


def _coverage(steps: dict[int, list[RankStep]], light: Coverage) -> Coverage:
    ranks = by_step(light)
    for step, entries in steps.items():
        ranks[step] = united([*ranks.get(step, ()), *to_spans(entry.rank for entry in entries)])
    return from_steps(ranks)


def _measured(entries: list[RankStep]) -> tuple[Spans, Spans]:
    filled = [entry for entry in entries if entry.rows]
    return to_spans({entry.rank for entry in filled}), to_spans({entry.step for entry in filled})


def _to_close(
    page: Page, steps: dict[int, list[RankStep]], quorum: Quorum, *, is_idle: bool
) -> tuple[list[tuple[int, str]], int]:
    """The steps to compare now, and when the first of those that wait for ranks will have waited long enough.

    With no watcher and nothing left to measure, nothing says that the other ranks will come at all.
    """
    to_close, waits, now = [], [], time.time_ns()
    for step, entries in steps.items():
        if len(entries) < 2 or not all(entry.measured and not entry.pending for entry in entries):
            continue
        digest, until = closing_digest(page.steps[step]), max(entry.stamp for entry in entries) + PATIENCE_NS
        if step in page.closed and page.closed[step].digest == digest:
            continue
        if len(entries) >= quorum.awaited or (is_idle and not quorum.watched) or until <= now:
            to_close.append((step, digest))
        else:
            waits.append(until)
    return to_close, min(waits, default=0)
