"""What a run lacks: ranks, steps and results."""

from collections.abc import Mapping

from dumpline.model.spans import NEVER, Spans, describe, to_numbers, to_spans, united, without
from dumpline.model.verdict import Problem
from dumpline.results.records import Catalog, Indexed, Roster, Tally
from dumpline.results.tallies import Quorum

MAX_GAPS = 20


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
