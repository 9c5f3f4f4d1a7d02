"""One rank's step as calls and the values that pass between them."""

from dataclasses import dataclass, field
from typing import Any, Literal

from dumpline.model.tensors import is_float
from dumpline.results.segments import FLAGS

Row = dict[str, Any]
End = Literal["", "result", "state", "unseen"]

PHASES = {"constant": 0, "input": 0, "activation": 1, "gradient": 2, "optimizer": 3, "weight": 3}
"""The order of roles within a training step."""


@dataclass(eq=False, slots=True)
class Value:
    name: str
    role: str
    slot: int = 0
    row: Row | None = None
    kinds: int | None = None
    """The kinds of non-finite value in it, or None if the dump doesn't show."""
    produced: bool = False
    """Whether a call of this step produces it."""
    end: End = ""
    """How it leaves the step, if it does."""
    follows: "Value | None" = None
    """What it was before it passed to this graph, or this turn of a loop."""
    earlier: int | None = None
    """For a weight, its `kinds` as the previous dumped step ended."""

    def show(self, row: Row) -> None:
        self.row, self.kinds = row, kinds_in(row)


@dataclass(eq=False, slots=True)
class Call:
    node: str
    key: str
    op_type: str
    role: str
    stack: str = ""
    inputs: list[tuple[int, Value]] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    wired: bool = True
    """Whether a graph gave its edges. If not, it may have read more than `inputs`."""

    @property
    def blind(self) -> bool:
        """Whether it read something of which there is neither an edge nor a record."""
        if self.wired:
            return False
        shown = [slot for slot, value in self.inputs if value.row or value.kinds == 0]
        return not shown or len(shown) <= max(slot for slot, _ in self.inputs)


@dataclass(slots=True)
class Flow:
    """Calls come after those that they read from."""

    calls: list[Call] = field(default_factory=list)
    sources: list[Value] = field(default_factory=list)
    """Parameters and constants."""


def kinds_in(row: Row) -> int | None:
    kinds = sum(bit for flag, bit in FLAGS.items() if row[flag])
    if kinds or not is_float(row["dtype"]) or not row["count"]:
        return kinds
    return None if any(row[flag] is None for flag in FLAGS) else 0


def signature(row: Row) -> tuple[object, ...]:
    """Equal for tensors with equal values, and where there is no fingerprint, for some others."""
    if row["fingerprint"] is not None:
        return (row["fingerprint"],)
    return row["dtype"], row["count"], row["min"], row["max"], row["l2"], row["nan_count"], kinds_in(row)
