"""Finding a restart with fewer ranks in a folder that was written over, by the steps of the ranks that it dropped.

Those would otherwise be compared with the new job's steps of the same numbers.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from dumpline.formats.contract import FoundRank


def by_start(ranks: list[FoundRank]) -> Iterator[FoundRank]:
    """The ranks that went on are each given twice: up to the restart, and from it."""
    first = ranks[0] if ranks else None
    restarts = {found.rank: _restart_step(first, found) for found in ranks[1:] if first}
    dropped = [rank for rank, step in restarts.items() if step is not None]
    if not first or len(set(restarts.values()) - {None}) != 1 or dropped != list(restarts)[-len(dropped) :]:
        yield from ranks
        return
    restart = restarts[dropped[0]] or 0
    began = next(step.written for step in first.steps if step.step == restart)
    for found in ranks:
        before, after = [s for s in found.steps if s.step < restart], [s for s in found.steps if s.step >= restart]
        if found.rank in dropped or not (before and after):
            yield replace(found, began=began if after and found.rank not in dropped else first.steps[0].written)
        else:
            yield replace(found, steps=before, problems=[], began=first.steps[0].written, later_starts=1)
            yield replace(found, steps=after, began=began)


def _restart_step(first: FoundRank, other: FoundRank) -> int | None:
    """The step from which the first rank wrote again without the other.

    Up to there the two wrote in step, which shows that the files have the job's own times and not a copy's. Then the
    other wrote two or more steps before the first wrote any, as no rank of a running job could.
    """
    ours, theirs = ({step.step: step.written for step in found.steps} for found in (first, other))
    ended, shared = max(theirs.values(), default=0), sorted(ours.keys() & theirs.keys())
    at = next((at for at, step in enumerate(shared) if ours[step] > ended), 0)
    if not at or sum(step >= shared[at] for step in theirs) < 2:
        return None
    in_step = all(
        max(ours[step], theirs[step]) <= min(ours[following], theirs[following])
        for step, following in itertools.pairwise(shared[: at + 1])
    )
    return shared[at] if in_step and all(ours[step] > ended for step in ours if step >= shared[at]) else None
