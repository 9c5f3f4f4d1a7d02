"""Writing the pages of an attempt that have changed: splitting them, filling their sheets and planning their checks."""

import bisect
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from dumpline.errors import StoreError
from dumpline.model.spans import NEVER, size_of
from dumpline.results import documents, sheets
from dumpline.results.coverage import by_step, from_steps
from dumpline.results.manifest import AttemptRef, Manifest, PageRef
from dumpline.results.records import Page
from dumpline.results.revision import Revision
from dumpline.results.snapshot import read_page
from dumpline.results.tallies import Quorum, is_overdue, tally_of
from dumpline.stages.curve_layers import CurveLayers
from dumpline.stages.index_writer import IndexWriter
from dumpline.stages.planning import Plan

PAGE_ENTRIES = 1_024
"""A page is split once it holds more rank-steps than this, though never within a step."""
PAGE_LIGHT_ROWS, PAGE_STEPS = 16_384, 1_024
"""The same for the rank-steps of its sheet, and for its steps."""
HELD_PAGES = 4
PLANNED_PAGES = 8
"""One commit plans the checks of this many pages that have not changed."""
UNCHECKED_PAGES = 32
"""It plans none while this many wait for their checks."""


@dataclass(slots=True)
class _Checkpoint:
    plan: Plan = field(default_factory=Plan)


class PlanLost(Exception):
    """Every attempt must be planned again from its first page."""


class Pager:
    """Attempts are given to it in order, since each one's plan carries on from an earlier one's."""

    def __init__(self, revision: Revision, writer: IndexWriter) -> None:
        self._revision, self._snapshot, self._writer = revision, revision.snapshot, writer
        self._newest: dict[str, Page] = {}
        self._budget = PLANNED_PAGES * can_plan(self._snapshot.manifest)
        self._has_stopped = False
        """True once a page has been left unplanned. So are all that follow."""

    def page(self, ref: PageRef) -> Page:
        return self._newest.get(ref.key) or read_page(self._snapshot.blobs, ref.key)

    def pages(
        self, owner: AttemptRef, before: PageRef | None, quorum: Quorum, cuts: Sequence[int], *, regrouped: bool
    ) -> tuple[list[PageRef], AttemptRef]:
        """The attempt's pages, which follow `before`, and its record as they leave it. Raises PlanLost.

        None reaches across a step in `cuts`, so each is either in the run's history or abandoned.
        """
        revision, name = self._revision, owner.attempt.name
        changed, pages, number = sorted(revision.changed.get(name, ())), list[PageRef](), 0
        waiting = deque(revision.stored(name).refs or [PageRef(0, "", attempt=name)] * len(changed))
        light = [sheets.sheet_of(window) for window in revision.windows if window.attempt == name]
        new_rows, layers = sheets.joined(light) if light else None, CurveLayers(revision.totalled.get(name, set()))
        is_due, unplanned, plan = False, NEVER, None
        while waiting:
            ref = waiting.popleft()
            has_changed = _between(changed, number - 1, number + ref.count - 1) or _between(cuts, ref.first, ref.last)
            is_due |= owner.unplanned <= ref.last or (has_changed and bool(revision.catalog.groups))
            is_planned = is_due and not self._has_stopped and (has_changed or self._budget > 0)
            if ref.height and (has_changed or is_planned or self._writer.is_frontier(ref)):
                waiting.extendleft(reversed(self._writer.open(ref)))
                continue
            if is_due and not is_planned:
                unplanned, self._has_stopped = min(unplanned, ref.first if number else 0), True
            if has_changed or is_planned:
                plan = plan or (self._plan_after([before, *pages[-1:]][-1]) if is_planned else None)
                self._budget -= not has_changed
                span = ref.first if number else 0, waiting[0].first - 1 if waiting else NEVER
                rows = new_rows and sheets.between(new_rows, *span)
                for page, sheet in self._pieces(revision.page(name, number), rows, cuts):
                    layers.add(self._snapshot.blobs, page, sheet, len(quorum.ranks))
                    page = self._planned(page, plan, quorum, owner) if plan and is_planned else page
                    key = ref.key if page == revision.stored_page(name, number) else self._writer.write("page", page)
                    planned = is_planned and plan and revision.catalog.groups
                    checkpoint = self._writer.write("plan", _Checkpoint(plan)) if plan and planned else ""
                    pages.append(PageRef(page.numbers[0], key, checkpoint, tally_of(page, quorum), name, page.sheet))
                    self._newest = dict([*self._newest.items(), (key, page)][-HELD_PAGES:])
            elif is_overdue(ref.tally) or (regrouped and (ref.tally.patient_until or ref.tally.to_close)):
                pages.append(replace(ref, tally=tally_of(self.page(ref), quorum)))
            else:
                pages.append(ref)
            number += ref.count
        rechecked = owner.rechecked if unplanned < NEVER else []
        curves = layers.written(self._snapshot.blobs, owner.curves, self._writer)
        return pages, replace(owner, unplanned=unplanned, rechecked=rechecked, curves=curves)

    def _pieces(
        self, page: Page, new_rows: pa.Table | None, cuts: Sequence[int]
    ) -> Iterator[tuple[Page, pa.Table | None]]:
        """The page with those light steps, split if need be. Each piece comes with its sheet, if that is new."""
        blobs, sheet = self._snapshot.blobs, None
        if new_rows:
            old = sheets.read_sheet(blobs, page.sheet)
            if (grown := sheets.joined([old, new_rows])).num_rows > old.num_rows:
                page, sheet = replace(page, light=sheets.coverage_in(grown)), grown
        pieces = list(_split(page, cuts))
        if sheet is None and page.sheet and len(pieces) > 1:
            sheet = sheets.read_sheet(blobs, page.sheet)
        for piece in pieces:
            if sheet is None:
                yield replace(piece, sheet=page.sheet), None
            else:
                own = sheets.between(sheet, (numbers := piece.numbers)[0], numbers[-1])
                yield (
                    replace(piece, sheet=self._writer.write_table("sheet", sheets.encode_sheet(own)) if own else ""),
                    own,
                )

    def _planned(self, page: Page, plan: Plan, quorum: Quorum, owner: AttemptRef) -> Page:
        revision, number = self._revision, self._snapshot.manifest.revision + 1
        checks = plan.fold(page, revision.catalog, quorum, number, owner.rechecked, owner.attempt.name)
        old, new = (
            {self._snapshot.keys.hits(check.stored) for step in steps.values() for check in step if check.stored.result}
            for steps in (page.checks, checks)
        )
        revision.retired |= old - new
        return replace(page, checks=checks)

    def _plan_after(self, ref: PageRef | None) -> Plan:
        if not ref or not self._revision.catalog.groups:
            return Plan()
        if not ref.checkpoint:
            raise PlanLost
        try:
            return documents.read(self._snapshot.blobs, ref.checkpoint, _Checkpoint).plan
        except StoreError:
            raise PlanLost from None


def can_plan(manifest: Manifest) -> bool:
    """Only planned pages count. The others may wait for the checks of a watchpoint that has been removed."""
    ends = {ref.attempt.name: ref.unplanned for ref in manifest.attempts}
    waiting = (ref for ref in manifest.all_pages if ref.tally.to_check and ref.last < ends[ref.attempt])
    return sum(1 for _ in waiting) < UNCHECKED_PAGES


def _between(marks: Sequence[int], first: int, last: int) -> bool:
    """Whether one of the sorted marks is above `first`, and not above `last`."""
    return bisect.bisect_right(marks, first) < bisect.bisect_right(marks, last)


def _split(page: Page, cuts: Sequence[int]) -> Iterator[Page]:
    """The pieces name no sheet."""
    light, groups, entries, rows = by_step(page.light), list[list[int]](), 0, 0
    for step in page.numbers:
        own = len(page.steps.get(step, ())), size_of(light.get(step, []))
        entries, rows = entries + own[0], rows + own[1]
        is_full = (own[0] and entries > PAGE_ENTRIES) or (own[1] and rows > PAGE_LIGHT_ROWS)
        if not groups or is_full or len(groups[-1]) == PAGE_STEPS or _between(cuts, groups[-1][0], step):
            groups.append([])
            entries, rows = own
        groups[-1].append(step)
    for steps in groups:
        yield Page(
            {step: page.steps[step] for step in steps if step in page.steps},
            {step: page.closed[step] for step in steps if step in page.closed},
            {step: page.checks[step] for step in steps if step in page.checks},
            light=from_steps({step: light[step] for step in steps if step in light}),
        )
