"""Conditions on a tensor's recent steps. They count the steps in which it was dumped, whatever lies between."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from dumpline.watchpoints import patterns
from dumpline.watchpoints.conditions.stored import compare_statistic
from dumpline.watchpoints.fields import Percentage
from dumpline.watchpoints.judgement import Comparison, Judgement, compare
from dumpline.watchpoints.reasons import Reason
from dumpline.watchpoints.rows import Floats, Ints, Rows, flag
from dumpline.watchpoints.statistics import Statistic, medians, statistic, times
from dumpline.watchpoints.watchpoint import OnHistory

MAX_WINDOW = 200
Steps = Annotated[int, Field(ge=1, le=10**9)]

_LIMITS = {"tanh": (-1.0, 1.0), "sigmoid": (0.0, 1.0)}


class Spike(OnHistory):
    """A statistic's size is many times its median over the tensor's recent steps. The actual value is that ratio."""

    condition: Literal["spike"]
    statistic: Statistic = "abs_mean"
    ratio_gt: float = Field(10.0, gt=1)
    window: int = Field(20, ge=1, le=MAX_WINDOW, description="How many earlier steps the median covers.")
    warm_up: Steps = Field(5, description="How many earlier steps it needs, or the whole window if that is less.")

    def blank_memory(self) -> list[float]:
        return [np.nan] * self.window

    def judge(self, rows: Rows, memory: Floats) -> Judgement:
        size, non_finite = np.abs(statistic(rows, self.statistic)), rows.non_finite()
        usable = (non_finite == 0) & ~np.isnan(size)
        short = np.isnan(memory[:, min(self.warm_up, self.window) - 1])
        ratio = times(size, medians(memory))
        memory[usable] = np.column_stack([size[usable], memory[usable, :-1]])
        blocked = non_finite | flag(short & usable, Reason.SHORT_HISTORY)
        return Judgement([compare("ratio_gt", self.ratio_gt, ratio)], blocked)


class _Lasting(OnHistory):
    for_steps: Steps = Field(10, description="How many steps in a row. One that could not be checked ends the row.")

    def blank_memory(self) -> list[float]:
        return [0.0]

    def _lasted(self, now: Comparison, blocked: Ints, memory: Floats) -> Judgement:
        streak = np.where(now.hit & (blocked == 0), memory[:, 0] + 1, 0)
        memory[:, 0] = streak
        return Judgement(
            [Comparison("for_steps", self.for_steps, streak, streak >= self.for_steps, now.unknown)], blocked
        )


class Dead(_Lasting):
    """A tensor has stayed zero. The actual value is for how many steps. By default it looks at activations and
    gradients."""

    condition: Literal["dead"]
    zero_percentage_ge: Percentage = 100.0

    def usual_selection(self) -> dict[str, Any]:
        return {"role": ["activation", "gradient"]}

    def judge(self, rows: Rows, memory: Floats) -> Judgement:
        now = compare_statistic(rows, "zero_percentage_ge", self.zero_percentage_ge)
        return self._lasted(now, rows.non_finite(), memory)


class Saturated(_Lasting):
    """A bounded activation has stayed at its limits. The actual value is for how many steps. Without `low` and `high`
    it looks at Tanh and Sigmoid, whose limits it knows."""

    condition: Literal["saturated"]
    slope_lt: float = Field(
        0.01,
        gt=0,
        le=1,
        description="The mean of 4 (x - low) (high - x) / (high - low)^2, which is 0 at a limit and 1 halfway. For "
        "Tanh and Sigmoid it is the mean slope, as a share of the steepest.",
    )
    low: float | None = None
    high: float | None = None

    @model_validator(mode="after")
    def _has_limits(self) -> Self:
        if (self.low, self.high) != (None, None) and (self.low is None or self.high is None or self.low >= self.high):
            raise ValueError("needs both low and high, with low the smaller, or neither")
        return self

    def usual_selection(self) -> dict[str, Any]:
        return {"role": "activation"} | ({"op_type": list(_LIMITS)} if self.low is None else {})

    def judge(self, rows: Rows, memory: Floats) -> Judgement:
        limits = np.full((len(rows), 2), np.array([self.low, self.high], np.float64))
        for op_type, known in _LIMITS.items() if self.low is None else ():
            limits[rows.matches("op_type", patterns.of_words([op_type]))] = known
        (low, high), mean = limits.T, rows.numbers("mean")
        slope = 4 * ((mean - low) * (high - mean) - rows.numbers("std") ** 2) / (high - low) ** 2
        beyond = np.isnan(low) | (rows.numbers("min") < low) | (rows.numbers("max") > high)
        blocked = rows.non_finite() | flag(beyond, Reason.NO_LIMITS)
        return self._lasted(compare("slope_lt", self.slope_lt, slope), blocked, memory)


class LossPlateau(OnHistory):
    """The smoothed mean of the selected tensor has stopped reaching new lows. The actual value is the number of steps
    since its last one."""

    condition: Literal["loss_plateau"]
    for_steps: Steps = 100
    min_fall: float = Field(0.001, ge=0, lt=1, description="A new low is below the last by more than this share of it.")
    smoothing: float = Field(0.9, ge=0, lt=1, description="The weight of the past in the moving average; 0 for none.")

    @model_validator(mode="after")
    def _names_the_loss(self) -> Self:
        if not (self.select.scope or self.select.glob or self.select.regex or self.select.op_type):
            raise ValueError("needs to know which tensor is the loss: give select a scope, glob, regex or op_type")
        return self

    def blank_memory(self) -> list[float]:
        return [np.nan, np.nan, 0.0]

    def judge(self, rows: Rows, memory: Floats) -> Judgement:
        loss, blocked = rows.numbers("mean"), rows.non_finite()
        average, best, since = memory.T
        average = np.where(np.isnan(average), loss, average + (1 - self.smoothing) * (loss - average))
        lower = np.isnan(best) | (average < best - self.min_fall * np.abs(best))
        best, since = np.where(lower, average, best), np.where(lower, 0, since + 1)
        usable = (blocked == 0) & ~np.isnan(loss)
        memory[usable] = np.column_stack([average, best, since])[usable]
        hit = usable & (since >= self.for_steps)
        return Judgement([Comparison("for_steps", self.for_steps, since, hit, ~usable)], blocked)
