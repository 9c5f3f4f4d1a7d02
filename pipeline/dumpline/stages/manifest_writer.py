"""From a revision to its manifest: each attempt's pages, and the history that runs through them."""

import time
from dataclasses import replace

from dumpline.diagnosis.restarts import in_attempt
from dumpline.model.spans import Spans, to_spans
from dumpline.model.verdict import Finding
from dumpline.results.attempts import Attempt, lineage
from dumpline.results.manifest import AttemptRef, Ending, Manifest, PageRef
from dumpline.results.revision import Revision
from dumpline.results.snapshot import read_roster
from dumpline.results.tallies import Quorum, quorum_of
from dumpline.results.tiling import Lane
from dumpline.results.volumes import Pages
from dumpline.stages.index_writer import IndexWriter
from dumpline.stages.paging import Pager, PlanLost
from dumpline.stages.tiling import Outlook, Tiler


class ManifestWriter:
    def __init__(self, revision: Revision) -> None:
        self._revision, self._snapshot, self._old = revision, revision.snapshot, revision.diagnosed
        self._index = IndexWriter(self._snapshot, self._old.diagnosed)
        self.written = self._index.written
        self._pager = Pager(revision, self._index)
        self._attempts = revision.attempts or [Attempt("")]
        self._own: dict[str, list[PageRef]] = {}
        """The new pages of each attempt that has been brought up to date."""

    def manifest(self) -> Manifest:
        revision, old, catalog = self._revision, self._old, self._revision.catalog
        retired = set(revision.retired)
        try:
            refs = self._brought_up(
                catalog.watchpoints != self._snapshot.catalog.watchpoints or bool(revision.rechecked)
            )
        except PlanLost:
            self._pager, revision.retired = Pager(revision, self._index), retired
            refs = self._brought_up(True)
        latest, history = self._attempts[-1], self._line(len(self._attempts) - 1)
        shown = {page.key for page in history}
        refs = [
            replace(ref, abandoned=[page for page in self._own[ref.attempt.name] if page.key not in shown])
            for ref in refs
        ]
        graphs = {content_hash for name in self._own for content_hash in revision.roster(name).graph_hashes}
        has_news = revision.has_news or old.is_unplanned or history != old.pages
        heard, ending = self._heard(latest.name)
        new = replace(
            old,
            revision=old.revision + 1,
            changed=old.revision + 1 if has_news else old.changed,
            updated=time.time(),
            heard=heard,
            ending=ending,
            catalog=old.catalog if catalog == self._snapshot.catalog else self._index.write("catalog", catalog),
            pages=history,
            tags=revision.tags,
            attempts=refs if revision.attempts else [],
            watchers=self._watchers(latest),
            finished=self._quorum(latest).finished,
            indexing=len(graphs - catalog.graphs.keys()),
        )
        if revision.may_change_tiles or old.is_unplanned or _attempts_in(history) != _attempts_in(old.pages):
            new = replace(new, lanes=self._lanes(new, self._quorum(latest)))
        known = {*self._snapshot.manifest.index_keys, *revision.diagnosis_keys, *self._index.uncovered, *self.written}
        new = self._with_checkpoints(new)
        return self._sealed(replace(new, retired=sorted(known - new.index_keys | revision.retired)))

    def _heard(self, latest: str) -> tuple[float, Ending | None]:
        """Also how the job ended. It then says by its own clock when. Of a running one, news is a sign of life."""
        revision = self._revision
        if not (revision.rosters or revision.windows or revision.has_new_steps):
            return self._old.heard, self._old.ending
        halts = [rank.halt for rank in revision.roster(latest).ranks.values()]
        if halts and all(halt and halt.has_ended and halt.time for halt in halts):
            is_closed = all(halt and halt.state == "closed" for halt in halts)
            return max(halt.time for halt in halts if halt), "closed" if is_closed else "cut off"
        return time.time(), None

    def _sealed(self, new: Manifest) -> Manifest:
        """Every object that it names stays named, itself or through a volume."""
        unplanned = [ref.unplanned for ref in new.attempts]
        attempts = [replace(ref, abandoned=self._index.sealed(ref.abandoned, unplanned)) for ref in new.attempts]
        return self._with_checkpoints(replace(new, pages=self._index.sealed(new.pages, unplanned), attempts=attempts))

    def _with_checkpoints(self, new: Manifest) -> Manifest:
        return replace(new, diagnosed=replace(new.diagnosed, checkpoints=self._index.checkpoints(new.all_pages)))

    def _brought_up(self, from_start: bool) -> list[AttemptRef]:
        revision, refs = self._revision, []
        for number, attempt in enumerate(self._attempts):
            ref = replace(revision.refs.get(attempt.name) or AttemptRef(attempt), attempt=attempt)
            roster = revision.rosters.get(attempt.name)
            if roster and roster != read_roster(self._snapshot.blobs, ref.roster):
                ref = replace(ref, roster=self._index.write("roster", roster))
            if attempt.edition:
                ref = replace(ref, faults=self._remembered(number, ref))
            refs.append(self._paged(number, ref, from_start))
        return refs

    def _paged(self, number: int, ref: AttemptRef, from_start: bool) -> AttemptRef:
        """Gives the attempt its new pages."""
        revision, attempt, name = self._revision, ref.attempt, ref.attempt.name
        self._own[name] = []
        before, quorum = [None, *self._line(number)][-1], self._quorum(attempt)
        later = (other for other in self._attempts[number + 1 :] if other.stepped and not other.edition)
        cuts = [] if attempt.edition else sorted({other.first_step for other in later})
        base, regrouped = before.checkpoint if before else "", quorum != self._old_quorum(name)
        if from_start or base != ref.base or (regrouped and "ranks" in revision.catalog.groups.values()):
            ref = replace(ref, base=base, unplanned=0, rechecked=sorted({*ref.rechecked, *revision.rechecked}))
        self._own[name], ref = self._pager.pages(ref, before, quorum, cuts, regrouped=regrouped)
        return ref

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
        before = parent.faults if parent and parent.conclusion else self._old.findings + self._old.ignored_faults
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

    def _lanes(self, new: Manifest, quorum: Quorum) -> list[Lane]:
        revision, blobs, page = self._revision, self._snapshot.blobs, self._pager.page
        tiler = Tiler(self._snapshot, revision.compacted, revision.retired)
        old, history = self._snapshot.pages, Pages(blobs, new.pages)
        gone, come = _apart(old, history), _apart(history, old)
        tiler.compare(
            (page(ref) for key, ref in gone.items() if key not in come),
            (page(ref) for key, ref in come.items() if key not in gone),
        )
        is_busy = any(ref.tally.waiting or ref.tally.to_check or ref.tally.to_merge for ref in new.pages)
        return tiler.plan(Outlook(history, page, len(quorum.ranks), quorum.finished, not (is_busy or new.is_unplanned)))


def _attempts_in(pages: list[PageRef]) -> dict[str, int]:
    """The first step of each. An attempt's first light step can abandon the steps of another."""
    return {ref.attempt: ref.first for ref in reversed(pages)}


def _apart(pages: Pages, others: Pages) -> dict[str, PageRef]:
    """By key and in order, the pages with parts that are not in something which `others` lists too."""
    shared = {ref.key for ref in others.refs}
    return {ref.key: ref for _, ref in pages.where(lambda ref: ref.tally.parts and ref.key not in shared)}
