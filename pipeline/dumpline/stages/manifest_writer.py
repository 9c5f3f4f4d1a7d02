"""From a revision to its manifest: each attempt's pages, and the history that runs through them."""

import time
from dataclasses import replace

from dumpline.diagnosis.restarts import in_attempt
from dumpline.model.spans import Spans, to_spans
from dumpline.model.verdict import Finding
from dumpline.results import documents
from dumpline.results.attempts import Attempt, lineage
from dumpline.results.records import AttemptRef, Manifest, PageRef
from dumpline.results.revision import Revision
from dumpline.results.snapshot import read_roster
from dumpline.results.tallies import Quorum, is_overdue, quorum_of, tally_of
from dumpline.results.tiling import Lane
from dumpline.stages.paging import Pager, PlanLost
from dumpline.stages.tiling import Outlook, Tiler


class ManifestWriter:
    def __init__(self, revision: Revision) -> None:
        self._revision, self._snapshot, self._old = revision, revision.snapshot, revision.diagnosed
        self.written: list[str] = []
        self._pager = Pager(revision, self._write)
        self._attempts = revision.attempts or [Attempt("")]
        self._own: dict[str, list[PageRef]] = {}
        """The new pages of each attempt that has been brought up to date."""

    def manifest(self) -> Manifest:
        revision, old, catalog = self._revision, self._old, self._revision.catalog
        try:
            refs = self._brought_up(
                catalog.watchpoints != self._snapshot.catalog.watchpoints or bool(revision.rechecked)
            )
        except PlanLost:
            refs = self._brought_up(True)
        latest, history = self._attempts[-1], self._line(len(self._attempts) - 1)
        shown = {page.key for page in history}
        refs = [
            replace(ref, abandoned=[page for page in self._own[ref.attempt.name] if page.key not in shown])
            for ref in refs
        ]
        graphs = {content_hash for name in self._own for content_hash in revision.roster(name).graph_hashes}
        new = replace(
            old,
            revision=old.revision + 1,
            changed=old.revision + 1 if revision.has_news or history != old.pages else old.changed,
            updated=time.time(),
            catalog=old.catalog if catalog == self._snapshot.catalog else self._write("catalog", catalog),
            pages=history,
            attempts=refs if revision.attempts else [],
            watchers=self._watchers(latest),
            finished=self._quorum(latest).finished,
            indexing=len(graphs - catalog.graphs.keys()),
            lanes=self._lanes(history, self._quorum(latest)),
        )
        known = {*self._snapshot.manifest.index_keys, *revision.diagnosis_keys, *self.written}
        return replace(new, retired=sorted(known - new.index_keys | revision.retired))

    def _brought_up(self, from_start: bool) -> list[AttemptRef]:
        revision, refs = self._revision, []
        for number, attempt in enumerate(self._attempts):
            ref = replace(revision.refs.get(attempt.name) or AttemptRef(attempt), attempt=attempt)
            if (roster := revision.roster(attempt.name)) != read_roster(self._snapshot.blobs, ref.roster):
                ref = replace(ref, roster=self._write("roster", roster))
            if attempt.edition:
                ref = replace(ref, faults=self._remembered(number, ref))
            refs.append(self._paged(number, ref, from_start))
        return refs

    def _paged(self, number: int, ref: AttemptRef, from_start: bool) -> AttemptRef:
        """Gives the attempt its new pages."""
        revision, attempt, name = self._revision, ref.attempt, ref.attempt.name
        self._own[name] = []
        inherited, quorum = self._line(number), self._quorum(attempt)
        later = (other for other in self._attempts[number + 1 :] if other.stepped and not other.edition)
        cuts = [] if attempt.edition else sorted({other.first_step for other in later})
        base, regrouped = inherited[-1].checkpoint if inherited else "", quorum != self._old_quorum(name)
        replanned = from_start or base != ref.base or (regrouped and "ranks" in revision.catalog.groups.values())
        start = 0 if replanned else self._pager.first_changed(name, cuts)
        pages = [self._tallied(page, quorum, regrouped) for page in revision.stored_pages.get(name, [])[:start]]
        if start < revision.page_count(name):
            pages += self._pager.pages(name, start, [None, *inherited, *pages][-1], quorum, cuts)
        self._own[name] = pages
        return replace(ref, base=base)

    def _tallied(self, page: PageRef, quorum: Quorum, regrouped: bool) -> PageRef:
        """For one whose steps have not changed."""
        is_due = regrouped or is_overdue(page.tally)
        return replace(page, tally=tally_of(self._pager.page(page), quorum)) if is_due else page

    def _line(self, number: int) -> list[PageRef]:
        """The pages of the history as it stood with that attempt."""
        ends = lineage(self._attempts[: number + 1])
        return [page for name, end in ends.items() for page in self._own[name] if page.first < end]

    def _quorum(self, attempt: Attempt) -> Quorum:
        revision = self._revision
        return quorum_of(revision.roster(attempt.name), revision.catalog, is_latest=attempt == self._attempts[-1])

    def _old_quorum(self, name: str) -> Quorum | None:
        if not (ref := self._revision.refs.get(name)):
            return None
        roster = read_roster(self._snapshot.blobs, ref.roster)
        return quorum_of(roster, self._snapshot.catalog, is_latest=ref == self._old.attempts[-1])

    def _remembered(self, number: int, ref: AttemptRef) -> list[Finding]:
        """An edition's steps are torn from their neighbours, so it keeps the faults that they had among them."""
        steps, parent = self._revision.outdated.get(ref.attempt.name, ()), self._revision.refs.get(ref.attempt.id)
        before = parent.faults if parent and parent.conclusion else self._old.findings
        faults = list(ref.faults)
        for fault in (each for each in before if each.severity == "fault" and each.step in steps):
            # A job that writes its dump again uncovers the old fault's effects one step after another.
            if all(each.kind != fault.kind or each.step >= fault.step for each in faults) and fault not in faults:
                faults.append(fault)
        return [in_attempt(fault, number) for fault in sorted(faults, key=lambda each: each.step)]

    def _watchers(self, attempt: Attempt) -> dict[str, Spans]:
        watched: dict[str, list[int]] = {}
        for rank in self._revision.roster(attempt.name).ranks.values():
            if rank.watched:
                watched.setdefault(rank.watcher, []).append(rank.rank)
        return {watcher: to_spans(ranks) for watcher, ranks in sorted(watched.items())}

    def _lanes(self, history: list[PageRef], quorum: Quorum) -> list[Lane]:
        revision, page = self._revision, self._pager.page
        tiler = Tiler(self._snapshot, revision.compacted, revision.retired)
        same = {ref.key for ref in self._old.pages} & {ref.key for ref in history}
        tiler.compare(*((page(ref) for ref in refs if ref.key not in same) for refs in (self._old.pages, history)))
        idle = not any(ref.tally.waiting or ref.tally.to_check or ref.tally.to_merge for ref in history)
        firsts = [ref.first for ref in history]
        return tiler.plan(
            Outlook(firsts, lambda number: page(history[number]), len(quorum.ranks), quorum.finished, idle)
        )

    def _write(self, kind: str, record: object) -> str:
        self.written.append(self._snapshot.keys.new_index(kind))
        documents.write(self._snapshot.blobs, self.written[-1], record)
        return self.written[-1]
