"""The watchpoints that MindInsight recommends, under its names and in its order."""

import math
from functools import cache
from typing import Any

from dumpline.watchpoints.conditions import CONDITIONS
from dumpline.watchpoints.watchpoint import Watchpoint


def _range(op_types: list[str], start: float, end: float, **threshold: float) -> dict[str, Any]:
    bounds = {"range_start_inclusive": start, "range_end_inclusive": end}
    return {"condition": "activation_range", "select": {"op_type": op_types}, **bounds, **threshold}


def _sigmoid(x: float) -> float:
    return 1 / (1 + math.exp(-x))


_PARAMETERS: dict[str, dict[str, Any]] = {
    "weight_initialization": {"zero_percentage_ge": 100},
    "weight_change_too_large": {"abs_mean_update_ratio_gt": 1},
    "weight_not_changed": {"rtol": 1e-5, "atol": 1e-8},
    "weight_change_too_small": {"abs_mean_update_ratio_lt": 1e-4},
    "gradient_vanishing": {"abs_mean_lt": 1e-9},
    "operator_overflow": {},
    "tensor_overflow": {},
    "tensor_all_zero": {"zero_percentage_ge": 100},
    "tanh_activation_range": _range(["Tanh"], math.tanh(-8.8), math.tanh(8.8), range_percentage_lt=0.1),
    "sigmoid_activation_range": _range(["Sigmoid"], _sigmoid(-16.2), _sigmoid(16.2), range_percentage_lt=0.1),
    "relu_activation_range": _range(["ReLU", "ReLUV2"], -1, 0, range_percentage_gt=99.9),
}


@cache
def recommended() -> tuple[Watchpoint, ...]:
    """All are warnings, and one that selects nothing is not reported."""
    entries = [
        {"name": f"recommend_{name}_watchpoint", "condition": name, "severity": "warning", "optional": True} | given
        for name, given in _PARAMETERS.items()
    ]
    return tuple(CONDITIONS[str(each["condition"])].model_validate(each) for each in entries)


def is_recommended(watchpoint: Watchpoint) -> bool:
    """Whether it came from the set. One that a user spelt out with the same name and values did not."""
    return any(watchpoint is each for each in recommended())
