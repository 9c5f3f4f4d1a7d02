"""Choose the steps of a light recording that are recorded at the module level."""

import math

from dumpline.model.observations import AttentionLogit, Surprise
from dumpline.model.totals import Totals

FIRST_STEPS = 3
FIRST_INTERVAL, LONGEST_INTERVAL = 8, 1_024
AFTER_SURPRISE = 2
SURPRISE_BUDGET, STEPS_TO_EARN_ONE = 30, 100
"""Surprises can add this many detailed steps at once, and in the long run one step in so many."""
JUMP = 5.0
"""A loss or a gradient norm is a surprise at this many times the largest of late."""
FADING = 0.99
WARM_UP = 10
HIGH_LOGIT, LOGIT_RISE, LOGIT_INTERVAL = 10.0, 1.25, 3
"""An attention logit above the first, which has passed its record by the second, is looked at again so soon."""


class Schedule:
    """But for surprises, the steps depend only on how many have run, so that all ranks choose the same."""

    def __init__(self) -> None:
        self._count = self._due = self._next_look = 0
        self._budget = float(SURPRISE_BUDGET)
        self._peaks, self._logit = [0.0, 0.0, 0.0], 0.0

    @property
    def is_detailed(self) -> bool:
        return self._is_planned or self._due > 0

    def advance(self, totals: Totals | None) -> None:
        self._budget = min(SURPRISE_BUDGET, self._budget + 1 / STEPS_TO_EARN_ONE) - (self._due > 0)
        self._count, self._due = self._count + 1, max(0, self._due - 1)
        observations = totals.observations if totals else ()
        for seen in observations:
            if isinstance(seen, AttentionLogit):
                self._note_logit(seen.largest)
        if totals and (self._is_surprise(totals) or any(isinstance(seen, Surprise) for seen in observations)):
            self._due = min(AFTER_SURPRISE, int(self._budget))
        elif self._count == self._next_look:
            self._due = min(max(1, self._due), int(self._budget))

    @property
    def _is_planned(self) -> bool:
        is_power_of_two = self._count >= FIRST_INTERVAL and self._count.bit_count() == 1
        return self._count < FIRST_STEPS or is_power_of_two or self._count % LONGEST_INTERVAL == 0

    def _note_logit(self, logit: float) -> None:
        if logit > max(HIGH_LOGIT, LOGIT_RISE * self._logit) and self._count > WARM_UP:
            self._next_look = self._count + LOGIT_INTERVAL
        self._logit = max(self._logit, logit)

    def _is_surprise(self, totals: Totals) -> bool:
        sizes = [abs(float(number or 0)) for number in (totals.loss, totals.grad_norm, totals.shard_norm)]
        if not all(map(math.isfinite, sizes)):
            return True
        pairs = list(zip(sizes, self._peaks, strict=True))
        self._peaks = [max(size, peak * FADING) for size, peak in pairs]
        return self._count > WARM_UP and any(size > JUMP * peak for size, peak in pairs)
