"""A dump that shows weights being updated, and not how their gradients came about."""

from dataclasses import dataclass, field

from dumpline.diagnosis.operators import UPDATES, is_hooked
from dumpline.diagnosis.reading import Reading
from dumpline.graph.dataflow import parameter_role
from dumpline.results.records import RankStep

MAX_LAYOUTS = 16
"""A dump with more kinds of step holds more than an optimizer."""
MAX_TYPES = 8


@dataclass(slots=True)
class OptimizerOnly:
    """The state of a fold over steps in order. Each compiled function of a PyNative job can be a step of its own."""

    ruled_out: bool = False
    optimizer: bool = False
    layouts: list[str] = field(default_factory=list)
    op_types: list[str] = field(default_factory=list)

    def fold(self, entries: list[RankStep], reading: Reading) -> None:
        for entry in () if self.ruled_out else entries:
            if (layout := "|".join(each.layout for each in entry.summaries)) not in self.layouts:
                self.layouts.append(layout)
                self.ruled_out = len(self.layouts) > MAX_LAYOUTS or _has_backward(entry, reading)
                if self.ruled_out:
                    return
                self._look(entry, reading)

    def caveats(self) -> list[str]:
        if self.ruled_out or not (self.optimizer and self.op_types):
            return []
        more = len(self.op_types[MAX_TYPES:])
        seen = ", ".join(self.op_types[:MAX_TYPES]) + f" and {more:,} more" * (more > 0)
        return [
            f"The dump has an optimizer but no backward pass. Only these operators were seen: {seen}. "
            "In PyNative mode MindSpore dumps only what jit compiles, so use GRAPH_MODE or compile the whole step"
        ]

    def _look(self, entry: RankStep, reading: Reading) -> None:
        rows = reading.table(entry, ["node", "op_type", "role"]).to_pylist()
        self.ruled_out = any(row["role"] == "gradient" or is_hooked(row["op_type"]) for row in rows)
        self.op_types = sorted({*self.op_types, *(row["op_type"] for row in rows)} - {"Parameter", ""})
        # One that is made of plain arithmetic has no scope of its own here, and shows only by its state's names.
        roles = {parameter_role(row["node"]) if row["op_type"] == "Parameter" else row["role"] for row in rows}
        self.optimizer |= "optimizer" in roles or any(map(UPDATES.match, self.op_types))


def _has_backward(entry: RankStep, reading: Reading) -> bool:
    """One that is in the graph but not in the dump was left out on purpose."""
    if any(each.vitals and each.vitals.backward for each in entry.summaries):
        return True
    return any("gradient" in each.roles for each in reading.graphs(entry).values())
