"""Conditions on one tensor across the ranks of a step."""

from typing import Any, Literal

import numpy as np
from pydantic import Field

from dumpline.watchpoints.judgement import Comparison, Judgement, compare
from dumpline.watchpoints.reasons import Reason
from dumpline.watchpoints.rows import Ints, Rows, flag, run_starts
from dumpline.watchpoints.statistics import Statistic, medians, statistic, times
from dumpline.watchpoints.watchpoint import OnRanks


class RankOutlier(OnRanks):
    """A statistic's size on one rank is many times above or below its median over the ranks, of which it needs three.
    The actual value is that ratio, the larger over the smaller."""

    condition: Literal["rank_outlier"]
    statistic: Statistic = "abs_mean"
    ratio_gt: float = Field(10.0, gt=1)

    def judge(self, rows: Rows, tensors: Ints) -> Judgement:
        non_finite = rows.non_finite()
        size = np.where(non_finite == 0, np.abs(statistic(rows, self.statistic)), np.nan)
        ranks, columns = np.unique(rows.integers("rank"), return_inverse=True)
        matrix = np.full((tensors.max() + 1, len(ranks)), np.nan)
        matrix[tensors, columns] = size
        usual, usable = medians(matrix)[tensors], ~np.isnan(size)
        ratio = times(np.maximum(size, usual), np.minimum(size, usual))
        few = usable & (np.bincount(tensors, usable)[tensors] < 3)
        return Judgement([compare("ratio_gt", self.ratio_gt, ratio)], non_finite | flag(few, Reason.FEW_RANKS))


class ReplicasDiffer(OnRanks):
    """A rank's copy is not the one that most ranks hold; in a tie, the lowest rank's counts as right. Copies are
    compared bit for bit by fingerprint or, where one has none, by min, max, mean and l2. The actual value is the
    number of ranks that disagree with it. By default it looks at weights."""

    condition: Literal["replicas_differ"]

    def usual_selection(self) -> dict[str, Any]:
        return {"role": "weight"}

    def judge(self, rows: Rows, tensors: Ints) -> Judgement:
        numbers = np.array([rows.numbers(name) for name in ("min", "max", "mean", "l2")])
        printed, non_finite = rows.known("fingerprint"), rows.non_finite()
        usable = printed | ~np.isnan(numbers).all(axis=0) | (non_finite > 0)
        by_print = (np.bincount(tensors, usable & ~printed) == 0)[tensors]
        bits = np.where(np.isnan(numbers), np.inf, numbers + 0.0).view(np.uint64)
        keys = np.vstack([rows.integers("fingerprint") * by_print, bits * ~by_print, non_finite.astype(np.uint64)])

        held = np.bincount(tensors, usable)[tensors]
        hit, agreeing = np.zeros(len(rows), bool), held.copy()
        # Sorting is the cost, so only tensors whose copies are not all equal to one of them are sorted.
        sample = np.zeros(tensors.max() + 1, np.int64)
        sample[tensors[usable]] = np.flatnonzero(usable)
        differs = usable & (keys != keys[:, sample[tensors]]).any(axis=0)
        split = np.flatnonzero(usable & (np.bincount(tensors, differs) > 0)[tensors])
        if len(split):
            order = split[np.lexsort((*keys[:, split], tensors[split]))]
            starts = run_starts(tensors[order], *keys[:, order])
            sizes, leaders = np.diff(starts, append=len(order)), order[starts]
            ranking = np.lexsort((leaders, -sizes, tensors[leaders]))
            wrong = np.ones(len(starts), bool)
            wrong[ranking[run_starts(tensors[leaders][ranking])]] = False
            hit[order], agreeing[order] = np.repeat(wrong, sizes), np.repeat(sizes, sizes)
        comparison = Comparison("disagreeing_ranks", None, (held - agreeing).astype(np.float64), hit, ~usable)
        return Judgement([comparison], flag(usable & (held < 2), Reason.FEW_RANKS))
