"""Which ranks and steps two runs share, and what is wrong with their data there."""

from dataclasses import dataclass

from dumpline.errors import BadArgument
from dumpline.model.spans import describe, to_spans
from dumpline.model.verdict import Problem
from dumpline.query.verdicts import open_problems
from dumpline.results import inbox
from dumpline.results.records import RankStep
from dumpline.results.snapshot import Snapshot

_Entries = dict[tuple[int, int], RankStep]
"""By step and rank."""


@dataclass(frozen=True, slots=True)
class Coverage:
    shared: list[tuple[RankStep, RankStep]]
    """By step, then rank. Never empty."""
    problems: list[Problem]
    caveats: list[str]


def coverage_of(ours: Snapshot, theirs: Snapshot, step: int | None, rank: int | None) -> Coverage:
    """Raises BadArgument if the runs share no rank's step."""
    sides = [(snapshot, _entries(snapshot, step, rank)) for snapshot in (ours, theirs)]
    filled = [{at for at, each in entries.items() if any(s.rows for s in each.summaries)} for _, entries in sides]
    shared = sorted(filled[0] & filled[1])
    if not shared:
        chosen = "".join(f" at {noun} {at}" for noun, at in (("rank", rank), ("step", step)) if at is not None)
        held = " ".join(f"{each.manifest.name} has {_reach(set(_entries(each, None, None)))}." for each, _ in sides)
        raise BadArgument(f"The runs have no tensors at the same rank and step{chosen.replace(' at', ',')}. {held}")
    problems, caveats = [], []
    for number, (snapshot, entries) in enumerate(sides):
        problems += _problems(snapshot, entries, whole=step is None and rank is None)
        alone = filled[number] - filled[1 - number]
        if ranks := {at for _, at in alone} - {at for _, at in filled[1 - number]}:
            reason = f"has {describe('rank', to_spans(ranks))}, which the other run lacks. --rank compares one rank"
            problems.append(Problem(snapshot.manifest.source, reason))
        elif alone:
            caveats.append(f"Only {snapshot.manifest.name} has tensors for {_reach(alone)}, which were not compared")
        if not snapshot.manifest.finished:
            caveats.append(f"{snapshot.manifest.name} has not finished")
        caveats += [f"{snapshot.manifest.name}: {each}" for each in snapshot.manifest.caveats]
    pairs = [(sides[0][1][at], sides[1][1][at]) for at in shared]
    return Coverage(pairs, list(dict.fromkeys(problems)), list(dict.fromkeys(caveats)))


def _entries(snapshot: Snapshot, step: int | None, rank: int | None) -> _Entries:
    entries = snapshot.rank_steps(rank) if step is None else snapshot.ranks_at(step)
    return {(each.step, each.rank): each for each in entries if rank in (None, each.rank)}


def _reach(places: set[tuple[int, int]]) -> str:
    if not places:
        return "none"
    steps, ranks = zip(*places, strict=True)
    return f"{describe('step', to_spans(set(steps)))} of {describe('rank', to_spans(set(ranks)))}"


def _problems(snapshot: Snapshot, entries: _Entries, whole: bool) -> list[Problem]:
    """All of the run's, or those of the chosen ranks and steps."""
    manifest = snapshot.manifest
    problems = list(manifest.problems)
    if not whole:
        folders = tuple(f"{each.location}/" for each in entries.values())
        problems = [each for each in problems if f"{each.path}/".startswith(folders)]
        problems += [problem for each in entries.values() for summary in each.summaries for problem in summary.problems]
        problems += [Problem(each.location, "has no result yet") for each in entries.values() if not each.measured]
    return problems + open_problems(snapshot, inbox.has_announcements(snapshot.blobs, snapshot.keys))
