"""The statistics that a condition can name: those stored, and those that follow from them."""

from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np

from dumpline.watchpoints.fields import AnyCase
from dumpline.watchpoints.rows import Floats, Rows

NonFiniteCount = Literal["nan_count", "pos_inf_count", "neg_inf_count", "non_finite_count"]
Statistic = Annotated[
    Literal[
        "min",
        "max",
        "mean",
        "abs_mean",
        "abs_max",
        "max_min",
        "std",
        "l2",
        "rms",
        "count",
        "zero_count",
        "zero_percentage",
        "negative_count",
        "negative_percentage",
        NonFiniteCount,
    ],
    AnyCase,
]


def statistic(rows: Rows, name: str) -> Floats:
    """NaN where the dump does not give it."""
    return _DERIVED[name](rows) if name in _DERIVED else rows.numbers(name)


def percentage(rows: Rows, counts: Floats) -> Floats:
    return 100 * counts / rows.numbers("count")


def medians(matrix: Floats) -> Floats:
    """The median of the numbers in each row that are not NaN, or NaN. `np.nanmedian` is far slower, and warns."""
    ordered, held, at = np.sort(matrix), np.count_nonzero(~np.isnan(matrix), axis=1), np.arange(len(matrix))
    middle: Floats = ordered[at, (held - 1) // 2] / 2 + ordered[at, held // 2] / 2
    return middle


def times(values: Floats, usual: Floats) -> Floats:
    """`values / usual`, where zero is once zero."""
    return np.where(values == usual, 1.0, values / usual)


def _abs_mean(rows: Rows) -> Floats:
    """Frameworks don't report it, but for values of one sign it is the size of the mean."""
    stored = rows.numbers("abs_mean")
    if not np.isnan(stored).any():
        return stored
    one_sign = (rows.numbers("min") >= 0) | (rows.numbers("max") <= 0)
    return np.where(np.isnan(stored) & one_sign, np.abs(rows.numbers("mean")), stored)


def _zero_count(rows: Rows) -> Floats:
    """Where it is not reported, the extremes can still show that no value is zero, or that all are."""
    stored = rows.numbers("zero_count")
    if not np.isnan(stored).any():
        return stored
    low, high = rows.numbers("min"), rows.numbers("max")
    cases = [~np.isnan(stored), (low > 0) | (high < 0), low == high]
    return np.select(cases, [stored, 0.0, _finite_count(rows)], np.nan)


def _non_finite_count(rows: Rows) -> Floats:
    return rows.numbers("nan_count") + rows.numbers("pos_inf_count") + rows.numbers("neg_inf_count")


def _finite_count(rows: Rows) -> Floats:
    count: Floats = rows.numbers("count") - np.where(rows.non_finite() > 0, _non_finite_count(rows), 0)
    return count


_DERIVED: dict[str, Callable[[Rows], Floats]] = {
    "abs_mean": _abs_mean,
    "abs_max": lambda rows: np.maximum(np.abs(rows.numbers("min")), np.abs(rows.numbers("max"))),
    "max_min": lambda rows: rows.numbers("max") - rows.numbers("min"),
    "rms": lambda rows: rows.numbers("l2") / np.sqrt(_finite_count(rows)),
    "zero_count": _zero_count,
    "zero_percentage": lambda rows: percentage(rows, _zero_count(rows)),
    "negative_percentage": lambda rows: percentage(rows, rows.numbers("negative_count")),
    "non_finite_count": _non_finite_count,
}
