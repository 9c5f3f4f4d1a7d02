"""What a run lacks: ranks, steps and results."""

from collections.abc import Mapping
from dataclasses import dataclass

from dumpline.model.spans import NEVER, Spans, describe, extend, to_numbers, to_spans, united, without
from dumpline.model.verdict import Problem
from dumpline.results.records import Catalog, Indexed, Page, Roster, Tally
from dumpline.results.revision import closing_digest

MAX_GAPS = 20


@dataclass(frozen=True, slots=True)
class Quorum:
    """Which ranks an attempt's steps wait for."""

    ranks: set[int]
    finished: bool

    @property
    def awaited(self) -> int:
        """How many a step must have before it is compared across ranks."""
        return 1 if self.finished else len(self.ranks)


def quorum_of(roster: Roster, catalog: Catalog, *, is_latest: bool) -> Quorum:
    said, ranks = {rank for rank, each in roster.ranks.items() if each.finished}, roster.all_ranks
    return Quorum(ranks, not is_latest or catalog.declared_finished or (bool(said) and said >= ranks))


def tally_of(page: Page, quorum: Quorum) -> Tally:
    coverage: dict[tuple[int, ...], Spans] = {}
    tensors, parts, stamps, to_close, to_merge = 0, 0, [], [], []
    ranks_with_rows: set[int] = set()
    steps_with_rows: Spans = []
    for step, ranks in sorted(page.steps.items()):
        entries = [each for _, each in sorted(ranks.items()) if each.parts]
        if entries:
            extend(coverage.setdefault(tuple(each.rank for each in entries), []), step)
        for entry in entries:
            for version in entry.versions:
                parts += len(version.parts)
                stamps += [part.stamp for part in version.parts if not part.summary]
            if entry.can_merge:
                to_merge.append((step, entry.rank, entry.pending[0].stamp))
            if rows := entry.rows:
                tensors += rows
                ranks_with_rows.add(entry.rank)
                extend(steps_with_rows, step)
        if len(entries) >= max(2, quorum.awaited) and all(each.measured and not each.pending for each in entries):
            digest = closing_digest(ranks)
            if step not in page.closed or page.closed[step].digest != digest:
                to_close.append((step, digest))
    covered = [(to_spans(ranks), steps) for ranks, steps in coverage.items()]
    measured = (to_spans(ranks_with_rows), steps_with_rows)
    to_check = sum(each.result is None for checks in page.checks.values() for each in checks)
    non_finite = sum(each.non_finite for ranks in page.steps.values() for each in ranks.values())
    waiting = len(stamps), min(stamps, default=0)
    return Tally(tensors, parts, *waiting, covered, measured, to_close, to_check, non_finite, to_merge)


def rank_problems(roster: Roster, graphs: Mapping[str, Indexed], end: int) -> list[Problem]:
    """Those of an attempt's files. Where a restart left it at step `end`, the later steps' are none."""
    listed = (problem for _, rank in sorted(roster.ranks.items()) for problem in rank.problems)
    problems = [each.problem for each in listed if end == NEVER or each.step is None or each.step < end]
    files = {file.hash: file for _, rank in sorted(roster.ranks.items(), reverse=True) for file in rank.graphs}
    for content_hash, file in sorted(files.items(), key=lambda each: each[1].path):
        reasons = graphs[content_hash].reasons if content_hash in graphs else ["has no result yet"]
        problems += [Problem(file.path, reason) for reason in reasons]
    return problems


def unsent(roster: Roster) -> list[Problem]:
    """Of a run that was declared finished."""
    if not (watched := [rank for rank, each in sorted(roster.ranks.items()) if each.watched]):
        return []
    what = f"may have steps of {describe('rank', to_spans(watched))} that were never sent"
    return [Problem(roster.ranks[watched[0]].location, f"{what}. If its watch has stopped, push it again")]


def missing_ranks(roster: Roster, quorum: Quorum, tallies: list[Tally], source: str) -> list[Problem]:
    """In one attempt's pages. `source` is where the dump is, for the problems that have no file of their own."""
    problems, yet = [], "" if quorum.finished else " yet"
    coverage = [(frozenset(to_numbers(ranks)), steps) for tally in tallies for ranks, steps in tally.coverage]
    rotated = {at: each.rotated for at, each in roster.ranks.items() if each.rotated}
    present = {rank for ranks, _ in coverage for rank in ranks}
    if present and (absent := quorum.ranks - present - rotated.keys()):
        problems.append(Problem(source, f"has no tensors{yet} for {describe('rank', to_spans(absent))}"))
    lacking: dict[frozenset[int], list[int]] = {}
    for ranks, steps in coverage:
        if missing := present.difference(ranks, rotated):
            lacking.setdefault(frozenset(missing), []).extend(to_numbers(steps))
        for rank in rotated.keys() - ranks:
            if unexplained := without(steps, rotated[rank]):
                lacking.setdefault(frozenset([rank]), []).extend(to_numbers(unexplained))
    for ranks, numbers in list(lacking.items())[:MAX_GAPS]:
        where = roster.ranks[min(ranks)].location if len(ranks) == 1 and min(ranks) in roster.ranks else source
        what = f"{describe('rank', to_spans(ranks))} at {describe('step', to_spans(numbers))}"
        problems.append(Problem(where, f"has no tensors{yet} for {what}, which other ranks reached"))
    return problems


def rotated_steps(roster: Roster, end: int) -> Spans:
    """Those before `end` that some rank removed before the run had them."""
    return united((first, min(last, end - 1)) for rank in roster.ranks.values() for first, last in rank.rotated)


def no_results(
    roster: Roster, quorum: Quorum, catalog: Catalog, queued: int, tensors: int, source: str
) -> list[Problem]:
    if queued:
        return [Problem(source, f"has no result yet from {queued:,} queued job{'s' * (queued != 1)}")]
    yet = "" if quorum.finished else " yet"
    return [] if tensors else [Problem(source, f"holds no tensors that could be read{yet}{_instead(roster, catalog)}")]


def _instead(roster: Roster, catalog: Catalog) -> str:
    """What a run with no tensors has to offer."""
    if saved := [path for rank in roster.ranks.values() for path in rank.saved_files]:
        skipped = ". MindIR exports were skipped" * any(path.lower().endswith(".mindir") for path in saved)
        return f", only compiler stages, which dumpline passes lists{skipped}"
    return ", only graphs, which dumpline graph lists" * any(each.nodes for each in catalog.graphs.values())
