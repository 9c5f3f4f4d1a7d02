"""Conditions on overflow: in a tensor's values, and as the device reported it."""

from collections.abc import Collection
from typing import Literal

import numpy as np

from dumpline.results.segments import FLAGS
from dumpline.watchpoints.judgement import Comparison, Judgement
from dumpline.watchpoints.rows import Rows
from dumpline.watchpoints.statistics import statistic
from dumpline.watchpoints.watchpoint import OnStatistics, Watchpoint, unblocked


class NonFinite(OnStatistics):
    """A value is NaN or infinite. The actual value is how many are, where the dump gives counts."""

    condition: Literal["tensor_overflow", "weight_overflow", "gradient_exploding"]

    def judge(self, rows: Rows) -> Judgement:
        unknown = ~np.logical_and.reduce([rows.known(name) for name in FLAGS])
        if unknown.any():
            unknown &= rows.matches("dtype", "float|complex")
        actual, hit = statistic(rows, "non_finite_count"), rows.non_finite() > 0
        return Judgement([Comparison("non_finite_count_gt", 0.0, actual, hit, unknown)], unblocked(rows))


class OperatorOverflow(Watchpoint):
    """An overflow record of the device names the operator, whatever its values. Only Ascend writes such records."""

    need = "overflow_records"

    condition: Literal["operator_overflow"]

    def judge(self, rows: Rows, overflowed: Collection[str]) -> Judgement:
        """`overflowed` has the nodes that the records of this rank's step name."""
        hit = np.array([node in overflowed for node in rows.cells("node").to_pylist()], bool)
        comparison = Comparison("overflow_record", None, np.full(len(rows), np.nan), hit, np.zeros(len(rows), bool))
        return Judgement([comparison], unblocked(rows))
