"""From a revision to its manifest: each attempt's pages and conclusion, and the history that runs through them."""

import time
from dataclasses import replace

from dumpline.diagnosis import completeness, fold, restarts
from dumpline.diagnosis.completeness import Quorum, quorum_of, tally_of
from dumpline.model.spans import NEVER, Spans, to_spans, united
from dumpline.model.verdict import Finding, Problem
from dumpline.results import documents
from dumpline.results.attempts import Attempt, lineage
from dumpline.results.records import AttemptRef, Conclusion, Manifest, PageRef
from dumpline.results.revision import Revision
from dumpline.results.snapshot import read_roster
from dumpline.results.tiling import Lane
from dumpline.stages.replay import Checkpoint, CheckpointLost, Replay
from dumpline.stages.tiling import Outlook, Tiler


class ManifestWriter:
    def __init__(self, revision: Revision) -> None:
        self._revision, self._snapshot, self._old = revision, revision.snapshot, revision.snapshot.manifest
        self.written: list[str] = []
        self._replay = Replay(revision, self._write)
        self._attempts = revision.attempts or [Attempt("")]
        self._numbers = {attempt.name: number for number, attempt in enumerate(self._attempts)}
        self._own: dict[str, list[PageRef]] = {}
        """The new pages of each attempt that has been brought up to date."""

    def manifest(self) -> Manifest:
        revision, old, catalog = self._revision, self._old, self._revision.catalog
        try:
            refs, folds = self._brought_up(catalog.watchpoints != self._snapshot.catalog.watchpoints)
        except CheckpointLost:
            refs, folds = self._brought_up(True)
        latest, history = self._attempts[-1], self._line(len(self._attempts) - 1)
        shown = {page.key for page in history}
        for number, ref in enumerate(refs):
            refs[number] = replace(
                ref, abandoned=[page for page in self._own[ref.attempt.name] if page.key not in shown]
            )
        said = self._conclusion(len(refs) - 1, folds)
        graphs = {content_hash for name in self._numbers for content_hash in revision.roster(name).graph_hashes}
        new = replace(
            old,
            revision=old.revision + 1,
            updated=time.time(),
            catalog=old.catalog if catalog == self._snapshot.catalog else self._write("catalog", catalog),
            pages=history,
            attempts=refs if revision.attempts else [],
            watchers=self._watchers(latest),
            finished=self._quorum(latest).finished,
            diagnosis=fold.VERSION,
            indexing=len(graphs - catalog.graphs.keys()),
            findings=restarts.with_abandoned(said.findings, refs),
            problems=said.problems,
            caveats=said.caveats + restarts.caveats_of(refs),
            watchpoints=said.watchpoints,
            unread_watchpoints=said.unread_watchpoints,
            lanes=self._lanes(history, self._quorum(latest)),
        )
        return replace(new, retired=sorted({*old.index_keys, *self.written} - new.index_keys | revision.retired))

    def _brought_up(self, from_start: bool) -> tuple[list[AttemptRef], Checkpoint]:
        """Every attempt, and the folds of the last."""
        revision, refs = self._revision, []
        from_start |= bool(revision.rechecked) or self._old.diagnosis != fold.VERSION
        reordered = [ref.attempt for ref in self._old.attempts] != self._attempts
        regraphed = revision.catalog.graphs != self._snapshot.catalog.graphs
        rewritten = False
        for number, attempt in enumerate(self._attempts):
            ref = replace(revision.refs.get(attempt.name) or AttemptRef(attempt), attempt=attempt)
            if (roster := revision.roster(attempt.name)) != read_roster(self._snapshot.blobs, ref.roster):
                ref, rewritten = replace(ref, roster=self._write("roster", roster)), True
            ref, folds = self._fold(number, ref, from_start)
            if number < len(self._attempts) - 1 and (folds or rewritten or reordered or regraphed):
                ref = self._concluded(number, ref, folds or self._last_folds(number))
            refs.append(ref)
        return refs, folds or self._last_folds(number)

    def _fold(self, number: int, ref: AttemptRef, from_start: bool) -> tuple[AttemptRef, Checkpoint | None]:
        """Gives the attempt its new pages. The folds are None if no page had to be replayed."""
        revision, attempt, name = self._revision, ref.attempt, ref.attempt.name
        self._own[name] = []
        stored, inherited, quorum = revision.stored_pages.get(name, []), self._line(number), self._quorum(attempt)
        later = (each for each in self._attempts[number + 1 :] if each.stepped and not each.edition)
        cuts = [] if attempt.edition else sorted({each.first_step for each in later})
        base, before = inherited[-1].checkpoint if inherited else "", self._old_quorum(name)
        regrouped, resized = quorum != before, bool(inherited and before and before.ranks != quorum.ranks)
        if from_start or resized or base != ref.base or (regrouped and "ranks" in revision.catalog.groups.values()):
            start = 0
        else:
            start = self._replay.first_changed(name, cuts)
        pages, folds = stored[:start], None
        if regrouped:
            pages = [replace(page, tally=tally_of(self._replay.page(page), quorum)) for page in pages]
        if start < revision.page_count(name) or base != ref.base:
            folds = self._replay.folds_after([None, *inherited, *pages][-1])
            if inherited and not pages and revision.roster(inherited[-1].attempt).all_ranks != quorum.ranks:
                folds.forget_agreement()
            pages += self._replay.pages(name, start, folds, quorum, cuts)
        self._own[name] = pages
        return replace(ref, base=base), folds

    def _line(self, number: int) -> list[PageRef]:
        """The pages of the history as it stood with that attempt."""
        ends = lineage(self._attempts[: number + 1])
        return [page for name, end in ends.items() for page in self._own[name] if page.first < end]

    def _last_folds(self, number: int) -> Checkpoint:
        return self._replay.folds_after([None, *self._line(number)][-1])

    def _quorum(self, attempt: Attempt) -> Quorum:
        revision = self._revision
        return quorum_of(revision.roster(attempt.name), revision.catalog, is_latest=attempt == self._attempts[-1])

    def _old_quorum(self, name: str) -> Quorum | None:
        if not (ref := self._revision.refs.get(name)):
            return None
        roster = read_roster(self._snapshot.blobs, ref.roster)
        return quorum_of(roster, self._snapshot.catalog, is_latest=ref == self._old.attempts[-1])

    def _concluded(self, number: int, ref: AttemptRef, folds: Checkpoint) -> AttemptRef:
        """An earlier attempt, with what it ended on."""
        said = self._conclusion(number, folds)
        if ref.attempt.edition:
            said = replace(said, findings=self._remembered(number, ref), problems=folds.state.problems)
        faults = [finding for finding in said.findings if finding.severity == "fault"]
        name, ends = ref.attempt.name, lineage(self._attempts)
        of_ranks = (each for rank in self._revision.roster(name).ranks.values() for each in rank.problems)
        unread = [each.problem for each in of_ranks if each.step is not None and ends.get(name, 0) <= each.step < NEVER]
        in_history = {page.key for page in self._own[name] if page.first < ends.get(name, 0)}
        if len(in_history) < len(self._own[name]):
            unread += folds.state.problems[-1:]
        return replace(ref, conclusion=self._write("conclusion", said), faults=faults, unread=unread[:1])

    def _remembered(self, number: int, ref: AttemptRef) -> list[Finding]:
        """An edition's steps are torn from their neighbours, so it keeps the faults that they had among them."""
        steps, parent = self._revision.outdated.get(ref.attempt.name, ()), self._revision.refs.get(ref.attempt.id)
        before = parent.faults if parent and parent.conclusion else self._old.findings
        faults = list(ref.faults)
        for fault in (each for each in before if each.severity == "fault" and each.step in steps):
            # A job that writes its dump again uncovers the old fault's effects one step after another.
            if all(each.kind != fault.kind or each.step >= fault.step for each in faults) and fault not in faults:
                faults.append(fault)
        return [restarts.in_attempt(fault, number) for fault in sorted(faults, key=lambda each: each.step)]

    def _conclusion(self, number: int, folds: Checkpoint) -> Conclusion:
        revision, catalog, source = self._revision, self._revision.catalog, self._old.source
        attempt, pages, is_latest = self._attempts[number], self._line(number), number == len(self._attempts) - 1
        gaps: list[Problem] = []
        rotated: Spans = []
        for name, end in lineage(self._attempts[: number + 1]).items():
            roster, tallies = revision.roster(name), [page.tally for page in pages if page.attempt == name]
            rotated = united(rotated + (removed := completeness.rotated_steps(roster, end)))
            if name != attempt.name and not tallies and not removed:
                continue
            gaps += completeness.rank_problems(
                roster, catalog.graphs, end if name == attempt.name else min(end, NEVER - 1)
            )
            if name == attempt.name and is_latest and catalog.declared_finished:
                gaps += completeness.unsent(roster)
            gaps += completeness.missing_ranks(
                roster, self._quorum(self._attempts[self._numbers[name]]), tallies, source
            )
        awaited = [page for own in self._own.values() for page in own] if is_latest else pages
        counts = sum(page.tally.queued for page in awaited), sum(page.tally.tensors for page in pages)
        gaps += completeness.no_results(revision.roster(attempt.name), self._quorum(attempt), catalog, *counts, source)

        state, alerts, gaps = folds.state, folds.alerts, list(dict.fromkeys(gaps))
        problems = [*state.problems, *gaps[: fold.MAX_PROBLEMS], *alerts.problems().values()]
        if unlisted := state.unlisted_problems + len(gaps[fold.MAX_PROBLEMS :]):
            problems.append(Problem(source, f"has {unlisted:,} more problems, which are not listed"))
        return Conclusion(
            restarts.with_attempts(folds.findings(), pages, self._numbers),
            problems,
            state.caveats + alerts.caveats(catalog.active) + restarts.rotation_caveat(rotated, pages),
            {name: total.counts for name, total in sorted(alerts.totals.items())},
            list(alerts.problems()),
        )

    def _watchers(self, attempt: Attempt) -> dict[str, Spans]:
        watched: dict[str, list[int]] = {}
        for rank in self._revision.roster(attempt.name).ranks.values():
            if rank.watched:
                watched.setdefault(rank.watcher, []).append(rank.rank)
        return {watcher: to_spans(ranks) for watcher, ranks in sorted(watched.items())}

    def _lanes(self, history: list[PageRef], quorum: Quorum) -> list[Lane]:
        revision, page = self._revision, self._replay.page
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
