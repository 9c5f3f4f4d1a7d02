"""A watchpoint as MindInsight shows it."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dumpline.compat.mindinsight.display import Record

_ABBREVIATIONS = {
    "activation_range": "AR",
    "gradient_exploding": "GE",
    "gradient_too_large": "GL",
    "gradient_vanishing": "GV",
    "operator_overflow": "OO",
    "tensor_all_zero": "TZ",
    "tensor_overflow": "TO",
    "tensor_range": "TR",
    "tensor_too_large": "TL",
    "tensor_too_small": "TS",
    "weight_change_too_large": "WCL",
    "weight_change_too_small": "WCS",
    "weight_initialization": "WI",
    "weight_not_changed": "WNC",
    "weight_overflow": "WO",
    "weight_too_large": "WL",
    "weight_too_small": "WS",
}


@dataclass(frozen=True, slots=True)
class Watchpoint:
    """What a hit refers to. Its condition is not checked."""

    watchpoint_id: int
    watch_condition: Mapping[str, Any]
    name: str | None = None

    def get_watch_condition_info(self) -> Record:
        """A condition that has one of MindInsight's ids gains its `abbr`."""
        condition = copy.deepcopy(dict(self.watch_condition))
        if abbreviation := _ABBREVIATIONS.get(str(condition.get("id"))):
            condition.setdefault("abbr", abbreviation)
        return {"id": self.watchpoint_id, "watch_condition": condition} | ({"name": self.name} if self.name else {})
