"""Folding an attempt's pages into its diagnosis, from the first page that changed."""

import bisect
import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from dumpline.diagnosis import fold
from dumpline.diagnosis.alerts import Alerts, joined
from dumpline.diagnosis.completeness import Quorum, tally_of
from dumpline.diagnosis.reading import Reading
from dumpline.diagnosis.replicas import Replicas
from dumpline.diagnosis.trends.fold import Trends
from dumpline.errors import StoreError
from dumpline.model.verdict import Finding
from dumpline.results import documents
from dumpline.results.records import Page, PageRef
from dumpline.results.revision import Revision
from dumpline.results.snapshot import read_page
from dumpline.stages.planning import Plan

PAGE_ENTRIES = 1_024
"""A page is split once it holds more rank-steps than this, though never within a step."""
HELD_PAGES = 4


@dataclass(slots=True)
class Checkpoint:
    """Every fold over the steps, as it stood after a page."""

    state: fold.State = field(default_factory=fold.State)
    conclusions: fold.Conclusions = field(default_factory=fold.Conclusions)
    plan: Plan = field(default_factory=Plan)
    alerts: Alerts = field(default_factory=Alerts)
    trends: Trends = field(default_factory=Trends)
    replicas: Replicas = field(default_factory=Replicas)

    def forget_agreement(self) -> None:
        """A job that comes back with other ranks may share its weights and data out in another way."""
        self.state.window = []
        self.replicas = self.replicas if self.replicas.finding else Replicas()

    def findings(self) -> list[Finding]:
        state = replace(self.state, divergence=self.replicas.finding or self.state.divergence)
        return joined(self.trends.joined(state.findings()), self.alerts.findings())


class CheckpointLost(Exception):
    """Every attempt must be replayed from its first page."""


class Replay:
    def __init__(self, revision: Revision, write: Callable[[str, object], str]) -> None:
        self._revision, self._snapshot, self._write = revision, revision.snapshot, write
        self._reading = Reading(revision.snapshot.blobs, revision.snapshot.keys)
        self._newest: dict[str, Page] = {}
        self._written: set[str] = set()

    def page(self, ref: PageRef) -> Page:
        return self._newest.get(ref.key) or read_page(self._snapshot.blobs, ref.key)

    def first_changed(self, name: str, cuts: Sequence[int]) -> int:
        """The number of the attempt's first page that a note has changed, or that a restart cuts through."""
        refs = self._revision.stored_pages.get(name, [])
        cut = (at for at, ref in enumerate(refs) if _between(cuts, ref.first, ref.tally.last_step))
        return min([*self._revision.changed.get(name, ()), next(cut, len(refs))])

    def folds_after(self, ref: PageRef | None) -> Checkpoint:
        """Raises CheckpointLost."""
        if (folds := self._stored(ref) if ref else Checkpoint()) is None:
            raise CheckpointLost
        return folds

    def pages(self, name: str, start: int, folds: Checkpoint, quorum: Quorum, cuts: Sequence[int]) -> list[PageRef]:
        """The attempt's pages from number `start` on, which are folded into `folds`.

        None reaches across a step in `cuts`, so each is either in the run's history or abandoned.
        """
        revision, refs, pages = self._revision, self._revision.stored_pages.get(name), []
        for number in range(start, revision.page_count(name)):
            ref = refs[number] if refs else PageRef(0, "")
            known, stored = self._stored(ref) or Checkpoint(), revision.stored_page(name, number)
            for found in _split(revision.page(name, number), cuts):
                page = self._planned(found, folds.plan, quorum, name)
                folds.conclusions = fold.fold_page(folds.state, page, self._reading, known.conclusions)
                folds.trends.fold(page, self._reading, known.trends.looks)
                folds.replicas.fold(page, self._reading, known.replicas)
                folds.alerts.fold(page, revision.catalog, self._snapshot, known.alerts.firsts)
                key = ref.key if page == stored else self._write("page", page)
                pages.append(
                    PageRef(min(page.steps), key, self._write("checkpoint", folds), tally_of(page, quorum), name)
                )
                self._written.add(pages[-1].checkpoint)
                self._newest = dict([*self._newest.items(), (key, page)][-HELD_PAGES:])
        return pages

    def _planned(self, page: Page, plan: Plan, quorum: Quorum, name: str) -> Page:
        revision = self._revision
        checks = plan.fold(
            page, revision.catalog, quorum, self._snapshot.manifest.revision + 1, revision.rechecked, name
        )
        old, new = (
            {self._snapshot.keys.hits(check.stored) for step in steps.values() for check in step if check.stored.result}
            for steps in (page.checks, checks)
        )
        revision.retired |= old - new
        return replace(page, checks=checks)

    def _stored(self, ref: PageRef) -> Checkpoint | None:
        """None if it is of other rules, or lost."""
        if ref.checkpoint in self._written or (ref.checkpoint and self._snapshot.manifest.diagnosis == fold.VERSION):
            with contextlib.suppress(StoreError):
                return documents.read(self._snapshot.blobs, ref.checkpoint, Checkpoint)
        return None


def _between(cuts: Sequence[int], first: int, last: int) -> bool:
    """Whether one of the sorted cuts parts those two steps."""
    return bisect.bisect_right(cuts, first) < bisect.bisect_right(cuts, last)


def _split(page: Page, cuts: Sequence[int]) -> Iterator[Page]:
    piece, held, first = Page(), 0, 0
    for step, ranks in sorted(page.steps.items()):
        if held and (held + len(ranks) > PAGE_ENTRIES or _between(cuts, first, step)):
            yield piece
            piece, held = Page(), 0
        first = first if held else step
        piece.steps[step] = ranks
        if step in page.closed:
            piece.closed[step] = page.closed[step]
        if step in page.checks:
            piece.checks[step] = page.checks[step]
        held += len(ranks)
    if held:
        yield piece
