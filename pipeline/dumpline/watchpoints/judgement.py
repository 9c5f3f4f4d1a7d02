"""What a condition says of some rows."""

from dataclasses import dataclass

import numpy as np

from dumpline.watchpoints.reasons import Reason
from dumpline.watchpoints.rows import Floats, Ints, Mask

_OPERATORS: dict[str, np.ufunc] = {"gt": np.greater, "ge": np.greater_equal, "lt": np.less, "le": np.less_equal}


@dataclass(frozen=True, slots=True)
class Comparison:
    """One threshold against every row."""

    parameter: str
    threshold: float | None
    actual: Floats
    hit: Mask
    unknown: Mask
    """Rows of which it cannot be said whether they hit."""
    why_unknown: Reason = Reason.NO_STATISTIC


@dataclass(frozen=True, slots=True)
class Judgement:
    """A row that is not blocked hits each comparison that it crosses. If it crosses none and one is unknown, it could
    not be checked."""

    comparisons: list[Comparison]
    blocked: Ints
    """For each row, the reasons for which nothing is compared."""


def compare(parameter: str, threshold: float, actual: Floats, why_unknown: Reason = Reason.NO_STATISTIC) -> Comparison:
    """The parameter's name ends in its operator, as `max_gt` does. NaN is an unknown value."""
    hit = _OPERATORS[parameter[-2:]](actual, threshold)
    return Comparison(parameter, threshold, actual, hit, np.isnan(actual), why_unknown)
