"""The calls that ranks must make alike: a group's collectives, or the messages from one rank to another."""

from array import array
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from dumpline.formats.flight.traces import Call, Trace

Traces = Mapping[int, Trace]


@dataclass(slots=True)
class Lane:
    members: Sequence[int]
    """Empty if unknown."""
    is_messages: bool
    orders: "dict[int, array[int]]" = field(default_factory=dict)
    """Of the calls of each rank that has any."""

    @property
    def ranks(self) -> Collection[int]:
        return self.members or self.orders.keys()

    def last(self, traces: Traces, rank: int) -> int:
        """The `seq` that a rank has reached."""
        return traces[rank].calls[own[-1]].seq if (own := self.orders.get(rank)) else 0

    def least(self, traces: Traces) -> int:
        """The `seq` that all have reached, of the ranks whose dumps show it."""
        known = (rank for rank in self.ranks if rank in traces and (rank in self.orders or not traces[rank].is_partial))
        return min((self.last(traces, rank) for rank in known), default=0)

    def mismatch(self, traces: Traces) -> int | None:
        """The first `seq` that ranks have entered in different ways."""
        if self.is_messages:
            return None
        by_seq: dict[int, list[Call]] = {}
        for call in {traces[rank].calls[order] for rank, own in self.orders.items() for order in own}:
            by_seq.setdefault(call.seq, []).append(call)
        return min((seq for seq, calls in by_seq.items() if len(calls) > 1 and _differ(calls)), default=None)


def _differ(calls: list[Call]) -> bool:
    sizes = {(call.dtype, call.count) for call in calls if call.count is not None}
    return len(sizes) > 1 or len({call.op for call in calls}) > 1


def lanes_of(traces: Traces, world: Sequence[int]) -> list[Lane]:
    """A group whose collectives cannot be numbered has none for them."""
    shifted = {group for trace in traces.values() for group in trace.shifted}
    lanes: dict[tuple[object, ...], Lane] = {}
    for rank, trace in traces.items():
        own: dict[tuple[str, str, int | None], array[int]] = {}
        for order, call in enumerate(trace.calls):
            if (key := (call.group, "" if call.peer is None else call.op, call.peer)) not in own:
                own[key] = array("I")
            own[key].append(order)
        for (group, op, peer), orders in own.items():
            if peer is not None:
                pair = (rank, peer) if op == "send" else (peer, rank)
                lanes.setdefault((group, *pair), Lane(pair, True)).orders[rank] = orders
            elif group not in shifted:
                members = trace.groups.get(group) or (world if group == trace.default_group else ())
                lanes.setdefault((group, *members[:1]), Lane(members, False)).orders[rank] = orders
    return list(lanes.values())


def is_counted(lane: Lane, traces: Traces) -> bool:
    """PyTorch has no number for the messages of one pair. They can be counted only if both dumps have all."""
    return not lane.is_messages or not any(traces[rank].is_partial for rank in lane.members if rank in traces)


def align_messages(lane: Lane, traces: Traces) -> None:
    """Takes it that as many have ended on the one side as on the other."""
    ended = {rank: sum(order not in traces[rank].pending for order in own) for rank, own in lane.orders.items()}
    for rank, own in lane.orders.items():
        if shift := max(ended.values()) - ended[rank]:
            calls = traces[rank].calls
            for order in own:
                calls[order] = calls[order]._replace(seq=calls[order].seq + shift)
