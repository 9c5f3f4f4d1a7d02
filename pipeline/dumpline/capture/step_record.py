"""Hold one step as it is being recorded: its nodes, the tensors between them, and their measurements."""

import math
import struct
from collections.abc import Callable
from typing import Any

from dumpline.formats.recorded.layout import MAX_ROWS, Kind, Link
from dumpline.formats.recorded.steps import UNKNOWN
from dumpline.model.tensors import NAN, NEG_INF, POS_INF, Role
from dumpline.model.totals import Totals

MAX_CALLS = MAX_ROWS // 10
MAX_SCALARS = 4
"""A call's row has at most this many of its floating-point arguments."""
_NON_FINITE = struct.Struct("=8x3q")
_NORM = struct.Struct("=88xd")
_ALL_FINITE = bytes(24)


class StepTooLarge(Exception):
    """The step has more calls than are held in memory."""


class Measurement:
    """Holds the statistics of some elements. Tensors that are views of the same elements share one."""

    __slots__ = ("ordered", "packed", "stored")

    def __init__(self, packed: bytes = b"", ordered: bool = True) -> None:
        self.packed = packed
        """This is the kernel's packed result. It is empty while that is still on an accelerator.

        From an accelerator, a count may be `UNKNOWN` or `SOME`, a statistic NaN, and the fingerprint zero.
        """
        self.ordered = ordered
        """True if the elements were measured in C order, so that the fingerprint is the tensor's."""
        self.stored: tuple[int, str] | None = None
        """This is the number of the file that has the values, and their name there."""

    @property
    def kinds(self) -> int:
        if self.packed[8:32] in (_ALL_FINITE, b""):
            return 0
        nan, positive, negative = (count not in (0, UNKNOWN) for count in _NON_FINITE.unpack_from(self.packed))
        return NAN * nan | POS_INF * positive | NEG_INF * negative

    @property
    def norm(self) -> float:
        """Return NaN if an element is not finite, or if it has not been measured."""
        return float(_NORM.unpack_from(self.packed)[0]) if self.packed and not self.kinds else math.nan


class RecordedTensor:
    __slots__ = ("call", "details", "dtype", "measurement", "shape", "slot", "unsettled", "where")

    def __init__(self, call: "RecordedNode", slot: int, dtype: str, shape: tuple[int, ...]) -> None:
        self.call, self.slot, self.dtype, self.shape = call, slot, dtype, shape
        self.measurement: Measurement | None = None
        self.details: dict[str, Any] | None = None
        self.unsettled = False
        """True if its memory is uninitialised or still being received, so that only a real reader may measure it."""
        self.where: Any = None
        """This says how to find the tensor again, while it lives."""

    @property
    def kinds(self) -> int:
        return self.measurement.kinds if self.measurement else 0


class RecordedNode:
    """This is a node of the step's graph. A source has one output, and its row shows `shown`."""

    __slots__ = (
        *("attributes", "inputs", "kind", "links", "name", "op_type", "outputs", "position", "quiet", "result"),
        *("role", "scope", "shown", "stack", "source", "micro_batch", "wanted"),
    )

    def __init__(
        self, name: str, op_type: str, role: Role, scope: str, micro_batch: int, stack: int, wanted: bool
    ) -> None:
        self.name, self.op_type, self.role, self.scope = name, op_type, role, scope
        self.micro_batch, self.stack, self.wanted = micro_batch, stack, wanted
        self.kind: Kind | None = None
        """It is None for a source."""
        self.inputs: list[RecordedTensor] = []
        self.outputs: list[RecordedTensor] = []
        self.links: dict[int, Link] = {}
        self.attributes: dict[str, Any] = {}
        self.quiet = MAX_ROWS
        """The inputs from this slot on have edges but no rows."""
        self.shown: RecordedTensor | None = None
        self.source = self.result = False
        self.position = -1

    def read(self, value: RecordedTensor, link: Link | None = None) -> None:
        if link:
            self.links[len(self.inputs)] = link
        self.inputs.append(value)

    def connect(self, value: RecordedTensor, link: Link | None = None) -> None:
        """Add an edge, or make one that is there certain. One that is marked takes the new mark."""
        for slot, source in enumerate(self.inputs):
            if source.call is value.call and source.slot == value.slot:
                if link is None:
                    self.links.pop(slot, None)
                elif slot in self.links:
                    self.links[slot] = link
                return
        self.read(value, link)

    def give(self, dtype: str, shape: tuple[int, ...]) -> RecordedTensor:
        value = RecordedTensor(self, len(self.outputs), dtype, shape)
        self.outputs.append(value)
        return value

    def pass_on(self, given: RecordedTensor) -> RecordedTensor:
        """Add an output that is the same tensor as `given`."""
        value = self.give(given.dtype, given.shape)
        value.measurement, value.where = given.measurement, given.where
        return value


class StepRecord:
    def __init__(self, step: int, wants: Callable[[str, str, bool | None], bool]) -> None:
        self.step, self._wants = step, wants
        self.calls: list[RecordedNode] = []
        self.logged: list[RecordedTensor] = []
        self.endings: list[RecordedNode] = []
        """The rows of these sources show how the step left them."""
        self.problems: dict[str, None] = {}
        self.caveats: dict[str, None] = {}
        self.micro_batch = 0
        """This is the number of the micro-batch that is under way."""
        self.open = True
        self.is_light = False
        self.totals: Totals | None = None
        self._counts: dict[tuple[str, int], int] = {}
        self._made = 0

    def apart(self) -> "StepRecord":
        """Make an empty record of the same step, with the same selection."""
        return StepRecord(self.step, self._wants)

    def draft(
        self,
        stem: str,
        op_type: str,
        kind: Kind,
        role: Role,
        scope: str,
        stack: int,
        mark: bool | None,
        micro_batch: int,
    ) -> RecordedNode:
        """Make a node that is numbered among those of its stem and micro-batch, but is not in the graph yet."""
        self._made += 1
        if self._made > MAX_CALLS:
            raise StepTooLarge(f"it has over {MAX_CALLS:,} calls")
        number = self._counts[stem, micro_batch] = self._counts.get((stem, micro_batch), -1) + 1
        name = f"{stem}-op{number}"
        call = RecordedNode(name, op_type, role, scope, micro_batch, stack, self._wants(name, op_type, mark))
        call.kind = kind
        return call

    def will_want(self, stem: str, op_type: str, mark: bool | None) -> bool:
        """True if the next call of that stem is selected."""
        return self._wants(f"{stem}-op{self._counts.get((stem, self.micro_batch), -1) + 1}", op_type, mark)

    def mirror(self, forward: RecordedNode, suffix: str, op_type: str, kind: Kind) -> RecordedNode:
        """Draft a node of the backward pass, with its forward node's number, source line and selection."""
        stem, _, number = forward.name.rpartition("-op")
        name = f"Gradients/{stem}{suffix}-op{number}"
        again = self._counts[name, forward.micro_batch] = self._counts.get((name, forward.micro_batch), -1) + 1
        name = f"Gradients/{stem}{suffix}({again + 1})-op{number}" if again else name
        call = RecordedNode(
            name, op_type, "gradient", f"Gradients/{forward.scope}", forward.micro_batch, forward.stack, forward.wanted
        )
        call.kind, call.attributes["forward"] = kind, forward.name
        for key in ("stage", "loop") if kind == "module" else ():
            if key in forward.attributes:
                call.attributes[key] = forward.attributes[key]
        return call

    def source(
        self, name: str, role: Role, scope: str, stack: int, mark: bool | None, micro_batch: int
    ) -> RecordedNode:
        number = self._counts[name, micro_batch] = self._counts.get((name, micro_batch), -1) + 1
        name = f"{name}({number + 1})" if number else name
        call = RecordedNode(name, "Parameter", role, scope, micro_batch, stack, self._wants(name, "Parameter", mark))
        call.source = True
        return self.place(call)

    def place(self, call: RecordedNode) -> RecordedNode:
        """Add a node to the graph. The nodes that it reads must be there already."""
        call.position = len(self.calls)
        self.calls.append(call)
        return call

    def adopt(self, call: RecordedNode) -> RecordedNode:
        """Place a node that was made outside this record, and number it among those of its stem."""
        stem = call.name if call.source else call.name.rpartition("-op")[0]
        number = self._counts[stem, call.micro_batch] = self._counts.get((stem, call.micro_batch), -1) + 1
        call.name = f"{stem}-op{number}" if not call.source else f"{stem}({number + 1})" if number else stem
        return self.place(call)

    def remove(self, calls: set[RecordedNode]) -> None:
        """Take nodes out of the graph, with the edges to them. Those edges must be their readers' last."""
        self.calls = [call for call in self.calls if call not in calls] if calls else self.calls
        for position, call in enumerate(self.calls if calls else ()):
            call.position, call.inputs = position, [value for value in call.inputs if value.call not in calls]

    def drop_loose_ends(self) -> None:
        """After a failure, a call may read from one that never got its place."""
        for call in self.calls if self.problems else ():
            if not all(0 <= source.call.position < call.position for source in call.inputs):
                call.inputs, call.links = [], {}

    def release(self) -> None:
        """Breaks the cycles between calls and values, so that what they hold is freed at once."""
        self.open = False
        for call in self.calls:
            call.inputs = call.outputs = []
            call.shown = None
