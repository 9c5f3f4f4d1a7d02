"""Statistics rows as text."""

from collections.abc import Mapping, Sequence
from typing import Any

Row = Mapping[str, Any]

HEADER = ("type", "min", "max", "mean", "non-finite")
SPARK_WIDTH = 60
_BLOCKS = "▁▂▃▄▅▆▇█"
_KINDS = (("nan", "NaN"), ("pos_inf", "+Inf"), ("neg_inf", "-Inf"))


def cells_of(row: Row) -> list[object]:
    """For the columns of `HEADER`."""
    return [type_of(row["dtype"], row["shape"]), row["min"], row["max"], row["mean"], non_finite_of(row)]


def type_of(dtype: str | None, shape: Sequence[int] | None) -> str:
    return f"{dtype}[{','.join(map(str, shape or ()))}]" if dtype else "not dumped"


def tensor_of(row: Row) -> str:
    return f"{row['side']} {row['slot']}" + (f" #{row['occurrence'] + 1}" if row["occurrence"] else "")


def non_finite_of(row: Row) -> str:
    """A source that gives no counts may still show which kinds are there."""
    return ", ".join(
        f"{count:,} {word}" if (count := row[f"{kind}_count"]) else word
        for kind, word in _KINDS
        if row[f"{kind}_count"] or row.get(f"has_{kind}")
    )


def sparkline(values: Sequence[float | None], spoilt: Sequence[bool]) -> str:
    """A mark stands for one value, or for the largest of several. `!` is for a non-finite one, and a gap for none."""
    known = [each for each in values if each is not None]
    low, high = min(known, default=0.0) / 2, max(known, default=0.0) / 2  # halved, so that the span stays finite
    stride, marks = -(-len(values) // SPARK_WIDTH), []
    for start in range(0, len(values), stride):
        top = max((each for each in values[start : start + stride] if each is not None), default=None)
        if any(spoilt[start : start + stride]):
            marks.append("!")
        elif top is None:
            marks.append(" ")
        else:
            marks.append(_BLOCKS[round((top / 2 - low) / (high - low) * 7) if high > low else 3])
    return "".join(marks)


def hits_of(row: Row) -> str:
    return f"[hit: {', '.join(row['hits'])}]" if row.get("hits") else ""
