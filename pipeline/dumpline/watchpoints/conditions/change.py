"""Conditions on the change of a tensor x from its previous value p."""

from typing import Literal

import numpy as np
from pydantic import Field

from dumpline.kernel import Tolerance
from dumpline.watchpoints.fields import Size
from dumpline.watchpoints.judgement import Comparison, Judgement, compare
from dumpline.watchpoints.watchpoint import Changes, OnChange


class _UpdateRatio(OnChange):
    epsilon: Size = 1e-9

    def judge(self, changes: Changes) -> Judgement:
        moved = changes.abs_mean_diff
        ratio = np.where(moved == 0, 0.0, moved / (changes.previous_abs_mean + self.epsilon))
        return Judgement([compare(*each, ratio) for each in self.thresholds()], changes.blocked)


class ChangeTooLarge(_UpdateRatio):
    """mean(abs(x - p)) / (mean(abs(p)) + epsilon) is above the threshold, for a tensor x and its previous value p."""

    condition: Literal["weight_change_too_large"]
    abs_mean_update_ratio_gt: Size = 0.1


class ChangeTooSmall(_UpdateRatio):
    """mean(abs(x - p)) / (mean(abs(p)) + epsilon) is below the threshold, for a tensor x and its previous value p."""

    condition: Literal["weight_change_too_small"]
    abs_mean_update_ratio_lt: Size = 1e-4


class NotChanged(OnChange):
    """abs(x - p) <= atol + rtol * abs(p) for every element x and its previous value p. The actual value is the largest
    abs(x - p) / abs(p), which can be above rtol where atol covers it."""

    condition: Literal["weight_not_changed"]
    rtol: Size = 1e-5
    atol: Size = 1e-8
    equal_nan: bool = Field(False, description="As in MindInsight it has no effect: a tensor with NaN is not checked.")

    def tolerance(self) -> Tolerance:
        return Tolerance(self.rtol, self.atol)

    def judge(self, changes: Changes) -> Judgement:
        outside = changes.outside_count
        comparison = Comparison("rtol", self.rtol, changes.max_rel_diff, outside == 0, np.isnan(outside))
        return Judgement([comparison], changes.blocked)
