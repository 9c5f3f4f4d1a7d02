"""What a run lacks: ranks, steps and results."""

from collections.abc import Mapping

from dumpline.model.halts import Halt
from dumpline.model.spans import NEVER, Spans, describe, to_numbers, to_spans, united, without
from dumpline.model.verdict import NOT_CLOSED, PARTLY_SENT, Problem
from dumpline.results.coverage import coverage_of
from dumpline.results.manifest import Tally
from dumpline.results.records import Catalog, Indexed, Roster
from dumpline.results.tallies import Quorum

MAX_GAPS = 20
MAX_ALIKE = 8
"""A problem that more ranks than this have is told once."""


def rank_problems(roster: Roster, graphs: Mapping[str, Indexed], tallies: list[Tally], end: int) -> list[Problem]:
    """Those of an attempt's files. Where a restart left it at step `end`, the later steps' are none."""
    shared: dict[str, list[tuple[int, Problem]]] = {}
    for number, rank in sorted(roster.ranks.items()):
        for each in (each for each in rank.problems if end == NEVER or each.step is None or each.step < end):
            shared.setdefault(each.reason, []).append((number, each.problem))
    last = last_steps(tallies) if NOT_CLOSED in shared else {}
    problems = []
    for reason, found in shared.items():
        ranks = {number for number, _ in found}
        for number, problem in found if len(ranks) <= MAX_ALIKE else found[:1]:
            text = _not_closed(last.get(number), roster.ranks[number].halt) if reason == NOT_CLOSED else reason
            others = f" (and so on {describe('rank', to_spans(ranks - {number}))})" if len(ranks) > MAX_ALIKE else ""
            problems.append(Problem(problem.path, text + others))
    files = {file.hash: file for _, rank in sorted(roster.ranks.items(), reverse=True) for file in rank.graphs}
    for content_hash, file in sorted(files.items(), key=lambda each: each[1].path):
        reasons = graphs[content_hash].reasons if content_hash in graphs else ["has no result yet"]
        problems += [Problem(file.path, reason) for reason in reasons]
    return problems


def _not_closed(last_step: int | None, halt: Halt | None) -> str:
    where = "before its first step" if last_step is None else f"after step {last_step}"
    if not (halt and halt.has_ended):
        return NOT_CLOSED.replace(".", f" {where}.", 1)
    return f"was not closed {where}. It stopped {halt.place}" + (f", at {halt.source}" if halt.source else "")


def last_steps(tallies: list[Tally]) -> dict[int, int]:
    coverage = sorted(coverage_of(pair for tally in tallies for pair in tally.coverage), key=lambda pair: pair[1][-1])
    return {rank: steps[-1][1] for ranks, steps in coverage for rank in to_numbers(ranks)}


def unsent(roster: Roster) -> list[Problem]:
    """Of a run that was declared finished."""
    if not (watched := [rank for rank, each in sorted(roster.ranks.items()) if each.watched]):
        return []
    what = f"may have steps of {describe('rank', to_spans(watched))} that were never sent"
    return [Problem(roster.ranks[watched[0]].location, f"{what}. If its watch has stopped, push it again")]


def missing_ranks(roster: Roster, quorum: Quorum, tallies: list[Tally], source: str) -> list[Problem]:
    """In one attempt's pages. `source` is where the dump is, for the problems that have no file of their own."""
    problems, yet = [], "" if quorum.finished else " yet"
    pairs = coverage_of(pair for tally in tallies for pair in tally.coverage)
    coverage = [(frozenset(to_numbers(ranks)), steps) for ranks, steps in pairs]
    rotated = {at: each.rotated for at, each in roster.ranks.items() if each.rotated}
    present = {rank for ranks, _ in coverage for rank in ranks}
    if present and (absent := quorum.ranks - present - rotated.keys()):
        problems.append(Problem(source, f"has no tensors{yet} for {describe('rank', to_spans(absent))}"))
    if not present <= roster.ranks.keys():  # light steps come before their rank's record
        problems.append(Problem(source, PARTLY_SENT))
    lacking: dict[frozenset[int], Spans] = {}
    for ranks, steps in coverage:
        if missing := present.difference(ranks, rotated):
            lacking.setdefault(frozenset(missing), []).extend(steps)
        for rank in rotated.keys() - ranks:
            if unexplained := without(steps, rotated[rank]):
                lacking.setdefault(frozenset([rank]), []).extend(unexplained)
    for ranks, steps in list(lacking.items())[:MAX_GAPS]:
        where = roster.ranks[min(ranks)].location if len(ranks) == 1 and min(ranks) in roster.ranks else source
        what = f"{describe('rank', to_spans(ranks))} at {describe('step', united(steps))}"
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
    if any(rank.halt and rank.halt.state == "dumped" for rank in roster.ranks.values()):
        return ", only flight recorder dumps, which can show a hang and nothing else"
    if saved := [path for rank in roster.ranks.values() for path in rank.saved_files]:
        skipped = ". MindIR exports were skipped" * any(path.lower().endswith(".mindir") for path in saved)
        return f", only compiler stages, which dumpline passes lists{skipped}"
    return ", only graphs, which dumpline graph lists" * any(each.nodes for each in catalog.graphs.values())
