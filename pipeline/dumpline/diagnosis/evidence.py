"""What every kind of finding tells in the same way."""

from typing import Any

from dumpline.diagnosis.flow import Row
from dumpline.graph.stacks import user_frame

MAX_NAMES = 20
"""Of the other nodes and weights that one finding lists."""
_SHOWN = (
    *("dtype", "shape", "count", "nan_count", "pos_inf_count", "neg_inf_count", "zero_count", "min", "max", "mean"),
    *("has_nan", "has_pos_inf", "has_neg_inf"),
)


def statistics_of(row: Row | None) -> dict[str, Any]:
    return {name: row[name] if row else None for name in _SHOWN}


def occurrence_of(number: int) -> dict[str, int]:
    """Nothing for the first."""
    return {"occurrence": number} if number else {}


def source_of(stack: str) -> str | None:
    frame = user_frame(stack)
    return str(frame) if frame else None
