"""Reading one statistics row."""

import math
from collections.abc import Hashable
from typing import Any

from dumpline.model.tensors import NAN, NEG_INF, POS_INF, is_float

Row = dict[str, Any]

LARGEST = {"float16": 65504.0, "bfloat16": 3.38953e38, "float32": 3.40282e38, "float8_e4m3fn": 448.0}


def non_finite_in(row: Row) -> int | None:
    """The kinds of non-finite value in it as bits, or None if the dump doesn't show."""
    flags = nan, pos_inf, neg_inf = row["has_nan"], row["has_pos_inf"], row["has_neg_inf"]
    if flags == (False, False, False):
        return 0
    kinds = NAN * bool(nan) + POS_INF * bool(pos_inf) + NEG_INF * bool(neg_inf)
    if kinds or not is_float(row["dtype"]) or not row["count"]:
        return kinds
    return None


def extreme_of(row: Row | None) -> float:
    """Its finite value that is furthest from zero."""
    return float(max((row["min"] or 0, row["max"] or 0) if row else (0,), key=abs))


def is_zero(row: Row) -> bool:
    return bool(row["min"] == 0 == row["max"])


def cast_overflows(finite: Row | None, narrowed: Row) -> bool:
    """True if a cast of the first to the second's type would explain the second's Inf."""
    too_large = abs(extreme_of(finite)) > LARGEST.get(narrowed["dtype"], math.inf)
    return too_large and not (non_finite_in(narrowed) or 0) & NAN


def content_of(row: Row) -> Hashable:
    """Equal for tensors with equal values and, where there is no fingerprint, for some others."""
    if row["fingerprint"] is not None:
        return row["dtype"], row["fingerprint"]
    statistics = row["min"], row["max"], row["mean"], row["l2"], row["nan_count"]
    return row["dtype"], row["count"], *statistics, non_finite_in(row)
