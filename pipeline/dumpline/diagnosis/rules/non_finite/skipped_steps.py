"""Steps whose update was skipped. Now and then that is a loss scaler at work; at every step it is a fault."""

from dataclasses import dataclass, field, replace
from typing import Any

from dumpline.diagnosis.evidence import with_spread
from dumpline.diagnosis.rules.non_finite.advice import NEXT_STEP
from dumpline.diagnosis.rules.non_finite.causes import Cause
from dumpline.diagnosis.rules.non_finite.loss_scaling import Scaling
from dumpline.model.spans import describe
from dumpline.model.verdict import Finding

STUCK = 3
"""So many skipped steps in a row are a fault if no lower scale could help."""
AFTER_UPDATE = 5
"""And so many if an earlier scale had fitted, since the gradients must then have grown about 32 times."""
FROM_START = 20
"""A job's first scale may be far too high on purpose."""
FAR_FROM_OVERFLOW = 64.0
"""Where no finite gradient is larger, it was not the scale that overflowed float16."""


@dataclass(slots=True)
class Skipped:
    """Some skipped steps, and the cause at the first of them."""

    cause: Cause
    scaling: Scaling
    """At the last of them."""
    last_step: int
    count: int = 0
    ranks: list[int] = field(default_factory=list)

    def extend(self, step: int, ranks: list[int], scaling: Scaling) -> None:
        self.count, self.last_step, self.scaling = self.count + 1, step, scaling
        self.ranks = sorted({*self.ranks, *ranks})


@dataclass(slots=True)
class SkippedSteps:
    streak: Skipped | None = None
    """Those up to the latest step."""
    earlier: Skipped | None = None
    """Those of the streaks that have ended."""
    blamed: str = ""
    """The id of a fault that answers for the streak."""
    stuck: bool = False
    updated: bool = False
    """True if any step has had finite gradients."""
    waiting: list[Cause] = field(default_factory=list)
    """The latest step's causes, if only the next step can show whether they reached the weights."""
    last_seen: int | None = None
    has_gaps: bool = False
    """True if steps between those that were seen may have been skipped too, or not."""

    def note_step(self, step: int) -> None:
        self.has_gaps |= self.last_seen is not None and step > self.last_seen + 1
        self.last_seen = step

    def skip(self, step: int, ranks: list[int], causes: list[Cause], blamed: str) -> None:
        """`causes` are in order, and are empty for a step like the last."""
        scaling = next((cause.scaling for cause in causes if cause.scaling), self.streak and self.streak.scaling)
        assert scaling
        self.streak = self.streak or Skipped(causes[0], scaling, step)
        self.streak.extend(step, ranks, scaling)
        self.blamed = self.blamed or blamed
        self.waiting = [cause for cause in causes if cause.excusable and not scaling.skipped]
        if causes:
            low = (scaling.peak or FAR_FROM_OVERFLOW) < FAR_FROM_OVERFLOW or (scaling.scale or 2) <= 1
            self.stuck = low or not causes[0].curable

    def recover(self) -> None:
        self.earlier = self._excused()
        self.streak, self.blamed, self.waiting, self.updated = None, "", [], True

    def take_back(self) -> list[Cause]:
        """Once the weights prove not to be finite: the causes that were taken to have been skipped, and were not."""
        waiting = self.waiting
        if self.streak and waiting:
            self.streak.count -= 1
            self.streak = self.streak if self.streak.count else None
        self.recover()
        return waiting

    def fault(self) -> Finding | None:
        """The streak, if it is a fault and no other finding answers for it."""
        if not (streak := self.streak) or self.blamed:
            return None
        finding = _with_spread(streak)
        if not self._is_shown():
            return replace(finding, evidence=finding.evidence | {"to_settle": NEXT_STEP.format(streak.last_step + 1)})
        return self.told_with(finding) if self._is_endless() else None

    def told_with(self, finding: Finding) -> Finding:
        """A fault, with what it has done to the loss scale."""
        if not (streak := self.streak) or not self._is_shown():
            return finding
        steps = describe("step", [(streak.cause.finding.step, streak.last_step)])
        fell = f", and the loss scale is down to {streak.scaling.scale:g}" if streak.scaling.scale else ""
        text = f"The update was skipped at {steps}" + (f" with no recovery{fell}" if streak.count > 1 else "")
        if streak.count <= streak.last_step - streak.cause.finding.step:
            text = f"Of {steps}, the update was skipped at all {streak.count:,} that were dumped in detail{fell}"
        return replace(finding, summary=_joined(finding.summary, text), evidence=finding.evidence | _told(streak))

    def note(self) -> Finding | None:
        if not (skipped := self.earlier if self.fault() else self._excused()):
            return None
        finding = _with_spread(skipped)
        text = "The update was skipped, as a loss scaler does"
        if skipped.count > 1:
            text = f"{skipped.count:,} updates up to step {skipped.last_step} were skipped, as a loss scaler does"
            text = f"At least {text}" if self.has_gaps else text
        if self.streak and skipped is not self.earlier:
            text = text if skipped.scaling.skipped else text.replace(" skipped", " taken to be skipped")
            last = f"last {self.streak.count:,}" if self.streak.count > 1 else "last"
            resumed = f". Updates resumed in between, and the dump ends on the {last} of those skipped"
            ending = resumed if self.earlier else ". The dump ends before any recovery"
            text += ". No later step was dumped in detail" if self.has_gaps else ending
        evidence = {name: value for name, value in finding.evidence.items() if name not in ("advice", "to_settle")}
        evidence |= _told(skipped) | {"absorbed_by": None}
        return replace(finding, severity="note", summary=_joined(finding.summary, text), evidence=evidence)

    def _excused(self) -> Skipped | None:
        if not self.streak or self.blamed:
            return self.earlier
        if not self.earlier:
            return self.streak
        ranks = sorted({*self.earlier.ranks, *self.streak.ranks})
        return replace(self.streak, cause=self.earlier.cause, count=self.earlier.count + self.streak.count, ranks=ranks)

    def _is_shown(self) -> bool:
        assert self.streak
        return bool(self.streak.scaling.evident or self.streak.count > 1 or self.earlier)

    def _is_endless(self) -> bool:
        assert self.streak
        return self.streak.count >= (STUCK if self.stuck else AFTER_UPDATE if self.updated else FROM_START)


def _with_spread(skipped: Skipped) -> Finding:
    return with_spread(skipped.cause.finding, ranks=skipped.ranks, last_step=skipped.last_step)


def _told(skipped: Skipped) -> dict[str, Any]:
    return {"skipped": {"steps": skipped.count, "last_step": skipped.last_step, "scale": skipped.scaling.scale}}


def _joined(summary: str, sentence: str) -> str:
    return f"{summary} {sentence}" if summary.endswith("?") else f"{summary}. {sentence}"
