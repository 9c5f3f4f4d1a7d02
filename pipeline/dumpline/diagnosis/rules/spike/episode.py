"""One spike: what is known of it, what caused it, and how it is told."""

from dataclasses import dataclass, field, replace
from typing import Literal

from dumpline.diagnosis.evidence import to_json, with_spread
from dumpline.model.bands import LAG, LEVEL_STEPS
from dumpline.model.observations import Mover
from dumpline.model.spans import describe, to_spans
from dumpline.model.verdict import Finding, Severity

Cause = Literal["batch", "weights", "learning rate", "unknown"]
LOSS_NODE = "loop/Loss-op0"


@dataclass(frozen=True, slots=True)
class Place:
    """What the recorder, or a dump's rows, showed as it began."""

    node: str = LOSS_NODE
    source: str | None = None
    mover: Mover | None = None
    kept: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Evidence:
    cause: Cause
    of: str
    level: float
    peak: float
    peak_step: int
    back_at: int | None
    has_jumped: bool
    again_at: list[int]
    weight: str | None = None
    from_: float | None = None
    to: float | None = None
    micro_batch: int | None = None
    batch: list[str] | None = None


@dataclass(slots=True)
class Episode:
    step: int
    rank: int
    of: Literal["loss", "gradient norm"]
    level: float
    back_below: float
    peak: float
    peak_step: int
    last_step: int
    place: Place = field(default_factory=Place)
    micro_batch: int | None = None
    is_abrupt: bool = False
    """True if the step before was at the level."""
    is_uneven: bool = False
    """True if another rank or micro-batch of that step was at the level."""
    has_dropped: bool = False
    """True if it has lost most of its height in one step."""
    is_clear: bool = False
    """True if it is more than the long tail of a noisy loss."""
    back_at: int | None = None
    rates: tuple[float, float] | None = None
    """The highest learning rate so far, and the one that has just leapt above it."""
    excuse: str = ""
    """Why a healthy job would have it too."""

    @property
    def has_jumped(self) -> bool:
        """A jump that the loss had long put up with doesn't explain a batch's spike."""
        mover = self.place.mover
        return bool(mover and mover.has_jumped and not (self._is_of_a_batch and mover.step < self.step - LAG))

    @property
    def _is_of_a_batch(self) -> bool:
        return self.is_abrupt and (self.is_uneven or self.has_dropped)

    @property
    def cause(self) -> Cause:
        if self.rates:
            return "learning rate"
        if self.has_jumped:
            return "weights"
        if self._is_of_a_batch:
            return "batch"
        return "weights" if self.place.mover and not self.is_abrupt else "unknown"

    @property
    def is_excused(self) -> bool:
        if self.has_jumped and not self.rates:
            return self.excuse in ("reload", "task")  # a head that was idle jumps with its first updates
        if not (self.is_clear or self.rates):
            return True
        if self.excuse == "warm-up":
            return self.cause != "batch" and (self.back_at is not None or self.last_step - self.step < 2 * LEVEL_STEPS)
        return bool(self.excuse)

    def finding(self, again_at: list[int]) -> Finding:
        cause, mover = self.cause, self.place.mover if self.cause == "weights" else None
        evidence = Evidence(
            cause, self.of, self.level, self.peak, self.peak_step, self.back_at, self.has_jumped, again_at
        )
        if mover:
            evidence = replace(evidence, weight=mover.weight, from_=mover.before, to=mover.after)
        elif cause in ("batch", "unknown"):
            evidence = replace(evidence, micro_batch=self.micro_batch, batch=list(self.place.kept))
        step, node = (mover.step, mover.weight) if mover else (self.step, self.place.node)
        severity: Severity = "note" if self.is_excused else "warning"
        found = Finding(
            "spike", severity, self.rank, step, node, self.place.source, self._summary(again_at), to_json(evidence)
        )
        return with_spread(found, ranks=[self.rank], last_step=max([self.last_step, *again_at]))

    def _summary(self, again_at: list[int]) -> str:
        when = f"{'at' if self.peak_step == self.step else 'by'} step {self.peak_step}"
        rise = f"the {self.of} went from {self.level:.3g} to {self.peak:.3g} {when}"
        end = f"It was back at step {self.back_at}" if self.back_at is not None else "It has not come back"
        end += f", and spiked again at {describe('step', to_spans(again_at))}" if again_at else ""
        if self.is_excused:
            return f"T{rise[1:]}, which {_EXCUSES[self.excuse]} can explain. {end}"
        why, advice = self._explanation()
        return f"{why}{rise}. {end}. {advice}"

    def _explanation(self) -> tuple[str, str]:
        mover, kept = self.place.mover, ", ".join(self.place.kept)
        if self.rates:
            return (
                f"The learning rate leapt from {self.rates[0]:.3g} to {self.rates[1]:.3g}, and ",
                "Check the schedule",
            )
        if mover and self.cause == "weights":
            why = f"{mover.weight} moved first, at step {mover.step}, "
            why += f"from a norm of {mover.before:.3g} to {mover.after:.3g}; "
            return (
                why,
                "Find what changes that weight, and resume from before it with a lower learning rate if nothing does",
            )
        look = f"Its tensors are kept as {kept}" if kept else "Look at that step's data"
        if self.cause == "batch":
            part = "" if self.micro_batch is None else f"micro-batch {self.micro_batch} of "
            return f"A batch did it, in {part}rank {self.rank}'s step {self.step}: ", look
        return (
            "No weight's norm had moved when ",
            f"Look for a change in the data or the loss at step {self.step}" + f". {look}" * bool(kept),
        )


_EXCUSES = {
    "": "noise",
    "warm-up": "a warm-up",
    "restart": "a warm restart of the learning rate",
    "unfreezing": "a change in which weights are trained",
    "reload": "loading other weights",
    "task": "a change of the loss or of the layers that it trains",
    "short batch": "a batch of far fewer samples",
    "rollouts": "a model that makes its own data",
    "adversary": "an adversary's updates",
    "sign": "a loss that keeps changing its sign",
}
