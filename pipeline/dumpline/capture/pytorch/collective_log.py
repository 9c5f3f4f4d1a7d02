"""Put each collective that the job enters into the pulse, and time its waits. This goes on in every step."""

import contextlib
import itertools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from torch import distributed

from dumpline.capture.call_stacks import CallStacks
from dumpline.capture.pulse import Pulse
from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.collectives import FORMS, group_name, is_from_reducer
from dumpline.capture.pytorch.tensors import tensors_in
from dumpline.graph.stacks import pack_stack, user_frame
from dumpline.model.halts import Entered

BARRIERS = ("c10d::barrier", "c10d::monitored_barrier_")

_OPS = {
    "AllReduce": "all_reduce",
    "AllGather": "all_gather",
    "ReduceScatter": "reduce_scatter",
    "AllToAll": "all_to_all",
    "Broadcast": "broadcast",
    "Reduce": "reduce",
    "Gather": "gather",
    "Scatter": "scatter",
    "Send": "send",
    "Receive": "recv",
}
_EVEN = (
    "c10d::allreduce_",
    "c10d::broadcast_",
    "c10d::reduce_",
    "c10d::_allgather_base_",
    "c10d::_reduce_scatter_base_",
)
"""Every rank must give these the same number of elements."""


class CollectiveLog:
    """It counts from the group's own count, so that it doesn't matter where each rank starts its recorder."""

    def __init__(self, pulse: Pulse, call_stacks: CallStacks, add_wait: Callable[[float], None]) -> None:
        self._pulse, self._call_stacks, self._add_wait = pulse, call_stacks, add_wait
        self._groups: dict[str, tuple[list[int], str]] = {}
        self._counts: dict[object, int] = {}
        self._sources: dict[int, str | None] = {}
        self._order, self._lock, self._trainer = itertools.count(), threading.Lock(), threading.get_ident()
        self._reduced: float | None = None
        """This is when DDP last began to reduce a bucket. It waits for them in C++, at the end of backward."""

    def note(self, name: str, operator: Any, args: Any) -> None:
        """Nothing that goes wrong here reaches the job."""
        with contextlib.suppress(Exception), self._lock, private.DisableTorchFunction():
            names = (argument.name for argument in operator._schema.arguments)
            self._note(name, dict(zip(names, args, strict=False)))

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        is_trainer = threading.get_ident() == self._trainer or private.current_graph_task_id() != -1
        if not is_trainer or (phase := self._pulse.phase) == "waiting":
            yield
            return
        began = time.perf_counter()
        self._pulse.enter("waiting")
        try:
            yield
        finally:
            self._add_wait(time.perf_counter() - began)
        self._pulse.enter(phase)

    def end_backward(self) -> None:
        if self._reduced is not None:
            self._add_wait(time.perf_counter() - self._reduced)
        self._reduced = None

    def _note(self, name: str, arguments: dict[str, Any]) -> None:
        first, *others = tensors_in(next(iter(arguments.values())))
        if first.is_meta:
            return
        group = distributed.ProcessGroup.unbox(arguments["process_group"])
        if (known := self._groups.get(group.group_name)) is None:
            ranks = distributed.get_process_group_ranks(group)
            known = self._groups[group.group_name] = ranks, group_name(tuple(ranks))
            self._counts[group.group_name] = _count_of(group)
        op = "barrier" if name in BARRIERS else _OPS[FORMS[name].op_type]
        if op == "recv" and "src" not in arguments:  # from any rank, so that no peer's messages can be counted
            op, peer = "recv_any", distributed.get_rank()
        else:
            peer = known[0][arguments["dst" if op == "send" else "src"]] if op in ("send", "recv") else None
        key = group.group_name if peer is None else (group.group_name, op, peer)
        seq = self._counts[key] = self._counts.get(key, 0) + 1
        is_even = name in _EVEN
        dtype = str(first.dtype).removeprefix("torch.") if is_even else ""
        count = sum(tensor.numel() for tensor in (first, *others)) if is_even else None
        called = op, group.group_name, known[1], seq, next(self._order), self._pulse.step
        self._pulse.note_call(Entered(*called, dtype, count, peer, self._source()))
        if op == "all_reduce" and self._pulse.phase == "backward" and is_from_reducer(sys._getframe(3)):
            self._reduced = time.perf_counter()

    def _source(self) -> str | None:
        """A device's backward pass has a thread of its own, with none of the job's code."""
        stack = self._call_stacks.of(sys._getframe())
        if stack < 0:
            stack = self._call_stacks.of(sys._current_frames().get(self._trainer))
        if stack not in self._sources:
            frame = user_frame(pack_stack(self._call_stacks.frames(stack)))
            self._sources[stack] = str(frame) if frame else None
        return self._sources[stack]


def _count_of(group: Any) -> int:
    """Not every backend keeps one."""
    try:
        return int(group._get_sequence_number_for_group())
    except RuntimeError:
        return 0
