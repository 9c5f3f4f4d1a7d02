"""One rank's calls, and what its own clock shows of how long it has waited."""

import json
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from dumpline.errors import BadFile
from dumpline.formats.flight.entries import Entry, entry_of, text_of
from dumpline.formats.places import MAX_RANK
from dumpline.model.halts import MESSAGES

MAX_ENTRIES, MAX_GROUPS, MAX_MEMBERS = 200_000, 10_000, 1_000_000
PATIENCE_SECONDS = 60.0
TIMEOUT_SHARE = 0.9
"""A timeout is not counted from quite the moment of the entry."""

_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, RecursionError)


class Call(NamedTuple):
    op: str
    group: str
    seq: int
    """A message's counts from the first in the dump that has its group, direction and peer."""
    dtype: str
    count: int | None  # type: ignore[assignment]
    peer: int | None
    source: str | None


@dataclass(slots=True)
class Trace:
    """A call goes by its order, which is its place in `calls`."""

    groups: dict[str, tuple[int, ...]]
    """The members of those that list them."""
    default_group: str | None = None
    calls: list[Call] = field(default_factory=list)
    pending: set[int] = field(default_factory=set)
    """The calls that had not ended."""
    batched: set[int] = field(default_factory=set)
    """Those of them that were launched together with the call before."""
    expired: dict[int, float] = field(default_factory=dict)
    """The calls that the next one followed only after their timeout, which is given."""
    shifted: set[str] = field(default_factory=set)
    """The groups whose messages were counted as collectives, and whose first calls are no longer there to count."""
    is_partial: bool = False
    """True if earlier calls were overwritten or left out."""
    knows_ends: bool = True
    """False with gloo, where a call that failed looks like one that ended."""
    waited: float = 0.0
    """At least this long."""
    is_overdue: bool = False
    is_active: bool = False
    """True if it is known to have called or ended something just before the dump."""


def trace_of(document: dict[str, Any], shared: dict[Call, Call]) -> Trace:
    """`shared` keeps one copy of the calls that ranks have in common. Raises BadFile."""
    trace, listed = Trace(_groups(document)), document.get("entries", [])
    entries = _entries(listed)
    trace.default_group = next((entry.group for entry in entries if entry.is_default_group), None)
    trace.knows_ends = any(entry.is_completed for entry in entries) or not any(entry.is_retired for entry in entries)
    if not entries:
        trace.is_partial = bool(document.get("pg_status"))
    elif "record_id" in listed[-1]:
        trace.is_partial = listed[-1]["record_id"] != len(entries) - 1
    else:
        trace.is_partial = entries[0].seq > 1
    states = _add_calls(trace, _launches(entries), _shifted(entries), shared)
    trace.batched = {order for order in trace.pending if order and states[order] is states[order - 1]}
    _add_times(trace, states)
    return trace


def _groups(document: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    try:
        configs, groups, total = document.get("pg_config") or {}, {}, 0
        for name, config in configs.items():
            ranks = config["ranks"] if isinstance(config, dict) else config
            members = _members(ranks) if isinstance(ranks, str) else _checked(ranks)
            if (total := total + len(members)) > MAX_MEMBERS or len(configs) > MAX_GROUPS:
                raise BadFile(f"has over {MAX_GROUPS:,} process groups, or over {MAX_MEMBERS:,} members in them")
            if members:
                groups[text_of(name)] = members
    except _MALFORMED:
        raise BadFile(f"has a pg_config that doesn't list each group's ranks, from 0 to {MAX_RANK:,}") from None
    return groups


@lru_cache(maxsize=256)
def _members(text: str) -> tuple[int, ...]:
    return _checked(json.loads(text))


def _checked(ranks: list[int]) -> tuple[int, ...]:
    if not all(type(rank) is int and 0 <= rank <= MAX_RANK for rank in ranks):
        raise ValueError
    return tuple(ranks)


def _entries(listed: object) -> list[Entry]:
    if not isinstance(listed, list) or len(listed) > MAX_ENTRIES:
        raise BadFile(f"has entries that are not a list of at most {MAX_ENTRIES:,}")
    entries: list[Entry] = []
    sources: dict[tuple[object, ...], str | None] = {}
    try:
        for fields in listed:
            entries.append(entry_of(fields, sources))
    except _MALFORMED as error:
        fault = f"has no {error}" if isinstance(error, KeyError) else "has a field of the wrong type or range"
        raise BadFile(f"is damaged: entry {len(entries):,} {fault}") from None
    return entries


def _launches(entries: list[Entry]) -> list[tuple[Entry, Entry]]:
    """Each call, with the entry that has its state. Coalesced collectives are one call, and messages one each."""
    launches: list[tuple[Entry, Entry]] = []
    batches: dict[tuple[object, ...], list[int]] = {}
    seen: set[str] = set()
    for entry in entries:
        batch = batches.setdefault((entry.group, entry.seq, entry.message_seq), [])
        if entry.ends_batch and (batch or entry.group not in seen):  # the buffer may begin at a batch's end
            for order in batch:
                launches[order] = launches[order][0]._replace(dtype="", count=None), entry
            batch.clear()
        elif entry.op in MESSAGES or not batch or launches[batch[-1]][0].op in MESSAGES:
            batch += [] if entry.is_completed or entry.is_retired else [len(launches)]
            launches.append((entry, entry))
        seen.add(entry.group)
    return launches


def _shifted(entries: list[Entry]) -> set[str]:
    """Older versions count a message, or a batch of them, as a collective. A group's ranks then count differently."""
    last: dict[str, int] = {}
    shifted = set()
    for entry in entries:
        if entry.op in MESSAGES and (entry.message_seq is None or entry.seq > last.get(entry.group, entry.seq)):
            shifted.add(entry.group)
        last[entry.group] = entry.seq
    return shifted


def _add_calls(
    trace: Trace, launches: list[tuple[Entry, Entry]], shifted: set[str], shared: dict[Call, Call]
) -> list[Entry]:
    """Returns the entry that has each call's state."""
    counts, states = Counter[object](), []
    trace.shifted = shifted if trace.is_partial else set()
    for entry, state in launches:
        seq, peer = entry.seq, None
        if entry.op in MESSAGES:
            members = trace.groups.get(entry.group) or range((MAX_RANK + 1) * entry.is_default_group)
            if entry.peer is None or entry.peer >= len(members):
                continue
            peer = members[entry.peer]
        if peer is not None or entry.group in shifted:
            key = entry.group if peer is None else (entry.group, entry.op, peer)
            seq = counts[key] = counts[key] + 1
        if not (state.is_completed if trace.knows_ends else state.is_retired):
            trace.pending.add(len(trace.calls))
        call = Call(entry.op, entry.group, seq, entry.dtype, entry.count, peer, entry.source)
        trace.calls.append(shared.setdefault(call, call))
        states.append(state)
    return states


def _add_times(trace: Trace, states: list[Entry]) -> None:
    """A dump doesn't say when it was taken. But a call that is not retired is looked at only by the dump itself."""
    if not trace.knows_ends:
        for order, (state, after) in enumerate(pairwise(states)):
            if after.created - state.created >= TIMEOUT_SHARE * state.timeout:
                trace.expired[order] = state.timeout
        return
    taken = max((state.discovered for state in states if not state.is_retired), default=0.0)
    ended = max((order for order, state in enumerate(states) if state.is_completed and state.is_retired), default=-1)
    if (head := min((order for order in trace.pending if order > ended), default=None)) is not None:
        first = states[head]
        trace.waited = max(0.0, max(taken, states[-1].created) - first.created) if first.created else 0.0
        trace.is_overdue = trace.waited >= min(PATIENCE_SECONDS, TIMEOUT_SHARE * first.timeout)
    trace.is_overdue |= any(states[order].is_retired for order in trace.pending)  # the watchdog has given it up
    trace.is_active = bool(taken) and not trace.is_overdue
