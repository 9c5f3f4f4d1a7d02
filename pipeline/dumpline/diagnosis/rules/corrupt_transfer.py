"""Tensors that arrive with other values than they were sent with."""

import itertools
from dataclasses import dataclass, field

from dumpline.diagnosis.evidence import to_json, with_spread
from dumpline.diagnosis.rule import LOOP, Candidate, Rule, Step
from dumpline.model.observations import Transfer
from dumpline.model.spans import describe, to_spans
from dumpline.model.topology import Group
from dumpline.model.verdict import Finding

TRIED_STEPS = 3
"""In this many of a channel's first steps, it is checked that both ends count its messages in the same step."""
MAX_CHANNELS = 4_096

_Seen = tuple[int, Transfer]


@dataclass(frozen=True, slots=True)
class Evidence:
    op_type: str
    senders: list[int]
    sent: str
    received: str
    """Each is a dtype and a checksum."""
    count: int


@dataclass(slots=True)
class Channel:
    """The messages from one rank to another, or one group's collectives of one type."""

    steps: int = 0
    is_trusted: bool = True
    sent: list[int] = field(default_factory=list)
    unmatched: list[int] = field(default_factory=list)
    """These two are the last step's checksums."""
    finding: Finding | None = None

    def update(self, sent: list[int], unmatched: list[int]) -> None:
        if self.steps < TRIED_STEPS:
            self.is_trusted &= {*unmatched}.isdisjoint(self.sent) and {*sent}.isdisjoint(self.unmatched)
        self.steps += 1
        self.sent, self.unmatched = (sent, unmatched) if self.steps < TRIED_STEPS else ([], [])


@dataclass
class CorruptTransfer(Rule[None, None, None]):
    """What a rank receives from a send, a broadcast or an all-gather is not, bit for bit, what was sent. This is a
    fault.

    **Why it matters.** The ranks go on with wrong values, and nothing raises. The cause is a buffer that is written
    while it is in flight, a receiver that expects another dtype, or bad hardware.

    **Stays silent** for casts and compression before the send, and for messages that the two ends count in different
    steps. It checks the job's own calls and a pipeline's, up to 32 for each peer in a detailed step. It doesn't check
    reductions, whose rounding may differ, nor the traffic of DDP and FSDP.

    **Try** to wait for a send before you write to its buffer, and send contiguous tensors of the receiver's dtype. If
    that is not it, test the network and both devices.

    **Evidence.** `rank` received it from `senders`, in a call of `op_type` with `count` elements. `sent` and `received`
    each have a dtype and a checksum.
    """

    name = "corrupt_transfer"
    kinds = ("corrupt_transfer",)
    version = 1
    needs = (LOOP,)
    absorbs = ("divergence", "exploding_values", "spike")

    channels: dict[str, Channel] = field(default_factory=dict)

    def update(self, step: Step[None, None, None]) -> None:
        whole = {rank.rank for rank in step.ranks if rank.is_whole}
        for key, (members, seen) in _by_channel(step.observed(Transfer)).items():
            present = {rank for rank, _ in seen}
            if not (present <= whole and len(present) > 1) or (
                key not in self.channels and len(self.channels) >= MAX_CHANNELS
            ):
                continue
            channel = self.channels.setdefault(key, Channel())
            pairs = _messages(seen) if seen[0][1].peer is not None else _collectives(seen, members)
            if pairs is None:
                channel.is_trusted &= channel.steps >= TRIED_STEPS
                continue
            wrong = [(senders, got) for senders, got in pairs if _content(senders) != (got[1].dtype, got[1].received)]
            channel.update([_content(senders)[1] for senders, _ in pairs], [got[1].received or 0 for _, got in wrong])
            if wrong and not channel.finding:
                channel.finding = _finding(step.number, *wrong[0])

    def findings(self) -> list[Candidate]:
        """Until a second step, a message of the step before looks the same."""
        found = (one.finding for one in self.channels.values() if one.finding and one.is_trusted and one.steps > 1)
        return list(map(Candidate, sorted(found, key=lambda finding: (finding.step, finding.rank))[:1]))

    def regroup(self) -> None:
        self.channels = {key: channel for key, channel in self.channels.items() if channel.finding}


def _by_channel(transfers: list[_Seen]) -> dict[str, tuple[list[int], list[_Seen]]]:
    """Each with the ranks of its group."""
    channels: dict[str, tuple[list[int], list[_Seen]]] = {}
    for rank, seen in transfers:
        if not (group := Group.parse(seen.group)) or (seen.op_type == "Receive" and seen.peer is None):
            continue
        ends = (rank, seen.peer) if seen.op_type == "Send" else (seen.peer, rank)
        key = f"{seen.group} {ends}" if seen.peer is not None else f"{seen.group} {group.first(rank)} {seen.op_type}"
        if key not in channels:
            channels[key] = group.members(rank) if seen.op_type == "AllGather" else [], []
        channels[key][1].append((rank, seen))
    return channels


def _content(senders: list[_Seen]) -> tuple[str, int]:
    return senders[0][1].dtype, sum(seen.given or 0 for _, seen in senders) % 2**32


def _messages(seen: list[_Seen]) -> list[tuple[list[_Seen], _Seen]] | None:
    """Each message with its sender. Tags can change their order, so those that agree are paired first."""
    sends, receives = ([one for one in seen if one[1].op_type == op_type] for op_type in ("Send", "Receive"))
    if sorted(one.count for _, one in sends) != sorted(one.count for _, one in receives):
        return None
    pairs = []
    for got in sorted(
        (one for one in receives if one[1].received is not None), key=lambda got: not _sender_of(got, sends)
    ):
        sent = _sender_of(got, sends) or next(one for one in sends if one[1].count == got[1].count)
        sends.remove(sent)
        pairs.append(([sent], got))
    return pairs


def _sender_of(got: _Seen, sends: list[_Seen]) -> _Seen | None:
    return next((one for one in sends if (one[1].given, one[1].count) == (got[1].received, got[1].count)), None)


def _collectives(seen: list[_Seen], members: list[int]) -> list[tuple[list[_Seen], _Seen]] | None:
    """A gather needs all of its `members`."""
    by_rank = [list(own) for _, own in itertools.groupby(seen, lambda one: one[0])]
    if len({len(own) for own in by_rank}) > 1:
        return None
    pairs: list[tuple[list[_Seen], _Seen]] = []
    for call in zip(*by_rank, strict=True):
        senders = [one for one in call if one[1].given is not None]
        if len(senders) == (len(members) or 1) and (members or len({one.count for _, one in call}) == 1):
            pairs += [(senders, got) for got in call if got[1].received is not None]
    return pairs


def _finding(step: int, senders: list[_Seen], got: _Seen) -> Finding:
    (rank, seen), (dtype, checksum), ranks = got, _content(senders), [rank for rank, _ in senders]
    summary = f"Rank {rank} received other values than {describe('rank', to_spans(ranks))} sent, in {seen.op_type}"
    if dtype != seen.dtype:
        summary += f": it takes {dtype} for {seen.dtype}. Give both ends the same dtype"
    else:
        summary += (
            f" of {seen.count:,} {dtype}. Look for a write to either buffer before the wait, or else test the hardware"
        )
    evidence = Evidence(
        seen.op_type, ranks, f"{dtype} {checksum:08x}", f"{seen.dtype} {seen.received or 0:08x}", seen.count
    )
    found = Finding("corrupt_transfer", "fault", rank, step, seen.node, seen.source, summary, to_json(evidence))
    return with_spread(found, ranks=[rank], last_step=step)
