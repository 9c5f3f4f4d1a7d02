"""Why a job has stopped: one rank has raised, has died, or keeps the others waiting. At most one of these is told."""

from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Literal

from dumpline.diagnosis.waits import Mismatch, Wait, departs, mismatch_of, waits_of
from dumpline.model.halts import ENDED_SECONDS, PHASES, Halt, Halts

STILL_SHARE = 0.5
"""Of the others' patience. Two ranks' reports are not of the same moment."""
COMPUTING = 8
"""A rank that computes, out of the model, has this many times the patience."""
OUTLIVED_SECONDS = 10.0
LATE_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Stall:
    kind: Literal["crash", "dead_rank", "hang"]
    ranks: list[int]
    """Those to blame, with the first in front. A hang that all ranks have entered has none."""
    waits: list[Wait] = field(default_factory=list)
    """With the one for the first of `ranks` in front."""
    mismatch: Mismatch | None = None
    is_certain: bool = True
    is_late: bool = False
    """True if those to blame did enter the call, but only after the others had timed out."""


def stall_of(halts: Halts) -> Stall | None:
    known = {rank: halt for rank, halt in halts.items() if halt}
    raised = _raised(known)
    if own := [rank for rank in raised if not known[rank].is_lost_contact]:
        return Stall("crash", own)
    stuck = {rank for rank, halt in known.items() if _is_stuck(halt)}
    gone = [rank for rank, halt in known.items() if halt.has_ended and halt.state in ("running", "overdue")]
    if (stuck or gone) and (mismatch := mismatch_of(halts)) and (stuck or _has_ended_in(mismatch, known)):
        return Stall("hang", sorted(mismatch.odd), mismatch=mismatch, is_certain=mismatch.is_certain)
    if not stuck:
        return _outlived(known, gone)
    if waits := waits_of(halts, stuck):
        return _of_dumps(halts, waits) if known[min(stuck)].state == "dumped" else _of_waits(halts, waits)
    return _with_nobody_missing(halts, stuck, gone, raised)


def _with_nobody_missing(halts: Halts, stuck: set[int], gone: list[int], raised: list[int]) -> Stall | None:
    """No rank is ahead of another. `raised` are those that have only lost contact."""
    if dead := [rank for rank in gone if rank not in stuck]:
        return _dead(halts, dead, []) if raised else None
    if late := _late({rank: halt for rank in raised if (halt := halts[rank]) and halt.calls}):
        return late
    if len(stuck) == len(halts) > 1 and all(map(_is_seen_waiting, filter(None, halts.values()))):
        return Stall("hang", [], is_certain=False)
    return Stall("crash", raised) if raised else None


def _late(lost: dict[int, Halt]) -> Stall | None:
    """Ranks that wait together fail together. One that fails much later in the same step was not there yet."""
    if not (
        first := min((halt for halt in lost.values() if halt.has_timed_out), key=attrgetter("seconds"), default=None)
    ):
        return None
    alike = {rank: halt for rank, halt in sorted(lost.items()) if halt.step == first.step}
    limit = first.seconds + LATE_SECONDS + (first.usual or 0.0)
    late = [rank for rank, halt in alike.items() if halt.seconds - first.still * halt.has_timed_out > limit]
    waits = [Wait(rank, halt.calls[-1], frozenset(late)) for rank, halt in alike.items() if rank not in late]
    return Stall("hang", late, waits, is_late=True) if late else None


def _raised(halts: dict[int, Halt]) -> list[int]:
    """The earliest first."""
    return sorted((rank for rank in halts if halts[rank].state == "raised"), key=lambda rank: _when(halts[rank]))


def _has_ended_in(mismatch: Mismatch, halts: dict[int, Halt]) -> bool:
    """A backend may abort on a mismatch, in whichever rank, and then nobody waits."""
    return any(call is halts[rank].calls[-1] for rank, call in (mismatch.usual | mismatch.odd).items())


def _when(halt: Halt | None) -> tuple[int, int]:
    return (halt.step or 0, PHASES.index(halt.phase)) if halt else (0, 0)


def _patience(halt: Halt) -> float:
    return halt.patience_at_end if halt.has_ended else halt.patience


def _is_stuck(halt: Halt) -> bool:
    if halt.state == "dumped":
        return halt.phase == "waiting"
    return halt.state == "raised" or (halt.state == "overdue" and halt.still >= _patience(halt))


def _is_seen_waiting(halt: Halt) -> bool:
    return halt.is_lost_contact or halt.phase == "waiting"


def _of_waits(halts: Halts, waits: dict[int, Wait]) -> Stall | None:
    ordered = sorted(waits.values(), key=lambda wait: (wait.call.step or 0, len(wait.missing), wait.rank))
    if not (first := next((wait for wait in ordered if not wait.missing <= waits.keys()), None)):
        return _of_cycle(halts, ordered)
    roots, ordered = sorted(first.missing - waits.keys()), [first, *(wait for wait in ordered if wait is not first)]
    waiters = [halt for wait in ordered if (halt := halts[wait.rank])]
    is_over = all(halt.has_ended for halt in halts.values() if halt)
    longest = max(waiters, key=attrgetter("still"))
    if dead := [rank for rank in roots if _is_dead(halts[rank], waiters, longest, is_over)]:
        return _dead(halts, dead, ordered)
    blamed = {rank: halt for rank in roots if (halt := halts[rank])}
    if all(halt.state == "overdue" for halt in waiters):  # none has failed
        blamed = _at_a_standstill(halts, blamed, longest)
    return Stall("hang", list(blamed), ordered) if blamed else None


def _at_a_standstill(halts: Halts, ranks: dict[int, Halt], waiter: Halt) -> dict[int, Halt]:
    """Those of the ranks that are neither at work nor waiting themselves.

    Reports are of different moments. A rank may wait, but not yet for its own patience. Or it has been waiting for one
    that now moves, and so is about to move too.
    """
    idle = {rank: halt for rank, halt in ranks.items() if not _is_at_work(halt, waiter)}
    waits = waits_of(halts, idle) if not all(map(_is_stuck, idle.values())) else {}
    moving = {call.group for halt in halts.values() if halt and _is_moving(halt, waiter) for call in halt.calls}
    return {
        rank: halt
        for rank, halt in idle.items()
        if rank not in waits and moving.isdisjoint(call.group for call in halt.calls)
    }


def _of_dumps(halts: Halts, waits: dict[int, Wait]) -> Stall:
    """A rank that has no dump is blamed only if none that has one is."""
    ordered = sorted(waits.values(), key=lambda wait: wait.rank)
    is_guess = any(halt and halt.is_guess for halt in halts.values())
    for has_dump in (True, False):
        roots = {rank for rank, halt in halts.items() if bool(halt) == has_dump and rank not in waits}
        if first := next((wait for wait in ordered if not roots.isdisjoint(wait.missing)), None):
            ordered.remove(first)
            return Stall("hang", sorted(roots & first.missing), [first, *ordered], is_certain=has_dump and not is_guess)
    cycle = _of_cycle(halts, ordered)
    return replace(cycle, is_certain=cycle.is_certain and not is_guess)


def _of_cycle(halts: Halts, waits: list[Wait]) -> Stall:
    """The earliest collective is the one that was skipped. Within a step, habit and then numbers say which."""
    crowds: dict[frozenset[int], int] = {}
    for wait in waits:
        crowds[wait.missing] = crowds.get(wait.missing, 0) + 1

    departed = {wait.rank for wait in waits if departs(halts[wait.rank], wait.call)}

    def earliness(wait: Wait) -> tuple[int, bool, bool, int]:
        return wait.call.step or 0, wait.rank in departed, departed.isdisjoint(wait.missing), -crowds[wait.missing]

    first, *others = sorted(waits, key=earliness)
    is_certain = all(earliness(wait) != earliness(first) for wait in others if wait.rank in first.missing)
    return Stall("hang", sorted(first.missing), [first, *others], is_certain=is_certain)


def _is_dead(halt: Halt | None, waiters: list[Halt], longest: Halt, is_over: bool) -> bool:
    """A rank that lives tells of a step that is overdue, and tells again as it grows older."""
    if not halt:
        return longest.still >= longest.patience_with_silence or is_over
    if halt.state not in ("running", "overdue"):
        return False
    if halt.has_ended:  # it had hung, if it stood still for about as long as they waited and that ended their wait
        has_hung = halt.still >= ENDED_SECONDS or any(waiter.has_timed_out for waiter in waiters)
        return not has_hung or longest.still > 2 * halt.still + ENDED_SECONDS
    return halt.state == "overdue" and longest.has_outwaited(halt)


def _is_moving(halt: Halt, waiter: Halt) -> bool:
    return not halt.has_ended and (halt.state == "running" or halt.still < STILL_SHARE * _patience(waiter))


def _is_at_work(halt: Halt, waiter: Halt) -> bool:
    if halt.state != "overdue":
        return halt.state == "running"
    if halt.work == "computing" and waiter.still < COMPUTING * _patience(waiter):
        return True
    return halt.work in ("compiling", "saving") or halt.still < STILL_SHARE * _patience(waiter)


def _dead(halts: Halts, ranks: list[int], waits: list[Wait]) -> Stall | None:
    """A launcher ends the others once one has died, so those that got least far count. Most at once is no death."""
    ranks = sorted(ranks, key=lambda rank: _when(halts[rank]))
    first = [rank for rank in ranks if _when(halts[rank]) == _when(halts[ranks[0]])]
    if 2 * len(ranks) > len(halts):
        ranks = first if 2 * len(first) <= len(halts) else []
    return Stall("dead_rank", ranks, waits) if ranks else None


def _outlived(halts: dict[int, Halt], gone: list[int]) -> Stall | None:
    """With no collective between them, the others have simply gone on."""
    closed = [halt.step or 0 for halt in halts.values() if halt.state == "closed"]
    step, uptime = max(((halt.step or 0, halt.uptime) for halt in halts.values()), default=(0, 0.0))
    dead = [
        rank
        for rank in gone
        if (halts[rank].step or 0) < step and (closed or uptime - halts[rank].uptime > OUTLIVED_SECONDS)
    ]
    return _dead(halts, dead, []) if dead else None
