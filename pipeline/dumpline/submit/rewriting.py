"""Telling that a job has been started again, in a dump that keeps no record of its starts.

A restart abandons the later steps. So where the files could as well have been copied, touched or edited, it is none,
and a merge job keeps whatever they said before.
"""

import itertools
from dataclasses import dataclass

from dumpline.formats.contract import FoundRank
from dumpline.submit.holdings import Holdings
from dumpline.submit.sightings import Sighting, times_of


@dataclass(frozen=True, slots=True)
class Restart:
    first_step: int
    began: int
    """The time of its oldest file."""
    ranks: set[int]
    """Those that show it."""


@dataclass(frozen=True, slots=True)
class _Rewrite:
    """One rank's steps that were written after all that the run has of it."""

    first_step: int
    began: int
    files: int
    """In the unbroken run of steps that begins with the first."""
    leaves_stale: bool
    """Whether the dump still has later steps from before."""
    differs: bool


def find_restart(scans: dict[int, list[Sighting]], holdings: Holdings) -> Restart | None:
    """`scans` has all the steps of each rank that was scanned."""
    ranks = {rank: _rewrite(rank, sightings, holdings) for rank, sightings in scans.items()}
    rewrites = {rank: rewrite for rank, rewrite in ranks.items() if rewrite}
    # A job can come back with fewer ranks, but not without its first.
    if not any(each.differs for each in rewrites.values()) or all(each.is_known for each in scans[min(scans)]):
        return None
    # One file may have been edited. While later steps remain, so may one file on each rank.
    count = max if any(each.leaves_stale for each in rewrites.values()) else sum
    if count(each.files for each in rewrites.values()) < 2:
        return None
    first_step = min(each.first_step for each in rewrites.values())
    return Restart(first_step, min(each.began for each in rewrites.values()), set(rewrites))


def is_recompiled(found: FoundRank, holdings: Holdings) -> bool:
    """Whether a dump of graphs alone now has another compilation's, which must not be mixed with those of the run."""
    attempt = holdings.attempts_of(found.rank)[-1]
    old = holdings.roster(attempt.name).ranks.get(found.rank)
    if found.steps or attempt.stepped or not (old and old.finished and old.graphs and found.graphs):
        return False
    before, indexed = {file.name: file.hash for file in old.graphs}, holdings.catalog.graphs
    shared = [(before[graph.name], graph.hash) for graph in found.graphs if graph.name in before]
    if not shared:
        return old.location == found.location
    # A file that could not be parsed may have been repaired.
    return any(was != now and not (was in indexed and indexed[was].reasons) for was, now in shared)


def is_below(location: str, path: str) -> bool:
    return f"{location}/".startswith(f"{path.rstrip('/')}/")


def _rewrite(rank: int, sightings: list[Sighting], holdings: Holdings) -> _Rewrite | None:
    rewritten = [each for each in sightings if each.change == "rewritten"]
    history = holdings.history(rank) if rewritten else {}
    if not (conflicts := [each for each in rewritten if each.entry is history.get(each.step)]):
        return None
    newest = max(times_of(history[max(history)], holdings))
    if not (fresh := [each for each in conflicts if min(each.times) > newest]):
        return None
    start = next(at for at, each in enumerate(sightings) if each is fresh[0])
    while start and not sightings[start - 1].is_known and min(sightings[start - 1].times) > newest:
        start -= 1
    unbroken = list(itertools.takewhile(lambda each: not each.is_known, sightings[start:]))
    stale = any(each.is_known and each.entry is history.get(each.step) for each in sightings[start:])
    files = sum(len(each.times) for each in unbroken)
    if stale and start and (before := sightings[start - 1].entry):
        files += max(times_of(before, holdings)) > newest  # an earlier scan took that step for an edit
    began = min(min(each.times) for each in (unbroken[0], *fresh))
    return _Rewrite(unbroken[0].step, began, files, stale, any(each.differs for each in fresh))
