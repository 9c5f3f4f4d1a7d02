"""A rank's record, from what a scan has found of it and what the run had. Files that have gone change nothing in it."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from dumpline.formats.contract import FoundRank, FoundStep
from dumpline.model.spans import holds, to_spans, without
from dumpline.model.verdict import NOT_CLOSED, Problem
from dumpline.results.records import GraphFile, Rank, RankProblem, RankStep
from dumpline.submit.holdings import Holdings
from dumpline.submit.rewriting import is_below

MAX_RANK_PROBLEMS = 1_000

Placed = Mapping[int, tuple[str, bool]]
"""For each step that was found, its attempt, and whether the run holds files of it that have gone."""


def rank_of(found: FoundRank, attempt: str, placed: Placed, holdings: Holdings, path: str) -> Rank:
    """`path` is what was scanned. The result has no stamp, and says nothing of whether the rank has ended."""
    old = holdings.roster(attempt).ranks.get(found.rank) or Rank(found.rank, 0, found.location)
    problems = _problems(found, old, attempt, placed, holdings, path)
    if unlisted := len(problems[MAX_RANK_PROBLEMS:]):
        problems[MAX_RANK_PROBLEMS:] = [RankProblem(path, f"has {unlisted:,} more problems, which are not listed")]
    rotated, light = found.rotated or old.rotated, holdings.light.get((attempt, found.rank), [])
    return replace(
        Rank(found.rank, 0, found.location, _graphs(found, old, holdings.steps(attempt, found.rank)), problems),
        saved_files=sorted({*old.saved_files, *found.saved_files}),
        attempt=attempt,
        halt=found.halt or (old.halt if old.halt and old.halt.has_ended and not _is_running(found) else None),
        origin=found.origin or old.origin or found.shipped_by,
        rotated=without(rotated, to_spans(holdings.steps(attempt, found.rank)) + light) if rotated else [],
    )


def _is_running(found: FoundRank) -> bool:
    return any(problem.reason == NOT_CLOSED for problem in found.problems)


def with_status_of(held: Rank, found: FoundRank) -> FoundRank:
    """A recording whose status has gone, with what the run read in it."""
    assert found.lost_status
    said = [each for each in held.problems if each.path == found.lost_status.path]
    problems = [each for each in found.problems if each != found.lost_status] + [each.problem for each in said]
    steps_of = found.steps_of | {each.problem: each.step for each in said if each.step is not None}
    return replace(found, origin=held.origin, problems=problems, steps_of=steps_of)


def _graphs(found: FoundRank, old: Rank, steps: Mapping[int, RankStep]) -> list[GraphFile]:
    """A graph that has been written over stays, as long as the attempt's steps ran only that one."""
    graphs = {file.name: file for file in old.graphs}
    for graph in found.graphs:
        if graph.name in graphs and graphs[graph.name].hash != graph.hash:
            used = {each.graphs.get(graph.name) for entry in steps.values() for each in entry.versions}
            if graphs[graph.name].hash in used and graph.hash not in used:
                continue
        graphs[graph.name] = GraphFile(graph.name, graph.hash, graph.artifact.files.paths[0])
    return list(graphs.values())


def _problems(
    found: FoundRank, old: Rank, attempt: str, placed: Placed, holdings: Holdings, path: str
) -> list[RankProblem]:
    if not found.problems and not old.problems:
        return []
    own = holdings.attempts_of(found.rank) if found.origin is None else filter(None, [holdings.attempt(attempt)])
    held = [entry for each in own for entry in holdings.steps(each.name, found.rank).values()]
    diminished = {entry.step: entry for entry in held if placed.get(entry.step, ("", True))[1]}
    if found.origin is None:
        diminished = {step: entry for step, entry in diminished.items() if is_below(entry.location, path)}
    gone = {folder for entry in diminished.values() for folder in (entry.location, *entry.folders)}
    if light := holdings.light.get((attempt, found.rank)):
        absent = (location for locations in found.absences.values() for location in locations)
        gone.update(location for location in absent if holds(light, int(location.rpartition("_")[2])))
    steps = _steps_by_folder(found, held) if set(found.problems) - found.steps_of.keys() else {}
    ends = holdings.ends()

    problems = [each for each in old.problems if not is_below(each.path, path) or each.step in diminished]
    for problem in found.problems:
        step = found.steps_of.get(problem, steps.get(problem.path, steps.get(problem.path.rpartition("/")[0])))
        if _is_only_absence(problem, found, gone, steps, diminished):
            continue
        owner = (step is not None and step in placed and placed[step][0]) or attempt
        if owner == attempt or (step or 0) < ends.get(owner, 0):  # or it is of a step that a restart has abandoned
            problems.append(RankProblem(problem.path, problem.reason, step))
    return list(dict.fromkeys(problems))


def _steps_by_folder(found: FoundRank, held: list[RankStep]) -> dict[str, int]:
    """Of the folders that hold one step and no other, at any depth."""
    steps: dict[str, set[int]] = {}
    known: list[RankStep | FoundStep] = [*held, *found.steps]
    for step in known:
        for folder in (step.location, *step.folders):
            for each in (folder, folder.rpartition("/")[0]):
                steps.setdefault(each, set()).add(step.step)
    own = {folder: min(numbers) for folder, numbers in steps.items() if len(numbers) == 1}
    return {folder: step for folder, step in own.items() if not is_below(found.location, folder)}


def _is_only_absence(
    problem: Problem, found: FoundRank, gone: set[str], steps: Mapping[str, int], diminished: Collection[int]
) -> bool:
    """Whether it only says that files are missing which the run has measured."""
    if problem in found.absences:
        return gone.issuperset(found.absences[problem])
    return steps.get(problem.path) in diminished or found.steps_of.get(problem) in diminished
