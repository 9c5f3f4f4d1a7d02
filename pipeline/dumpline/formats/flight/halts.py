"""Each rank's halt, with the few of its calls that the rules need."""

from dumpline.formats.flight.lanes import Lane, Traces
from dumpline.formats.flight.standstill import Standing
from dumpline.formats.flight.traces import Call, Trace
from dumpline.model.halts import Entered, Halt
from dumpline.model.topology import Group

LAST_CALLS, MAX_HABITS = 2, 3


def halts_of(traces: Traces, standing: Standing) -> dict[int, Halt]:
    if not standing.has_stopped:
        return dict.fromkeys(traces, Halt("dumped"))
    kept: dict[int, set[int]] = {rank: set() for rank in traces}
    spellings: dict[int, dict[str, str]] = {rank: {} for rank in traces}
    turns: dict[int, list[int]] = {rank: [] for rank in traces}
    for lane in standing.lanes:
        members = str(Group.of(lane.members)) if lane.members and not lane.is_messages else ""
        least, mismatch, is_comparable = lane.least(traces), lane.mismatch(traces), _is_comparable(lane, traces)
        for rank, own in lane.orders.items():
            trace = traces[rank]
            odd = [order for order in own if trace.calls[order].seq == mismatch][:1]
            pending = [order for order in own if order in trace.pending]
            turns[rank] += odd + pending[:1]
            kept[rank].update(odd, pending[:1], pending[-1:])
            if is_comparable or not trace.pending:
                kept[rank].update(own[-LAST_CALLS:], [order for order in own if trace.calls[order].seq > least][:1])
            if members:
                spellings[rank][trace.calls[own[0]].group] = members
    halts = {}
    for rank, trace in traces.items():
        orders = kept[rank].union(_habits(trace, min(turns[rank], default=0), kept[rank]))
        halts[rank] = Halt(
            "dumped",
            phase="waiting" if turns[rank] else "unrecorded",
            calls=[_entered(trace.calls[order], order, spellings[rank]) for order in sorted(orders)],
            still=trace.waited,
            is_guess=standing.is_guess,
        )
    return halts


def _is_comparable(lane: Lane, traces: Traces) -> bool:
    """False if a rank's calls have all been overwritten. The calls that others have ended would look like waits."""
    return all(rank in lane.orders or rank not in traces or not traces[rank].is_partial for rank in lane.ranks)


def _habits(trace: Trace, order: int, kept: set[int]) -> list[int]:
    """The call before that one, and what had followed its like before. They show which side has left its habit."""
    if not order:
        return []
    before = _kind(trace.calls[order - 1])
    followers = {_kind(trace.calls[at]): at for at in range(1, order - 1) if _kind(trace.calls[at - 1]) == before}
    same = followers.get(_kind(trace.calls[order]))
    pairs = [same] if same else list(followers.values())[-MAX_HABITS:]
    # One that is the last of its lane in the halt would be taken for as far as the rank has got.
    lasts = {_lane(trace.calls[at]): at for at in sorted(kept)}
    return [at for at in (order - 1, *pairs, *(at - 1 for at in pairs)) if at < lasts.get(_lane(trace.calls[at]), 0)]


def _lane(call: Call) -> tuple[object, ...]:
    return call.group, call.peer, call.peer is not None and call.op


def _kind(call: Call) -> tuple[object, ...]:
    return call.op, call.group, call.dtype, call.count, call.peer


def _entered(call: Call, order: int, spellings: dict[str, str]) -> Entered:
    op, group, seq, dtype, count, peer, source = call
    return Entered(op, group, spellings.get(group, ""), seq, order, None, dtype, count, peer, source)
