"""Statistics rows as text."""

from collections.abc import Mapping, Sequence
from typing import Any

from dumpline.model.phrases import non_finite_of, type_of

Row = Mapping[str, Any]

HEADER = ("type", "min", "max", "mean", "non-finite")
SPARK_WIDTH = 60
_BLOCKS = "▁▂▃▄▅▆▇█"


def cells_of(row: Row) -> list[object]:
    """For the columns of `HEADER`."""
    return [type_of(row["dtype"], row["shape"]), row["min"], row["max"], row["mean"], non_finite_of(row)]


def tensor_of(row: Row) -> str:
    return f"{row['side']} {row['slot']}" + (f", occurrence {row['occurrence']}" if row["occurrence"] else "")


def sparkline(values: Sequence[float | None], non_finite: Sequence[bool]) -> str:
    """A mark stands for one value, or for the largest of several. `!` is for a non-finite one, and a gap for none."""
    known = [each for each in values if each is not None]
    low, high = min(known, default=0.0) / 2, max(known, default=0.0) / 2  # halved, so that the span stays finite
    stride, marks = -(-len(values) // SPARK_WIDTH), []
    for start in range(0, len(values), stride):
        top = max((each for each in values[start : start + stride] if each is not None), default=None)
        if any(non_finite[start : start + stride]):
            marks.append("!")
        elif top is None:
            marks.append(" ")
        else:
            marks.append(_BLOCKS[round((top / 2 - low) / (high - low) * 7) if high > low else 3])
    return "".join(marks)


def hits_of(row: Row) -> str:
    return f"[hit: {', '.join(row['hits'])}]" if row.get("hits") else ""
