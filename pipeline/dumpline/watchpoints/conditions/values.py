"""Conditions that count certain elements of a tensor."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from dumpline.watchpoints.conditions.stored import compare_statistic
from dumpline.watchpoints.fields import AnyCase, Percentage, Positive, Size
from dumpline.watchpoints.judgement import Judgement, compare
from dumpline.watchpoints.reasons import Reason
from dumpline.watchpoints.rows import Floats, Rows
from dumpline.watchpoints.statistics import percentage, statistic
from dumpline.watchpoints.watchpoint import OnValues

# For each type, the largest magnitude that rounds to zero and the smallest that rounds past its largest number.
# Both lie halfway between two numbers, where a tie goes to the even one: only float8_e4m3fn's largest is even.
_LIMITS = {
    "float16": (2.0**-25, 65_520.0),
    "bfloat16": (2.0**-134, 2.0**128 - 2.0**119),
    "float8_e4m3fn": (2.0**-10, float(np.nextafter(464.0, np.inf))),
    "float8_e5m2": (2.0**-17, 61_440.0),
}


class Range(OnValues):
    """The percentage of values within a range, or the maximum less the minimum, crosses its threshold."""

    condition: Literal["tensor_range", "activation_range"]
    range_start_inclusive: float | None = None
    range_end_inclusive: float | None = None
    range_percentage_lt: Percentage | None = None
    range_percentage_gt: Percentage | None = None
    max_min_lt: Positive | None = None
    max_min_gt: Size | None = None

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        start, end = self.range_start_inclusive, self.range_end_inclusive
        if self.range_percentage_lt is None and self.range_percentage_gt is None:
            if (start, end) != (None, None):
                raise ValueError("has a range, so it needs range_percentage_lt or range_percentage_gt")
        elif start is None or end is None:
            raise ValueError("has a percentage, so it needs both range_start_inclusive and range_end_inclusive")
        elif start > end:
            raise ValueError(f"has a range that starts at {start:g}, after its end at {end:g}")
        return self

    def known_count(self, rows: Rows) -> Floats:
        start, end = self.range_start_inclusive, self.range_end_inclusive
        if start is None or end is None:
            return np.zeros(len(rows))
        low, high, count = rows.numbers("min"), rows.numbers("max"), rows.numbers("count")
        zeros, negatives = statistic(rows, "zero_count"), rows.numbers("negative_count")
        # The values below the start and above the end are known if a bound is zero, or beyond an extreme.
        below = np.where(low >= start, 0, negatives if start == 0 else np.nan)
        above = np.where(high <= end, 0, np.nan)
        if end == 0:
            above = np.where(high <= 0, 0, count - zeros - np.where(low >= 0, 0, negatives))
        return np.where((high < start) | (low > end), 0, count - below - above)

    def count(self, values: Floats) -> int:
        assert self.range_start_inclusive is not None and self.range_end_inclusive is not None
        return int(np.count_nonzero((values >= self.range_start_inclusive) & (values <= self.range_end_inclusive)))

    def judge(self, rows: Rows, counts: Floats) -> Judgement:
        comparisons = [
            compare(name, value, percentage(rows, counts), Reason.NO_VALUES)
            if name.startswith("range")
            else compare_statistic(rows, name, value)
            for name, value in self.thresholds()
        ]
        return Judgement(comparisons, rows.non_finite())


class _Cast(OnValues):
    dtype: Annotated[Literal["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"], AnyCase] = "float16"
    scale: Positive = Field(1.0, description="What the values are multiplied by first, such as a loss scale.")
    percentage_gt: Percentage = Field(0.0, description="Of all the tensor's values.")

    def usual_selection(self) -> dict[str, Any]:
        return {"role": ["activation", "gradient", "weight"]}

    def judge(self, rows: Rows, counts: Floats) -> Judgement:
        comparison = compare("percentage_gt", self.percentage_gt, percentage(rows, counts), Reason.NO_VALUES)
        return Judgement([comparison], rows.non_finite())

    def _extremes(self, rows: Rows) -> tuple[Floats, Floats]:
        """Bounds on the scaled magnitudes."""
        least = np.maximum(np.maximum(rows.numbers("min"), -rows.numbers("max")), 0)
        return least * self.scale, statistic(rows, "abs_max") * self.scale


class CastOverflow(_Cast):
    """Too many values would round past the largest number of a narrower type. By default it looks at activations,
    gradients and weights."""

    condition: Literal["cast_overflow"]

    def known_count(self, rows: Rows) -> Floats:
        (least, most), limit = self._extremes(rows), _LIMITS[self.dtype][1]
        return np.select([most < limit, least >= limit], [0.0, rows.numbers("count")], np.nan)

    def count(self, values: Floats) -> int:
        return int(np.count_nonzero(np.abs(values) * self.scale >= _LIMITS[self.dtype][1]))


class CastUnderflow(_Cast):
    """Too many values that are not zero would round to zero in a narrower type. By default it looks at activations,
    gradients and weights."""

    condition: Literal["cast_underflow"]

    def known_count(self, rows: Rows) -> Floats:
        (least, most), limit = self._extremes(rows), _LIMITS[self.dtype][0]
        not_zero = rows.numbers("count") - statistic(rows, "zero_count")
        return np.select([least > limit, most <= limit], [0.0, not_zero], np.nan)

    def count(self, values: Floats) -> int:
        return int(np.count_nonzero((np.abs(values) * self.scale <= _LIMITS[self.dtype][0]) & (values != 0)))
