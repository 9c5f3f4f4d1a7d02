"""Whether the dumps show a job that has stopped. Those of one that runs have unfinished calls too."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from dumpline.formats.flight.lanes import Lane, Traces, align_messages, is_counted, lanes_of
from dumpline.formats.flight.traces import Trace

LATE_CALLS = 4
"""With gloo, a mismatch has stopped the job if some rank has made at most this many calls since."""

_MEETINGS = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "barrier")
"""No rank can end one of these before all have entered it."""


@dataclass(frozen=True, slots=True)
class Standing:
    lanes: list[Lane]
    has_stopped: bool
    is_guess: bool


def standing_of(traces: Traces, world: Sequence[int], suspects: Collection[int]) -> Standing:
    """`suspects` are the ranks with no dump that may be blamed. Cuts each trace to the calls that it had reached."""
    lanes = lanes_of(traces, world)
    for lane in lanes:
        if not is_counted(lane, traces):
            align_messages(lane, traces)
    repeats = [_infer_failures(lane, traces) for lane in lanes]
    if sum(map(_drop_queued, traces.values())):
        lanes = lanes_of(traces, world)
    if any(_has_stopped_at_mismatch(lane, traces) for lane in lanes):
        return Standing(lanes, True, False)

    blocked = {rank for lane in lanes for rank in _blocked(lane, traces, suspects)}
    waiting = {rank for rank, trace in traces.items() if trace.pending}
    is_whole = len(traces) == len(world)
    if is_overdue := any(trace.is_overdue for trace in traces.values()):
        has_stopped = bool(blocked) or len(waiting) == len(world) > 1
    else:
        has_moved = any(repeats) or any(trace.is_active for trace in traces.values())
        has_moved = has_moved or any(_is_of_different_moments(lane, traces) for lane in lanes)
        has_stopped = bool(blocked) and blocked == waiting and not has_moved
    is_guess = (
        not (is_whole or suspects)
        or any(trace.shifted or not (trace.knows_ends or is_overdue) for trace in traces.values())
        or any(not is_counted(lane, traces) and _blocked(lane, traces, suspects) for lane in lanes)
    )
    return Standing(lanes, has_stopped, is_guess)


def _infer_failures(lane: Lane, traces: Traces) -> bool:
    """With gloo, takes the calls that another rank never entered to have failed.

    Returns True if a rank has come round to the first of them again, as it could not have had that one failed.
    """
    least, has_moved = lane.least(traces), False
    for rank, own in lane.orders.items():
        trace = traces[rank]
        if trace.knows_ends or not (ahead := [order for order in own if trace.calls[order].seq > least]):
            continue
        trace.pending.update(ahead)
        if ahead[0] in trace.expired:
            trace.is_overdue, trace.waited = True, trace.expired[ahead[0]]
        first, *later = (trace.calls[order]._replace(seq=0) for order in ahead)
        has_moved |= first in later
    return has_moved


def _drop_queued(trace: Trace) -> bool:
    """The host runs hundreds of calls ahead of its device, which has not reached those behind the one that it is in.

    Returns True if it had any.
    """
    end = len(trace.calls)
    while end - 1 in trace.pending and end - 2 in trace.pending:
        end -= 1
    while end in trace.batched:
        end += 1
    if is_ahead := end < len(trace.calls):
        trace.pending -= set(range(end, len(trace.calls)))
        del trace.calls[end:]
    return is_ahead


def _has_stopped_at_mismatch(lane: Lane, traces: Traces) -> bool:
    if (seq := lane.mismatch(traces)) is None:
        return False
    return any(
        order in trace.pending or (not trace.knows_ends and len(trace.calls) - 1 - order <= LATE_CALLS)
        for rank, own in lane.orders.items()
        for order in own
        if (trace := traces[rank]).calls[order].seq == seq
    )


def _blocked(lane: Lane, traces: Traces, suspects: Collection[int]) -> list[int]:
    """The ranks that are in a call which some other has not reached."""
    reached = min((lane.last(traces, rank) for rank in lane.ranks if rank in traces or rank in suspects), default=0)
    return [
        rank
        for rank, own in lane.orders.items()
        if own[-1] in traces[rank].pending and lane.last(traces, rank) > reached
    ]


def _is_of_different_moments(lane: Lane, traces: Traces) -> bool:
    """True if one dump has a call as ended that cannot end without a rank whose dump has not reached it."""
    least = lane.least(traces)
    meetings = ("recv",) * is_counted(lane, traces) if lane.is_messages else _MEETINGS
    return any(
        call.op in meetings and order not in traces[rank].pending
        for rank, own in lane.orders.items()
        for order in own
        if (call := traces[rank].calls[order]).seq > least
    )
