"""The diagnose stage: fold the inbox into the run's pages, bring the findings up to date, and write the manifest."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from dumpline.diagnosis import fold
from dumpline.diagnosis.alerts import Alerts, joined
from dumpline.diagnosis.completeness import expected_ranks, gaps, is_finished, tally_of
from dumpline.diagnosis.reading import Reading
from dumpline.diagnosis.replicas import Replicas
from dumpline.diagnosis.trends.fold import Trends
from dumpline.errors import MissingObject, StoreError
from dumpline.model.codec import encode
from dumpline.model.jobs import Job
from dumpline.model.verdict import Finding, Problem
from dumpline.results import documents, inbox
from dumpline.results.layout import Keys
from dumpline.results.records import Manifest, Page, PageRef
from dumpline.results.revision import Revision
from dumpline.results.snapshot import Snapshot, consistently, read_page
from dumpline.results.tiling import Lane
from dumpline.stages.context import Context
from dumpline.stages.planning import Plan
from dumpline.stages.tiling import Outlook, Tiler
from dumpline.submit.jobs import compact_job, link_jobs

PAGE_ENTRIES = 1_024
"""A page is split once it holds more rank-steps than this, though never within a step."""
MAX_OUTCOMES = 5_000
MAX_CLOSE_JOBS = 256
MAX_LINK_JOBS = 1_024


@dataclass(slots=True)
class Checkpoint:
    """Every fold over the steps, as it stood after a page."""

    state: fold.State = field(default_factory=fold.State)
    conclusions: fold.Conclusions = field(default_factory=fold.Conclusions)
    plan: Plan = field(default_factory=Plan)
    alerts: Alerts = field(default_factory=Alerts)
    trends: Trends = field(default_factory=Trends)
    replicas: Replicas = field(default_factory=Replicas)

    def findings(self) -> list[Finding]:
        state = replace(self.state, divergence=self.replicas.finding or self.state.divergence)
        return joined(self.trends.joined(state.findings()), self.alerts.findings())


def diagnose(context: Context, job: Job) -> list[Job]:
    blobs, keys = context.store.blobs, Keys(job.run)
    while (done := consistently(blobs, keys, _advance)) is None:
        pass  # another writer came first
    manifest, more = done
    closing = [each for page in manifest.pages for each in page.tally.to_close][:MAX_CLOSE_JOBS]
    linking = consistently(blobs, keys, _links) if any(page.tally.to_check for page in manifest.pages) else []
    tiling = [compact_job(job.run, lane, each) for lane in manifest.lanes for each in lane.planned if not each.failure]
    return [Job(job.run, "close", digest, step=step) for step, digest in closing] + linking + tiling + [job] * more


def _links(snapshot: Snapshot) -> list[Job]:
    jobs: list[Job] = []
    for number, ref in enumerate(snapshot.manifest.pages):
        if ref.tally.to_check and len(jobs) < MAX_LINK_JOBS:
            jobs += link_jobs(snapshot.keys.run, snapshot.page(number), snapshot.catalog)
    return jobs


def _advance(snapshot: Snapshot) -> tuple[Manifest, bool] | None:
    """The new manifest, and whether notes are left."""
    blobs, keys, old = snapshot.blobs, snapshot.keys, snapshot.manifest
    notes = inbox.collect(blobs, keys, MAX_OUTCOMES)
    if not notes.keys and old.diagnosis == fold.VERSION:
        return old, False
    writer = _Writer(Revision(snapshot, notes))
    try:
        manifest = writer.manifest()
    except MissingObject:
        blobs.delete(writer.written)
        raise
    if not blobs.swap(keys.manifest, snapshot.stored, encode(manifest)):
        # A swap that was sent twice reports failure after it has succeeded, so only unnamed objects may go.
        current = Snapshot(blobs, keys).manifest
        named = {current.catalog, *(key for page in current.pages for key in (page.key, page.checkpoint))}
        blobs.delete(set(writer.written) - named)
        return None
    retired = [*old.retired, *manifest.retired]
    blobs.delete([*notes.keys, *(key for each in retired for key in (blobs.keys(each) if each[-1] == "/" else [each]))])
    return manifest, notes.more


class _Writer:
    def __init__(self, revision: Revision) -> None:
        self._revision, self._snapshot = revision, revision.snapshot
        self._blobs, self._keys = revision.snapshot.blobs, revision.snapshot.keys
        self.written: list[str] = []
        self._tiler = Tiler(revision.snapshot, revision.compacted, revision.retired)
        self._newest: dict[str, Page] = {}

    def manifest(self) -> Manifest:
        old, catalog = self._snapshot.manifest, self._revision.catalog
        pages, folds = self._pages()
        state, alerts = folds.state, folds.alerts
        catalog_key = old.catalog if catalog == self._snapshot.catalog else self._write("catalog", catalog)
        problems = gaps(catalog, [page.tally for page in pages], old.source)
        unlisted = state.unlisted_problems + len(problems[fold.MAX_PROBLEMS :])
        problems = [*state.problems, *problems[: fold.MAX_PROBLEMS], *alerts.problems().values()]
        problems += [Problem(old.source, f"has {unlisted:,} more problems, which are not listed")] * (unlisted > 0)
        wanted = {file.hash for rank in catalog.ranks.values() for file in rank.graphs}
        named = {catalog_key, "", *(key for page in pages for key in (page.key, page.checkpoint))}
        unnamed = {old.catalog, *(key for page in old.pages for key in (page.key, page.checkpoint))} - named
        return replace(
            old,
            revision=old.revision + 1,
            updated=time.time(),
            catalog=catalog_key,
            pages=pages,
            finished=is_finished(catalog),
            diagnosis=fold.VERSION,
            indexing=len(wanted - catalog.graphs.keys()),
            findings=folds.findings(),
            problems=problems,
            caveats=state.caveats + alerts.caveats(catalog.active),
            watchpoints={name: total.counts for name, total in sorted(alerts.totals.items())},
            unread_watchpoints=list(alerts.problems()),
            lanes=self._lanes(pages),
            retired=sorted(unnamed | self._revision.retired),
        )

    def _pages(self) -> tuple[list[PageRef], Checkpoint]:
        """Replays from the first page that changed."""
        revision, refs = self._revision, self._snapshot.manifest.pages
        catalog, before = revision.catalog, self._snapshot.catalog
        regrouped = (expected_ranks(catalog), is_finished(catalog)) != (expected_ranks(before), is_finished(before))
        start = min(revision.changed, default=len(refs))
        if catalog.watchpoints != before.watchpoints or (regrouped and "ranks" in catalog.groups.values()):
            start = 0
        folds = self._checkpoint(refs[start - 1]) if start else None
        if folds is None:
            start, folds = 0, Checkpoint()
        pages = refs[:start]
        if regrouped:
            pages = [replace(ref, tally=tally_of(revision.page(at), catalog)) for at, ref in enumerate(pages)]

        reading = Reading(self._blobs, self._keys)
        for number in range(start, revision.page_count):
            ref = refs[number] if refs else PageRef(0, "")
            known = self._checkpoint(ref) or Checkpoint()
            whole = Page()
            for first, found in _split(ref.first, revision.page(number)):
                page = self._planned(found, folds.plan)
                whole.steps |= page.steps
                whole.checks |= page.checks
                folds.conclusions = fold.fold_page(folds.state, page, reading, known.conclusions)
                folds.trends.fold(page, reading, known.trends.looks)
                folds.replicas.fold(page, reading, known.replicas)
                folds.alerts.fold(page, catalog, self._snapshot, known.alerts.firsts)
                key = self._write("page", page) if number in revision.changed or page != found else ref.key
                pages.append(PageRef(first, key, self._write("checkpoint", folds), tally_of(page, catalog)))
                self._newest = {key: page}
            self._tiler.compare(self._snapshot.page(number), whole)
        return pages, folds

    def _lanes(self, refs: list[PageRef]) -> list[Lane]:
        def page(number: int) -> Page:
            return self._newest.get(refs[number].key) or read_page(self._blobs, refs[number].key)

        catalog, idle = self._revision.catalog, not any(ref.tally.waiting or ref.tally.to_check for ref in refs)
        firsts = [ref.first for ref in refs]
        return self._tiler.plan(Outlook(firsts, page, len(expected_ranks(catalog)), is_finished(catalog), idle))

    def _planned(self, page: Page, plan: Plan) -> Page:
        checks = plan.fold(page, self._revision.catalog, self._snapshot.manifest.revision + 1)
        old, new = (
            {self._keys.hits(each) for step in steps.values() for each in step if each.result}
            for steps in (page.checks, checks)
        )
        self._revision.retired |= old - new
        return replace(page, checks=checks)

    def _checkpoint(self, ref: PageRef) -> Checkpoint | None:
        """None if it is of other rules, or lost."""
        if ref.checkpoint and self._snapshot.manifest.diagnosis == fold.VERSION:
            with contextlib.suppress(StoreError):
                return documents.read(self._blobs, ref.checkpoint, Checkpoint)
        return None

    def _write(self, kind: str, record: object) -> str:
        self.written.append(self._keys.new_index(kind))
        documents.write(self._blobs, self.written[-1], record)
        return self.written[-1]


def _split(first: int, page: Page) -> Iterator[tuple[int, Page]]:
    piece, held = Page(), 0
    for step, ranks in sorted(page.steps.items()):
        if held and held + len(ranks) > PAGE_ENTRIES:
            yield first, piece
            first, piece, held = step, Page(), 0
        piece.steps[step] = ranks
        if step in page.closed:
            piece.closed[step] = page.closed[step]
        if step in page.checks:
            piece.checks[step] = page.checks[step]
        held += len(ranks)
    yield first, piece
