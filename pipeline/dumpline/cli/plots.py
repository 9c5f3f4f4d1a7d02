"""Curves drawn in plain characters."""

import math
from collections.abc import Sequence

from dumpline.cli.output import cell_of

MARKS = "*+ox#@%&"
SHARED = "="
HEIGHT, WIDTH = 9, 64
LOGARITHMIC = 100
"""Values that are all positive, and differ by more than this factor, get a logarithmic axis."""

Curve = Sequence[tuple[int, float]]
"""Steps and their values."""


def plot(title: str, curves: Sequence[Curve], first: int, last: int, *, linear: bool = False) -> list[str]:
    """The lines of one plot, from step `first` to `last`. Values that are not finite get a row above the others."""
    values = [value for curve in curves for _, value in curve if math.isfinite(value)]
    low, high = min(values, default=0.0), max(values, default=0.0)
    is_logarithmic = not linear and low > 0 and high > LOGARITHMIC * low
    height = HEIGHT if high > low else int(bool(values))

    def scaled(value: float) -> float:
        return math.log(value) if is_logarithmic else value / 2  # halved, so that the span stays finite

    grid, bottom, span = [[" "] * WIDTH for _ in range(height + 1)], scaled(low), scaled(high) - scaled(low)
    for mark, curve in zip(MARKS, curves, strict=False):
        for step, value in curve:
            row = height - round((scaled(value) - bottom) / (span or 1) * (height - 1)) if math.isfinite(value) else 0
            column = round((step - first) / (last - first or 1) * (WIDTH - 1))
            grid[row][column] = mark if grid[row][column] in (" ", mark) else SHARED
    labels = {1: cell_of(high), height: cell_of(low), 0: "NaN or Inf"}
    rows = [f"{labels.get(at, ''):>10} |{''.join(row)}".rstrip() for at, row in enumerate(grid)]
    ends = f"step {first:,}", f"{last:,}" * (last > first)
    axis = [f"{'':>10} +{'-' * WIDTH}", f"{'':>12}{ends[0]}{ends[1]:>{WIDTH - len(ends[0])}}".rstrip()]
    return [title + " (log scale)" * is_logarithmic, *rows[0 if "".join(grid[0]).strip() else 1 :], *axis]
