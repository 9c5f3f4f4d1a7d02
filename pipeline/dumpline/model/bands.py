"""When a loss or a gradient norm leaves its band, and which weight moved first. The recorder and the rule share it."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from dumpline.model.observations import Mover

WINDOW, LEVEL_STEPS = 128, 16
LAG = 8
"""The latest steps don't widen the band, or a spike that builds up over several would never leave it."""
FADING = 0.999
DEVIATIONS = 6.0
OVER_RECORD = 2.0
SHARE = 0.25
"""A spike adds this much of the loss, and undoes this much of its fall so far."""
LEAP, LEAP_SHARE, LEAP_OVER_RECORD = 20.0, 0.05, 5.0
"""A loss that has leapt by this factor need undo less, if it stands further out from the earlier rises."""
CLEAR_DEVIATIONS, CLEAR_OVER_RECORD, CLEAR_SHARE = 12.0, 3.0, 0.8
"""Healthy losses have long tails. A spike is clear if it is twice as far out, or undoes nearly all of the fall."""
NORM_FACTOR = 10.0

MOVER_STEPS = 32
JUMP, DRIFT, OVER_USUAL = 0.15, 0.01, 8.0


@dataclass(slots=True)
class Band:
    recent: list[float] = field(default_factory=list)
    rises: list[float] = field(default_factory=list)
    """How far each of the latest values was above the level before it."""
    record: float = 0.0
    """The highest of the earlier rises. It fades, as `top` does."""
    top: float | None = None
    """The highest level."""

    @property
    def level(self) -> float:
        latest = sorted(self.recent[-LEVEL_STEPS:])
        return latest[len(latest) // 2]

    @property
    def deviation(self) -> float:
        """From the differences between neighbours, which a trend hardly raises."""
        squares = [(one - other) ** 2 for one, other in itertools.pairwise(self.recent[:-LAG])]
        return math.sqrt(sum(squares) / (2 * len(squares)))

    def add(self, value: float) -> None:
        level = self.level if self.recent else value
        self.top = level if self.top is None else level + max(0.0, self.top - level) * FADING
        latest = sorted(self.recent[-3:]) or [value]  # while the loss falls, its level lags and would hide a rise
        self.rises.append(value - min(level, latest[len(latest) // 2]))
        if len(self.rises) > LAG:
            self.record = max(self.record * FADING, self.rises.pop(0))
        self.recent.append(value)
        del self.recent[:-WINDOW]

    def is_left_by_loss(self, loss: float, strictness: float = 1.0) -> bool:
        if len(self.recent) < LEVEL_STEPS or self.top is None:
            return False
        level = self.level
        rise, fall = (loss - level) / strictness, self.top - level
        if rise <= max(OVER_RECORD * self.record, SHARE * abs(level), LEAP_SHARE * fall):
            return False
        has_leapt = rise > max(LEAP * abs(level), LEAP_OVER_RECORD * self.record)
        return (has_leapt or rise > SHARE * fall) and rise > DEVIATIONS * self.deviation

    def is_left_clearly(self, loss: float) -> bool:
        """For a loss that has left it."""
        level = self.level
        rise, fall = loss - level, (self.top or 0.0) - level
        is_far = rise > max(CLEAR_DEVIATIONS * self.deviation, CLEAR_OVER_RECORD * self.record)
        return is_far or rise > max(CLEAR_SHARE * fall, 2 * SHARE * abs(level))

    def is_left_by_norm(self, norm: float, strictness: float = 1.0) -> bool:
        """Norms have a long tail, so it takes a multiple of the largest of late."""
        if len(self.recent) < LEVEL_STEPS or not self.top:
            return False
        norm /= strictness
        return norm > OVER_RECORD * max(self.top, self.record) and norm > NORM_FACTOR * max(self.recent[:-LAG])


def first_mover(weights: Sequence[str], steps: Sequence[int], norms: NDArray[np.float64]) -> Mover | None:
    """`norms` has a row for each step and a column for each weight. A jump goes before an earlier, smaller move."""
    known = np.flatnonzero(np.isfinite(norms).all(axis=0))
    if len(steps) < 4 or not len(known):
        return None
    norms = norms[:, known]
    # A bias near zero changes by any factor, so none counts as smaller than a part of the typical weight.
    floor = float(np.median(norms[0])) / 4 or 1.0
    moves = np.abs(np.diff(norms, axis=0)) / np.maximum(norms[:-1], floor)
    usual, first = np.median(moves[: max(2, len(moves) // 2)], axis=0), max(0, len(moves) - LEVEL_STEPS)
    for least in (JUMP, DRIFT):
        unusual = np.where(moves > np.maximum(least, OVER_USUAL * usual), moves, 0.0)[first:]
        if len(rows := np.flatnonzero(unusual.any(axis=1))):
            row, column = first + int(rows[0]), int(unusual[rows[0]].argmax())
            before, later = norms[row, column], norms[row + 1 :, column]
            after = later[np.abs(later - before).argmax()]
            return Mover(weights[known[column]], steps[row + 1], float(before), float(after), least == JUMP)
    return None
