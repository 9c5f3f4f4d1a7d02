"""One rank's step as calls and the values that pass between them."""

import json
import math
from dataclasses import dataclass, field
from typing import Any, Literal

from dumpline.diagnosis.operators import is_hooked
from dumpline.model.tensors import NAN, NEG_INF, POS_INF, is_float

Row = dict[str, Any]
End = Literal["", "result", "state", "unseen", "spared"]
"""`spared` is `unseen` where the backward pass that followed was finite."""

PHASES = {"constant": 0, "input": 0, "activation": 1, "gradient": 2, "optimizer": 3, "weight": 3}
"""The order of roles within a training step."""
LARGEST = {"float16": 65504.0, "bfloat16": 3.38953e38, "float32": 3.40282e38, "float8_e4m3fn": 448.0}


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
    """What it was before it passed to this graph, or this turn of a loop, or through code that was not recorded."""
    earlier: int | None = None
    """For a weight, its `kinds` as the previous dumped step ended."""
    after: "Value | None" = None
    """For one that no recorded call produced, the last finite output of its size. In a loop, the last turn's."""
    later: Row | None = None
    """For a weight that the dump doesn't show as it was read, how the step left it."""
    micro_batch: int = 0
    turn: int | None = None
    """The occurrence of its node, where a graph says. Its row may be that of a reader in another."""

    @property
    def occurrence(self) -> int:
        return self.turn if self.turn is not None else self.row["occurrence"] if self.row else 0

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
    forward: "Call | None" = None
    """For a backward call, its forward one, where the dump says."""
    is_module: bool = False
    """Whether it stands for operators that were not recorded one by one."""
    operators: tuple[str, ...] = ()
    """The types of those operators, where the dump lists them."""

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
    maker: Literal["mindspore", "msprobe", "recorder", "plain"] = "mindspore"
    micro_batches: int = 1


def kinds_in(row: Row) -> int | None:
    flags = nan, pos_inf, neg_inf = row["has_nan"], row["has_pos_inf"], row["has_neg_inf"]
    if flags == (False, False, False):
        return 0
    kinds = NAN * bool(nan) + POS_INF * bool(pos_inf) + NEG_INF * bool(neg_inf)
    if kinds or not is_float(row["dtype"]) or not row["count"]:
        return kinds
    return None


def details_of(row: Row | None) -> dict[str, Any]:
    found: dict[str, Any] = json.loads(row["details"] or "{}") if row else {}
    return found


def is_read_weight(row: Row) -> bool:
    """Whether it is a weight as a hook saw it, before the step's update."""
    hooked = row["op_type"] == "Parameter" or is_hooked(row["op_type"])
    return hooked and (row["role"], row["side"]) == ("weight", "input")


def extreme_of(row: Row | None) -> float:
    """Its finite value that is furthest from zero."""
    return float(max((row["min"] or 0, row["max"] or 0) if row else (0,), key=abs))


def overflows(finite: Row | None, narrowed: Row) -> bool:
    """Whether a cast of the one to the other's type would explain its Inf."""
    return not (kinds_in(narrowed) or 0) & NAN and abs(extreme_of(finite)) > LARGEST.get(narrowed["dtype"], math.inf)


def signature(row: Row) -> tuple[object, ...]:
    """Equal for tensors with equal values, and where there is no fingerprint, for some others."""
    if row["fingerprint"] is not None:
        return (row["fingerprint"],)
    return row["dtype"], row["count"], row["min"], row["max"], row["l2"], row["nan_count"], kinds_in(row)
