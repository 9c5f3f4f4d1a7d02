"""What the verdict says of an attempt: the rules' results, and what the run lacks."""

from dumpline.diagnosis import completeness, ignoring, restarts
from dumpline.diagnosis.ranking import rank_findings
from dumpline.diagnosis.runner import Checkpoint, results_of, state_of
from dumpline.diagnosis.signs_of_life import with_signs_of_life
from dumpline.diagnosis.step_problems import MAX_PROBLEMS, StepProblems
from dumpline.diagnosis.watchpoint_hits import WatchpointHits
from dumpline.model.spans import NEVER, Spans, united
from dumpline.model.verdict import LIGHT_CAVEAT, Problem
from dumpline.results.attempts import Attempt, lineage
from dumpline.results.manifest import AttemptRef, Conclusion, PageRef
from dumpline.results.snapshot import Snapshot, read_roster
from dumpline.results.tallies import Quorum, quorum_of


class Concluder:
    """An attempt goes by its number here."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._manifest, self._catalog = snapshot.manifest, snapshot.catalog
        refs = self._manifest.attempts or [AttemptRef(Attempt(""))]
        self._attempts, self._own = [ref.attempt for ref in refs], self._manifest.own_pages
        self._rosters = {ref.attempt.name: read_roster(snapshot.blobs, ref.roster) for ref in refs}
        self._numbers = {attempt.name: number for number, attempt in enumerate(self._attempts)}

    def pages(self, number: int) -> list[PageRef]:
        """Those of the history as it stood with that attempt."""
        ends = lineage(self._attempts[: number + 1])
        return [page for name, end in ends.items() for page in self._own.get(name, ()) if page.first < end]

    def conclusion(self, number: int, checkpoint: Checkpoint) -> Conclusion:
        pages, watchpoints, source = self.pages(number), self._catalog.active, self._manifest.source
        roster = self._rosters[self._attempts[number].name]
        own = [page.tally for page in pages if page.attempt == self._attempts[number].name]
        halts = with_signs_of_life({rank: record.halt for rank, record in roster.ranks.items()}, own)
        results, hits, steps = (
            results_of(checkpoint, halts),
            state_of(WatchpointHits, checkpoint),
            state_of(StepProblems, checkpoint),
        )
        gaps, rotated = self._gaps(number, pages)
        unread = hits.problems(watchpoints)
        problems = [*steps.problems, *gaps[:MAX_PROBLEMS], *unread.values()]
        problems += [Problem(source, reason) for reason in results.failures + results.gaps]
        if unlisted := steps.unlisted + len(gaps[MAX_PROBLEMS:]):
            problems.append(Problem(source, f"has {unlisted:,} more problems, which are not listed"))
        entries, is_edition = self._catalog.ignore.entries, self._attempts[number].edition
        if is_edition:  # the manifest keeps the faults that its steps had among their neighbours
            findings, ignored = ignoring.split_ignored(self._manifest.attempts[number].faults, entries)
        else:
            candidates, ignored = ignoring.without_ignored(results.candidates, entries)
            findings = rank_findings(candidates, hits.first_hits(watchpoints))
            findings, ignored = (
                restarts.with_attempts(some, pages, self._numbers, number) for some in (findings, ignored)
            )
        caveats = results.caveats + hits.doubts(watchpoints) + restarts.rotation_caveat(rotated, pages)
        caveats += ignoring.ignored_caveat(ignored, entries) + ignoring.kept_caveats(findings, entries)
        return Conclusion(
            findings,
            steps.problems if is_edition else problems,
            list(dict.fromkeys(caveats + [LIGHT_CAVEAT] * any(page.tally.light for page in pages))),
            {name: total.counts for name, total in hits.totals(watchpoints).items()},
            list(unread),
            results.unchecked if any(page.tally.tensors for page in pages) else [],
            [finding for finding in ignored if finding.severity == "fault"],
        )

    def unread(self, number: int, checkpoint: Checkpoint) -> list[Problem]:
        """One of the problems of an earlier attempt's abandoned steps, if they have any."""
        name = self._attempts[number].name
        end = lineage(self._attempts).get(name, 0)
        of_ranks = (problem for rank in self._rosters[name].ranks.values() for problem in rank.problems)
        unread = [problem.problem for problem in of_ranks if problem.step is not None and end <= problem.step < NEVER]
        if any(page.first >= end for page in self._own[name]):
            unread += state_of(StepProblems, checkpoint).problems[-1:]
        return unread[:1]

    def _quorum(self, name: str) -> Quorum:
        return quorum_of(self._rosters[name], self._catalog, is_latest=name == self._attempts[-1].name)

    def _gaps(self, number: int, pages: list[PageRef]) -> tuple[list[Problem], Spans]:
        """What is missing, and the steps that were removed on purpose."""
        catalog, source, own = self._catalog, self._manifest.source, self._attempts[number].name
        is_latest, gaps, rotated = number == len(self._attempts) - 1, list[Problem](), Spans()
        for name, end in lineage(self._attempts[: number + 1]).items():
            roster, tallies = self._rosters[name], [page.tally for page in pages if page.attempt == name]
            rotated = united(rotated + (removed := completeness.rotated_steps(roster, end)))
            if name != own and not tallies and not removed:
                continue
            gaps += completeness.rank_problems(
                roster, catalog.graphs, tallies, end if name == own else min(end, NEVER - 1)
            )
            if name == own and is_latest and catalog.declared_finished:
                gaps += completeness.unsent(roster)
            gaps += completeness.missing_ranks(roster, self._quorum(name), tallies, source)
        queued = sum(page.tally.queued for page in (self._manifest.all_pages if is_latest else pages))
        queued += is_latest and self._manifest.is_unplanned
        tensors = sum(page.tally.tensors + len(page.tally.light) for page in pages)
        gaps += completeness.no_results(self._rosters[own], self._quorum(own), catalog, queued, tensors, source)
        return list(dict.fromkeys(gaps)), rotated
