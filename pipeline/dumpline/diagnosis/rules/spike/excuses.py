"""What makes a healthy job's loss jump."""

import math
from dataclasses import dataclass, field
from typing import Any

from dumpline.diagnosis.rule import Step
from dumpline.model.bands import LEVEL_STEPS
from dumpline.model.observations import MovingTarget, OtherWork, Trainable

EXCUSED_STEPS = 20
RESTART, LEAP = 1.5, 2.0
"""A learning rate that rises by the first factor restarts, unless it passes its record by the second."""
SIGN_CHANGES = 4


@dataclass(slots=True)
class Excuses:
    lasting: str = ""
    latest: tuple[int, str] | None = None
    rate: float | None = None
    record: float = 0.0
    leap: tuple[int, float, float] | None = None
    """The step of the rate's last leap, its record before, and the new rate."""
    is_negative: bool = False
    sign_changes: int = 0
    other_work: dict[str, int] = field(default_factory=dict)
    """The last step of each kind."""

    def update(self, step: Step[Any, Any, Any], loss: float, rate: float) -> None:
        for _, target in step.observed(MovingTarget)[:1]:
            self.lasting = target.why
        if loss and math.isfinite(loss) and (loss < 0) != self.is_negative:
            self.is_negative, self.sign_changes = loss < 0, self.sign_changes + 1
            self.lasting = self.lasting or "sign" * (self.sign_changes >= SIGN_CHANGES)
        self.other_work |= {work.why: step.number for _, work in step.observed(OtherWork)}
        if math.isfinite(rate):
            self._note_rate(step.number, rate)
        if any(not trainable.is_start for _, trainable in step.observed(Trainable)):
            self.latest, self.leap = (step.number, "unfreezing"), None

    def at(self, step: int) -> str:
        for why, steps in (("reload", EXCUSED_STEPS), ("task", EXCUSED_STEPS), ("short batch", 0)):
            if why in self.other_work and step - self.other_work[why] <= steps:
                return why
        return self.lasting or (self.latest[1] if self.latest and step - self.latest[0] <= EXCUSED_STEPS else "")

    def leap_before(self, step: int) -> tuple[float, float] | None:
        return self.leap[1:] if self.leap and step - self.leap[0] <= EXCUSED_STEPS else None

    def _note_rate(self, step: int, rate: float) -> None:
        before, self.rate = self.rate, rate
        if before is not None and rate > before:
            if rate > LEAP * self.record > 0 and step >= LEVEL_STEPS:
                self.leap, self.latest = (step, self.record, rate), None
            elif rate > RESTART * before:
                self.latest = step, "restart"
            elif self.at(step) in ("", "warm-up") and not self.leap_before(step):
                self.latest = step, "warm-up"
        self.record = max(self.record, rate)
