"""Who waits for whom, from the collectives that each rank has entered."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from dumpline.model.halts import Entered, Halt, Halts
from dumpline.model.topology import Group

_Calls = dict[int, list[Entered]]
"""By rank, in order."""


class Wait(NamedTuple):
    rank: int
    call: Entered
    missing: frozenset[int]
    """The ranks that have not entered it."""


class Mismatch(NamedTuple):
    """Ranks have entered one collective in different ways."""

    usual: dict[int, Entered]
    odd: dict[int, Entered]
    is_certain: bool
    """False if nothing shows which of the two sides is the odd one."""


def waits_of(halts: Halts, ranks: Collection[int]) -> dict[int, Wait]:
    """For each of those ranks that is ahead of another, the first call that it is ahead by."""
    waits = [*_in_collectives(halts, ranks), *_in_messages(halts, ranks)]
    return {wait.rank: wait for wait in sorted(waits, key=lambda wait: -wait.call.order)}


def mismatch_of(halts: Halts) -> Mismatch | None:
    """The earliest."""
    found = []
    for calls in _groups(halts).values():
        by_seq: dict[int, dict[tuple[object, ...], dict[int, Entered]]] = {}
        for rank, call in ((rank, call) for rank, own in calls.items() for call in own):
            by_seq.setdefault(call.seq, {}).setdefault((call.op, call.dtype, call.count), {})[rank] = call
        if differing := [seq for seq, ways in by_seq.items() if len(ways) > 1 and _clash(list(ways))]:
            found.append(_sides(halts, list(by_seq[min(differing)].values())))
    return min(found, key=lambda mismatch: min(call.step or 0 for call in mismatch.usual.values()), default=None)


def departs(halt: Halt | None, call: Entered) -> bool:
    """True if the rank had never followed its previous call with one like this, and had with another."""
    calls = {one.order: one for one in halt.calls} if halt else {}
    if not (before := calls.get(call.order - 1)):
        return False
    pairs = ((one, calls.get(order + 1)) for order, one in calls.items() if order < before.order)
    followers = {_kind(after) for one, after in pairs if after and _kind(one) == _kind(before)}
    return bool(followers) and _kind(call) not in followers


def _kind(call: Entered) -> tuple[object, ...]:
    return call.op, call.group, call.dtype, call.count, call.peer


def _clash(ways: list[tuple[Any, ...]]) -> bool:
    """A size that one form of an operator doesn't state differs from none."""
    return len({op for op, _, _ in ways}) > 1 or len({way for way in ways if way[2] is not None}) > 1


def _groups(halts: Halts) -> dict[tuple[str, int], _Calls]:
    """By name and lowest rank. Each has all of its ranks that have a halt, with or without calls."""
    groups: dict[tuple[str, int], _Calls] = {}
    for rank, halt in halts.items():
        by_name: dict[str, list[Entered]] = {}
        for call in (call for call in (halt.calls if halt else ()) if call.peer is None):
            by_name.setdefault(call.group, []).append(call)
        for name, calls in by_name.items():
            group = Group.parse(calls[0].members)
            if (key := (name, group.first(rank) if group else 0)) not in groups:
                groups[key] = {member: [] for member in _members(group, rank, len(halts)) if halts.get(member)}
            groups[key][rank] = calls
    return groups


def _members(group: Group | None, rank: int, known: int) -> list[int]:
    """A damaged file could name a group of any size."""
    size = math.prod(size for size, _ in group.axes) if group else 0
    return group.members(rank) if group and size <= max(1 << 17, known) else []


def _in_collectives(halts: Halts, ranks: Collection[int]) -> Iterator[Wait]:
    unheard = {rank for rank, halt in halts.items() if not halt}
    for (_, first), calls in _groups(halts).items():
        (least, behind), group = _furthest_behind(calls), Group.parse(next(filter(None, calls.values()))[0].members)
        silent = frozenset(rank for rank in unheard if group and group.first(rank) == first)
        for rank in (rank for rank, own in calls.items() if own and rank in ranks):
            if rank not in behind:
                ahead = [call for call in calls[rank] if call.seq > least]
                yield Wait(rank, ahead[0] if least >= 0 else ahead[-1], behind)
            elif silent and (halt := halts[rank]) and calls[rank][-1] is halt.calls[-1]:
                yield Wait(rank, calls[rank][-1], silent)


def _furthest_behind(calls: _Calls) -> tuple[int, frozenset[int]]:
    """The last call that they entered, or -1, and their ranks."""
    reached = {rank: own[-1].seq if own else -1 for rank, own in calls.items()}
    least = min(reached.values())
    return least, frozenset(rank for rank, seq in reached.items() if seq == least)


def _in_messages(halts: Halts, ranks: Collection[int]) -> Iterator[Wait]:
    counts = Counter[tuple[object, ...]]()
    for rank, halt in halts.items():
        for call in (call for call in (halt.calls if halt else ()) if call.peer is not None):
            counts[call.group, rank, call.op, call.peer] = call.seq
    for rank in ranks:
        for call in (call for call in getattr(halts[rank], "calls", ()) if call.op in ("send", "recv")):
            takes_any = counts[call.group, call.peer, "recv_any", call.peer]
            other = counts[call.group, call.peer, "recv" if call.op == "send" else "send", rank]
            is_known = halts.get(call.peer) or call is getattr(halts[rank], "calls", [None])[-1]
            if call.peer in halts and call.seq > other and is_known and not (takes_any and call.op == "send"):
                yield Wait(rank, call, frozenset([call.peer]))


def _sides(halts: Halts, sides: list[dict[int, Entered]]) -> Mismatch:
    """The odd side is the smaller, else the one that has left its habit, else the one in a later step."""

    def usualness(side: dict[int, Entered]) -> tuple[int, bool, int]:
        rank, call = next(iter(side.items()))
        return len(side), not departs(halts[rank], call), -(call.step or 0)

    usual, *others = sorted(sides, key=usualness, reverse=True)
    return Mismatch(usual, others[-1], usualness(usual) != usualness(others[-1]))
