"""Holding back the steps that a running job may still be writing."""

import time
from dataclasses import dataclass, replace

from dumpline.formats.contract import FoundRank
from dumpline.model.verdict import Problem
from dumpline.submit.memo import FolderMemo

SETTLE_SECONDS = 0.1
QUIET_SECONDS = 30.0
"""A step that stays unfinished this long is sent as it is, since a job that hangs or dies leaves its evidence there."""
_UNFINISHED = "may be unfinished: nothing shows that the job wrote all of this step"

_Start = tuple[int, str, int]
"""A rank, and what tells its starts apart."""


@dataclass(slots=True)
class _Sight:
    digest: str
    whole: bool
    since: float
    passed: bool = False


class Gate:
    """A step passes once its files show it to be whole, and a second, fresh listing agrees with the first."""

    def __init__(self, memo: FolderMemo) -> None:
        self._memo = memo
        self._sights: dict[tuple[_Start, int], _Sight] = {}
        self._problems: dict[_Start, dict[Problem, float]] = {}
        self.confirming = False
        """Set when a step waits only for its second listing."""

    def filter(self, found: FoundRank, *, leaving: bool = False, is_partial: bool = False) -> FoundRank:
        """`leaving` says that no later scan will follow, so that what is held back must be listed as a problem.

        A scan that `is_partial` leaves out older steps, and so cannot tell which are missing.
        """
        now, steps, doubts = time.monotonic(), [], []
        start = found.rank, found.origin.id if found.origin else "", found.began if found.later_starts else 0
        for step in found.steps:
            sight = self._sights.get((start, step.step))
            if sight is None or (sight.digest, sight.whole) != (step.digest, step.whole):
                sight = self._sights[start, step.step] = _Sight(step.digest, step.whole, now)
            wait = 0 if found.later_starts else SETTLE_SECONDS if step.whole else QUIET_SECONDS
            sight.passed |= now - sight.since >= wait
            if sight.passed:
                steps.append(step)
            else:
                self._memo.expire(step.location)
                self.confirming |= step.whole
            if (sight.passed and not step.whole) or (leaving and not sight.passed):
                doubts.append(Problem(step.location, _UNFINISHED))

        # An empty folder or half a row is no problem while its step is being written.
        before = self._problems.get(start, {})
        seen = (each for each in found.problems if not (is_partial and each in found.absences))
        first_seen = {each: before.get(each, now) for each in seen}
        if is_partial:
            before.update(first_seen)
        self._problems[start] = before if is_partial else first_seen
        newest = max(found.steps, key=lambda each: each.step, default=None)
        settled = {each.location for each in steps if each is not newest or each.whole}
        problems = [
            each
            for each, since in first_seen.items()
            if leaving
            or found.later_starts
            or now - since >= QUIET_SECONDS
            or not settled.isdisjoint((each.path, each.path.rpartition("/")[0]))
        ]
        held_back = [each.step for each in found.steps if not self._sights[start, each.step].passed]
        return replace(found, steps=steps, problems=problems + doubts, held_back=held_back)
