"""A dump that shows weights being updated, and not how their gradients came about."""

from dataclasses import dataclass, field

from dumpline.diagnosis.rows import Rows
from dumpline.diagnosis.rule import Rule, Step

MAX_TYPES = 64
"""A step with more kinds of operator holds more than an optimizer."""
MAX_LISTED = 8


@dataclass(frozen=True, slots=True)
class Seen:
    """What a part with no backward pass holds."""

    has_optimizer: bool
    op_types: list[str]


@dataclass
class OptimizerOnly(Rule[Seen, None, None]):
    """The dump has an optimizer but no backward pass. This is a caveat, which lists the operators that were seen.

    **Why it matters.** In PyNative mode MindSpore dumps only what `jit` compiles, so the verdict says nothing of the
    model.

    **Stays silent** if the graph has a backward pass that the dump's settings left out.

    **Try** `GRAPH_MODE`, or compile the whole step.
    """

    name = "optimizer_only"
    kinds = ()
    version = 1

    ruled_out: bool = False
    has_optimizer: bool = False
    op_types: list[str] = field(default_factory=list)

    @staticmethod
    def summarize(rows: Rows) -> Seen | None:
        return rows.per_layout(_seen)

    def update(self, step: Step[Seen, None, None]) -> None:
        """Each compiled function of a PyNative job can be a step of its own."""
        for rank in () if self.ruled_out else step.ranks:
            self.has_optimizer |= any(seen.has_optimizer for seen in rank.summaries)
            self.op_types = sorted({*self.op_types, *(name for seen in rank.summaries for name in seen.op_types)})
            self.ruled_out |= len(rank.summaries) < len(rank.reference.parts) or len(self.op_types) > MAX_TYPES

    def caveats(self) -> list[str]:
        if self.ruled_out or not (self.has_optimizer and self.op_types):
            return []
        more = len(self.op_types[MAX_LISTED:])
        seen = ", ".join(self.op_types[:MAX_LISTED]) + (f" and {more:,} more" if more else "")
        return [
            f"The dump has an optimizer but no backward pass. Only these operators were seen: {seen}. "
            "In PyNative mode MindSpore dumps only what jit compiles, so use GRAPH_MODE or compile the whole step"
        ]


def _seen(rows: Rows) -> Seen | None:
    source = rows.source
    has_backward = rows.equals("role", "gradient").any() or any(
        "gradient" in one.roles for one in source.graphs.values()
    )
    if has_backward or not source.coverage.compiled_only:
        return None
    calls = zip(rows.table["op_type"].to_pylist(), rows.facts, strict=True)
    op_types = sorted({op_type for op_type, facts in calls if not facts.is_tensor})
    updates = rows.equals("role", "optimizer") | rows.where(
        lambda facts: facts.kind == "update" or facts.optimizer_state
    )
    return Seen(bool(updates.any()), op_types) if len(op_types) <= MAX_TYPES else None
