"""Which ranks live although they have no report of their own.

Each host sends its own ranks' reports, so a rank can be heard to go on before those that waited for it are.
"""

from operator import attrgetter

from dumpline.diagnosis.completeness import last_steps
from dumpline.model.halts import Halt, Halts
from dumpline.results.manifest import Tally

_RUNNING = Halt("running")


def with_signs_of_life(halts: Halts, tallies: list[Tally]) -> Halts:
    """A rank with no report, or one that has `resumed`, is `running` if it has got beyond a wait that still goes on.

    Otherwise it is silent, so the rules never see the state `resumed`.
    """
    known = {rank: None if halt and halt.state == "resumed" else halt for rank, halt in halts.items()}
    reports = [halt for halt in known.values() if halt and halt.state in ("overdue", "raised")]
    if not reports or any(report.has_ended for report in reports) or all(known.values()):
        return known
    waiter, last = max(reports, key=attrgetter("still")), last_steps(tallies)

    def lives(rank: int) -> bool:
        return last.get(rank, -1) > (waiter.step or 0) or _has_just_resumed(halts[rank], waiter)

    return {rank: halt or (_RUNNING if lives(rank) else None) for rank, halt in known.items()}


def _has_just_resumed(halt: Halt | None, waiter: Halt) -> bool:
    """Ranks that wait for one at the end of its step do so in the next."""
    return halt is not None and (waiter.step or 0) <= (halt.step or 0) + 1 and not waiter.has_outwaited(halt)
