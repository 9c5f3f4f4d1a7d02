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
    """The time of its first file."""
    ranks: set[int]
    """Those that show it."""


@dataclass(frozen=True, slots=True)
class _Rewrite:
    """One rank's steps that were written after all that the run has of it."""

    first: Sighting
    files: int
    """In the unbroken run of steps that begins with the first."""
    leaves_stale: bool
    """Whether the dump still has later steps from before."""
    differs: bool
    ends_sooner: bool


def find_restart(scans: list[tuple[FoundRank, list[Sighting]]], holdings: Holdings, path: str) -> Restart | None:
    """`scans` has each rank that is below `path`, in order, with all its steps."""
    ranks = {found.rank: _rewrite(found, sightings, holdings, path) for found, sightings in scans}
    rewrites = {rank: rewrite for rank, rewrite in ranks.items() if rewrite}
    # A job can come back with fewer ranks, but not without its first.
    if not rewrites or all(sighting.is_known for sighting in scans[0][1]):
        return None
    others = holdings.roster(holdings.attempts[-1].name).ranks.values()
    lost_ranks = any(rank.rank not in ranks and is_below(rank.location, path) for rank in others)
    shrunk = lost_ranks or any(each.ends_sooner for each in rewrites.values())
    # One file may have been edited. While later steps remain, so may one file on each rank.
    count = max if any(each.leaves_stale for each in rewrites.values()) else sum
    made_anew = any(each.differs for each in rewrites.values()) and count(each.files for each in rewrites.values()) > 1
    if not (shrunk or made_anew):
        return None
    firsts = [each.first for each in rewrites.values()]
    return Restart(min(each.step for each in firsts), min(min(each.times) for each in firsts), set(rewrites))


def is_below(location: str, path: str) -> bool:
    return f"{location}/".startswith(f"{path.rstrip('/')}/")


def _rewrite(found: FoundRank, sightings: list[Sighting], holdings: Holdings, path: str) -> _Rewrite | None:
    if all(each.is_known for each in sightings):
        return None
    history = holdings.history(found.rank)
    conflicts = [each for each in sightings if each.change == "rewritten" and each.entry is history.get(each.step)]
    unseen = bool(history) and not found.held_back and all(each.change == "new" for each in sightings)
    if not conflicts and not (unseen and sightings[0].step < max(history)):
        return None
    last = history[max(history)]
    newest = max(times_of(last, holdings))
    if not (fresh := [each for each in conflicts or sightings if min(each.times) > newest]):
        return None
    start = sightings.index(fresh[0])
    while start and not sightings[start - 1].is_known and min(sightings[start - 1].times) > newest:
        start -= 1
    stale = any(each.is_known and each.entry is history.get(each.step) for each in sightings[start:])
    ends_sooner = (
        not stale and last.step > max([sightings[-1].step, *found.held_back]) and is_below(last.location, path)
    )
    files = sum(len(each.times) for each in itertools.takewhile(lambda each: not each.is_known, sightings[start:]))
    if stale and start and (before := sightings[start - 1].entry):
        files += max(times_of(before, holdings)) > newest  # an earlier scan took that step for an edit
    return _Rewrite(sightings[start], files, stale, any(each.differs for each in fresh), ends_sooner)
