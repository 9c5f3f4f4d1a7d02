"""Take checksums of what the job's own messages, broadcasts and gathers give and get."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from dumpline.capture.pytorch.collectives import Collective
from dumpline.capture.pytorch.observers.observer import JobView, Observer, plain
from dumpline.capture.pytorch.tensors import as_integers
from dumpline.model.observations import Observation, Transfer

MAX_TRANSFERS = 32
"""Where a step has more with one peer or in one group, it notes none of those."""
MAX_CHANNELS = 8

_CHECKED = ("Send", "Receive", "Broadcast", "AllGather")


@dataclass(slots=True)
class _Pending:
    seen: Transfer
    given: Tensor | None
    received: Tensor | None = None


class Transfers(Observer):
    def __init__(self, job: JobView) -> None:
        super().__init__(job)
        self._channels: dict[tuple[str, str, int | None], list[_Pending]] = {}

    def note_collective(self, collective: Collective) -> None:
        op_type, attributes = collective.op_type, collective.attributes
        if op_type not in _CHECKED or collective.caller not in ("job", "schedule"):
            return
        tensors = collective.given or collective.received
        if not attributes["operator"].startswith("c10d.") or not tensors or any(plain(one) is None for one in tensors):
            return
        peer = torch.distributed.get_rank() + attributes["peer"] if "peer" in attributes else None
        channel = self._channels.setdefault((op_type, attributes["group"], peer), [])
        if len(channel) > MAX_TRANSFERS or any(tensor.is_complex() for tensor in tensors):
            return
        dtype, count = str(tensors[0].dtype).removeprefix("torch."), sum(tensor.numel() for tensor in tensors)
        seen = Transfer(op_type, attributes["group"], peer, dtype, count, None, None, self._node, self.job.source())
        channel.append(pending := _Pending(seen, _checksum(collective.given, op_type)))
        if collective.received and not (op_type == "Broadcast" and collective.given):
            collective.on_arrival = partial(self.job.guard, self._note_arrival, pending, list(collective.received))

    def end_step(self) -> Iterator[Observation]:
        channels, self._channels = list(self._channels.values()), {}
        for channel in [channel for channel in channels if len(channel) <= MAX_TRANSFERS][:MAX_CHANNELS]:
            for pending in channel:
                given, received = (
                    None if one is None else int(one) % 2**32 for one in (pending.given, pending.received)
                )
                yield replace(pending.seen, given=given, received=received)

    @property
    def _node(self) -> str:
        return self.job.modules[-1].name if self.job.modules else "loop"

    def _note_arrival(self, pending: _Pending, tensors: list[Tensor]) -> None:
        pending.received = _checksum(tensors, pending.seen.op_type)


def _checksum(tensors: list[Tensor], op_type: str) -> Tensor | None:
    """It is a sum of the bits as integers, which is exact on any device. A gather's parts add up to the whole's."""
    sums = []
    for tensor in tensors:
        bits = tensor.detach().reshape(-1)
        bits = bits.contiguous().view(torch.int32) if bits.itemsize > 4 else as_integers(bits)
        sums += [bits.sum()] if op_type == "AllGather" else [bits.sum(), 2 * bits[: len(bits) // 2].sum()]
    return torch.stack(sums).sum() if sums else None
