"""Conditions on the stored statistics of one tensor."""

from dataclasses import replace
from typing import Any, Literal, get_args

from pydantic import Field

from dumpline.watchpoints.fields import Percentage, Size
from dumpline.watchpoints.judgement import Comparison, Judgement, compare
from dumpline.watchpoints.rows import Rows
from dumpline.watchpoints.statistics import NonFiniteCount, Statistic, statistic
from dumpline.watchpoints.watchpoint import OnStatistics, unblocked


def compare_statistic(rows: Rows, parameter: str, threshold: float) -> Comparison:
    """For a parameter named `<statistic>_<operator>`."""
    comparison = compare(parameter, threshold, statistic(rows, parameter[:-3]))
    if (parameter, threshold) == ("zero_percentage_ge", 100) and comparison.unknown.any():
        # One value that is not zero settles it, though the share of zeros stays unknown.
        return replace(comparison, unknown=comparison.unknown & ~(statistic(rows, "abs_max") > 0))
    return comparison


class _ByName(OnStatistics):
    """Each threshold's name says what it compares."""

    def judge(self, rows: Rows) -> Judgement:
        return Judgement([compare_statistic(rows, *each) for each in self.thresholds()], rows.non_finite())


class TooLarge(_ByName):
    """The mean of the absolute values, the maximum, the minimum or the mean is above its threshold."""

    condition: Literal["tensor_too_large", "weight_too_large", "gradient_too_large"]
    abs_mean_gt: Size | None = None
    max_gt: float | None = None
    min_gt: float | None = None
    mean_gt: float | None = None


class TooSmall(_ByName):
    """The mean of the absolute values, the maximum, the minimum or the mean is below its threshold."""

    condition: Literal["tensor_too_small", "weight_too_small", "gradient_vanishing"]
    abs_mean_lt: Size | None = None
    max_lt: float | None = None
    min_lt: float | None = None
    mean_lt: float | None = None


class AllZero(_ByName):
    """At least this percentage of the values are zero."""

    condition: Literal["tensor_all_zero"]
    zero_percentage_ge: Percentage = 100.0


class Initialization(_ByName):
    """A weight starts with too many zeros, or too large a value. It looks at step 0, unless `steps` is given."""

    condition: Literal["weight_initialization"]
    zero_percentage_ge: Percentage | None = Field(100.0, description="null turns it off.")
    max_gt: float | None = None
    min_lt: float | None = None

    def usual_selection(self) -> dict[str, Any]:
        return super().usual_selection() | {"steps": 0}


class Threshold(OnStatistics):
    """Any statistic is above (gt), at least (ge), below (lt) or at most (le) a threshold."""

    condition: Literal["threshold"]
    statistic: Statistic
    gt: float | None = None
    ge: float | None = None
    lt: float | None = None
    le: float | None = None
    finite_only: bool = Field(
        False, description="Judge a tensor that holds NaN or Inf by its finite values, and don't leave it unchecked."
    )

    def judge(self, rows: Rows) -> Judgement:
        actual = statistic(rows, self.statistic)
        comparisons = [compare(f"{self.statistic}_{name}", value, actual) for name, value in self.thresholds()]
        regardless = self.finite_only or self.statistic in ("count", *get_args(NonFiniteCount))
        return Judgement(comparisons, unblocked(rows) if regardless else rows.non_finite())
