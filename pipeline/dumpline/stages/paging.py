"""Writing an attempt's pages, from the first that changed: splitting them, and planning their checks."""

import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from dumpline.errors import StoreError
from dumpline.results import documents
from dumpline.results.records import Page, PageRef
from dumpline.results.revision import Revision
from dumpline.results.snapshot import read_page
from dumpline.results.tallies import Quorum, tally_of
from dumpline.stages.planning import Plan

PAGE_ENTRIES = 1_024
"""A page is split once it holds more rank-steps than this, though never within a step."""
HELD_PAGES = 4


@dataclass(slots=True)
class _Checkpoint:
    plan: Plan = field(default_factory=Plan)


class PlanLost(Exception):
    """Every attempt must be planned again from its first page."""


class Pager:
    def __init__(self, revision: Revision, write: Callable[[str, object], str]) -> None:
        self._revision, self._snapshot, self._write = revision, revision.snapshot, write
        self._newest: dict[str, Page] = {}

    def page(self, ref: PageRef) -> Page:
        return self._newest.get(ref.key) or read_page(self._snapshot.blobs, ref.key)

    def first_changed(self, name: str, cuts: Sequence[int]) -> int:
        """The number of the attempt's first page that a note has changed, or that a restart cuts through."""
        refs = self._revision.stored_pages.get(name, [])
        cut = (at for at, ref in enumerate(refs) if _between(cuts, ref.first, ref.tally.last_step))
        return min([*self._revision.changed.get(name, ()), next(cut, len(refs))])

    def pages(
        self, name: str, start: int, before: PageRef | None, quorum: Quorum, cuts: Sequence[int]
    ) -> list[PageRef]:
        """The attempt's pages from number `start` on, which follow `before`. Raises PlanLost.

        None reaches across a step in `cuts`, so each is either in the run's history or abandoned.
        """
        revision, refs, pages = self._revision, self._revision.stored_pages.get(name), []
        has_watchpoints = bool(revision.catalog.groups)
        plan = self._plan_after(before) if before and has_watchpoints else Plan()
        for number in range(start, revision.page_count(name)):
            stored = revision.stored_page(name, number)
            for found in _split(revision.page(name, number), cuts):
                page = self._planned(found, plan, quorum, name)
                key = refs[number].key if refs and page == stored else self._write("page", page)
                checkpoint = self._write("plan", _Checkpoint(plan)) if has_watchpoints else ""
                pages.append(PageRef(min(page.steps), key, checkpoint, tally_of(page, quorum), name))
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

    def _plan_after(self, ref: PageRef) -> Plan:
        if not ref.checkpoint:
            raise PlanLost
        try:
            return documents.read(self._snapshot.blobs, ref.checkpoint, _Checkpoint).plan
        except StoreError:
            raise PlanLost from None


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
