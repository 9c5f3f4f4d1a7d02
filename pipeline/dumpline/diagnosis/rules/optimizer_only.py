"""A dump that shows weights being updated, and not how their gradients came about."""

from dataclasses import dataclass, field

from dumpline.diagnosis.rows import Rows
from dumpline.diagnosis.rule import Rule, Step
from dumpline.graph.dataflow import Dataflow, parameter_role
from dumpline.graph.facts import USE_RECORDER, Facts

MAX_TYPES = 64
"""A step with more kinds of operator holds more than an optimizer."""
MAX_LISTED = 8


@dataclass(frozen=True, slots=True)
class Seen:
    """What a part holds, if it has no backward pass or only a piece of one."""

    has_optimizer: bool = False
    has_parameters: bool = False
    """With no graph, only an optimizer's state counts, since nothing else shows that the dump is of a whole one."""
    op_types: list[str] = field(default_factory=list)
    unread_weight: str = ""
    """With a piece of a backward pass, a weight that is updated and that no forward pass reads."""


@dataclass
class OptimizerOnly(Rule[Seen, None, None]):
    """The dump has an optimizer but no backward pass, or that of only some layers. This is a problem, so the run is
    `incomplete`. It lists the operators that were seen, or names a weight whose layer was not.

    **Why it matters.** In PyNative mode MindSpore dumps only what `jit` compiles, so the verdict says nothing of the
    model.

    **Stays silent** if the graph has a backward pass that the dump's settings left out. It is only a caveat if the
    settings may have left out a whole graph.

    **Try** [`dumpline.Recorder(network, optimizer)`](pynative.md), or compile the whole step.
    """

    name = "optimizer_only"
    kinds = ()
    version = 2

    ruled_out: bool = False
    has_optimizer: bool = False
    has_parameters: bool = False
    op_types: list[str] = field(default_factory=list)
    unread_weight: str = ""

    @staticmethod
    def summarize(rows: Rows) -> Seen | None:
        return rows.per_layout(_seen)

    def update(self, step: Step[Seen, None, None]) -> None:
        """Each compiled function of a PyNative job can be a step of its own."""
        for rank in step.ranks:
            for seen in rank.summaries:
                self.unread_weight = self.unread_weight or seen.unread_weight
                self.has_optimizer |= seen.has_optimizer
                self.has_parameters |= seen.has_parameters
                self.op_types = [] if self.ruled_out else sorted({*self.op_types, *seen.op_types})
            self.ruled_out |= len(rank.summaries) < len(rank.reference.parts) or len(self.op_types) > MAX_TYPES

    def gaps(self) -> list[str]:
        if self.unread_weight:
            lacking = f"{self.unread_weight} is updated, and no compiled code reads it"
            return [f"lacks a part of the forward and backward passes: {lacking}. {USE_RECORDER}"]
        return self._lack() if self.has_parameters else []

    def caveats(self) -> list[str]:
        """A dump with no parameters is a selection, perhaps of just the optimizer's graph."""
        return [] if self.has_parameters or self.unread_weight else [f"The dump {lack}" for lack in self._lack()]

    def _lack(self) -> list[str]:
        if self.ruled_out or not (self.has_optimizer and self.op_types):
            return []
        more = len(self.op_types[MAX_LISTED:])
        seen = ", ".join(self.op_types[:MAX_LISTED]) + (f" and {more:,} more" if more else "")
        return [f"has an optimizer but no backward pass. Only these operators were seen: {seen}. {USE_RECORDER}"]


def _seen(rows: Rows) -> Seen | None:
    if not rows.source.coverage.compiled_only:
        return None
    graphs = list(rows.source.graphs.values())
    if rows.equals("role", "gradient").any() or any("gradient" in graph.roles for graph in graphs):
        return Seen(unread_weight=weight) if (weight := _unread_weight(graphs)) else None
    if rows.where(_is_of_backward).any():  # older releases name their files with no scope, so only a type shows it
        return None
    calls = zip(rows.table["op_type"].to_pylist(), rows.facts, strict=True)
    op_types = sorted({op_type for op_type, facts in calls if not facts.is_tensor})
    tensors = rows.where(lambda facts: facts.is_tensor)
    outputs = rows.equals("side", "output") & ~tensors
    updates = (outputs & rows.equals("role", "optimizer")) | rows.where(lambda facts: facts.kind == "update")
    # A model can call a layer as an optimizer calls its state, so a name counts only where something is written.
    is_named = rows.where(lambda facts: facts.optimizer_state).any()
    writes = any(graph.updates for graph in graphs) or rows.where(lambda facts: facts.operator.writes_in_place(0)).any()
    has_optimizer = bool(updates.any() or (is_named and writes))
    has_parameters = bool(tensors.any() and (graphs or is_named))
    return Seen(has_optimizer, has_parameters, op_types) if len(op_types) <= MAX_TYPES else None


def _is_of_backward(facts: Facts) -> bool:
    name = facts.operator.name
    return "updates" not in facts.operator.traits and (name.endswith("grad") or "backprop" in name)


def _unread_weight(graphs: list[Dataflow]) -> str:
    """Eager autograd runs a compiled piece's backward pass as a graph of its own, in which no weight has its name."""
    optimizers = [dataflow for dataflow in graphs if "optimizer" in dataflow.roles]
    written = (one.graph.names[slots[0]] for one in optimizers for slots in one.updates.values() if 0 in slots)
    weights = [name for name in written if parameter_role(name) == "weight"]
    others = [dataflow for dataflow in graphs if "gradient" in dataflow.roles or dataflow not in optimizers]
    if any(name in other.graph.positions for other in others if "gradient" in other.roles for name in weights):
        return ""
    return next((name for name in weights if not any(name in other.graph.positions for other in others)), "")
