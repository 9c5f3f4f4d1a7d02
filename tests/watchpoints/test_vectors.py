"""The outcomes that were recorded from MindSpore's engine."""

import json

import numpy as np
import pytest

from dumpline.watchpoints.checking import check_tensors
from dumpline.watchpoints.hits import merged
from dumpline.watchpoints.linking import check_change
from dumpline.watchpoints.reasons import Reason
from tests.watchpoints.tables import Step, cells, watch

IDS = {
    13: ["tensor_overflow", "weight_overflow", "gradient_exploding"],
    15: ["tensor_too_large", "weight_too_large", "gradient_too_large"],
    16: ["tensor_too_small", "weight_too_small", "gradient_vanishing"],
    17: ["tensor_all_zero"],
    18: ["weight_change_too_large"],
    19: ["weight_change_too_small"],
    20: ["weight_not_changed"],
    21: ["tensor_range", "activation_range"],
}
SPOILT = {
    "previous_nan": Reason.PREVIOUS_NON_FINITE,
    "previous_inf": Reason.PREVIOUS_NON_FINITE,
    "resized": Reason.RESHAPED,
}


def array(tensor, which):
    values = tensor[which]
    return values and np.array([float(each) if isinstance(each, str) else each for each in values], tensor["dtype"])


def check(watchpoints, x, p):
    now, before = Step({"t": x}, step=1), None if p is None else Step({"t": p})
    change = check_change(watchpoints, now.table, before and before.table, now.read, before and before.read)
    return merged([check_tensors(watchpoints, now.table, now.read), change])


def corrected(case, number, x, p):
    """What is right where the engine ignores epsilon, or is silent about a previous value that it cannot use."""
    if number in (18, 19, 20) and case["tensor"] in SPOILT:
        return {"outcome": "error", "error_code": SPOILT[case["tensor"]]}
    if case["watchpoint"] == "moved_epsilon_1" and case["outcome"] != "error":
        x, p = x.astype(np.float64), p.astype(np.float64)
        ratio = np.abs(x - p).mean() / (np.abs(p).mean() + 1)
        hit = {"outcome": "hit", "parameters": {"abs_mean_update_ratio_gt": {"hit": True, "actual": ratio}}}
        return hit if ratio > 0.1 else {"outcome": "quiet"}
    return case


def test_all_recorded_outcomes_match_under_every_id(corpus):
    vectors = json.loads((corpus / "mindinsight/tensor-vectors.json").read_text())
    assert len(vectors["checks"]) == 280
    for case in vectors["checks"]:
        tensor, given = vectors["tensors"][case["tensor"]], vectors["watchpoints"][case["watchpoint"]]
        x, p = array(tensor, "current"), array(tensor, "previous")
        expected = corrected(case, given["check"], x, p)
        for condition in IDS[given["check"]]:
            [watchpoint] = watch(condition, select={"role": "weight"}, **given["parameters"])
            found = check([watchpoint], x, p)
            assert cells(found.unchecked, "code") == [expected.get("error_code")] * (expected["outcome"] == "error"), (
                case
            )
            assert bool(found.hits) == (expected["outcome"] == "hit"), case
            if not (thresholds := expected.get("parameters")):
                continue
            crossed = [(name, given["parameters"][name]) for name, each in thresholds.items() if each["hit"]]
            assert cells(found.hits, "parameter", "threshold") == crossed, case
            # Thresholds that everything crosses show the actual values of those that were not crossed too.
            loose = watchpoint.model_copy(update={name: np.inf if "_lt" in name else -np.inf for name in thresholds})
            actual = dict(cells(check([loose], x, p).hits, "parameter", "actual"))
            slack = 1e-15 * np.abs(x.astype(np.float64)).max()
            recorded = {name: each["actual"] for name, each in thresholds.items()}
            assert actual == pytest.approx(recorded, rel=1e-9, abs=slack), case
