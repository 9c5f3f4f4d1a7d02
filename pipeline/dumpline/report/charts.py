"""The geometry of the report's charts."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dumpline.query.overview import HeatMap

WIDTH, HEIGHT = 400, 110
MAX_TICKS = 8
_LOG_SPAN = 1e4
"""Values that span more than this factor get a logarithmic axis."""


@dataclass(frozen=True, slots=True)
class Plot:
    """In a box of WIDTH by HEIGHT. A step with no finite value breaks the lines."""

    bands: list[str]
    means: list[str]
    spoilt: list[float]
    low: float | None
    high: float | None
    logarithmic: bool


@dataclass(frozen=True, slots=True)
class Bin:
    x: int
    y: int
    look: str
    words: str


def plot_of(rows: list[dict[str, Any]]) -> Plot:
    """The mean of a rollup, in a band from its least value on any rank to its greatest."""
    first, span = rows[0]["step"], rows[-1]["step"] - rows[0]["step"]
    xs = [round(WIDTH * (row["step"] - first) / span, 1) if span else WIDTH / 2 for row in rows]
    runs: list[list[tuple[float, float, float, float]]] = [[]]
    for x, row in zip(xs, rows, strict=True):
        low, high, mean = row["min_low"], row["max_high"], row["mean_mean"]
        if low is None or high is None:
            runs.append([])
        else:
            runs[-1].append((x, low, low / 2 + high / 2 if mean is None else min(max(mean, low), high), high))
    values = [each for run in runs for point in run for each in point[1:]]
    sizes = [size for run in runs for _, low, _, high in run if (size := max(abs(low), abs(high)))]
    logarithmic = bool(sizes) and max(sizes) / _LOG_SPAN > min(sizes)
    least, most = min(values, default=None), max(values, default=None)
    y = _axis(least or 0.0, most or 0.0, min(sizes) if logarithmic else None)

    def line(run: list[tuple[float, float, float, float]], part: int) -> list[str]:
        return [f"{point[0]},{y(point[part]):.1f}" for point in run * (2 if len(run) == 1 else 1)]

    bands = [" ".join(line(run, 3) + line(run, 1)[::-1]) for run in runs if run]
    spoilt = [x for x, row in zip(xs, rows, strict=True) if row["non_finite_ranks"]]
    return Plot(bands, [" ".join(line(run, 2)) for run in runs if run], spoilt, least, most, logarithmic)


def _axis(low: float, high: float, unit: float | None) -> Callable[[float], float]:
    """With a unit, it is logarithmic on both sides of zero, beyond that size."""

    def scaled(value: float) -> float:
        if unit is None:
            return value / 2  # so that the span stays finite
        return math.copysign(math.log(max(abs(value), unit)) - math.log(unit) + min(abs(value), unit) / unit, value)

    bottom, span = scaled(low), scaled(high) - scaled(low)
    return lambda value: HEIGHT * (1 - (scaled(value) - bottom) / span) if span else HEIGHT / 2


def bins_of(heat: HeatMap) -> list[Bin]:
    """Non-finite tensors that every cell has, such as masks, don't colour it."""
    usual = min((count for count, size in zip(heat.non_finite, heat.tensors, strict=True) if size), default=0)
    usual = 0 if any(heat.faults[:: len(heat.steps) or 1]) else usual
    bins = []
    for at, (tensors, spoilt) in enumerate(zip(heat.tensors, heat.non_finite, strict=True)):
        if heat.faults[at]:
            look = "fault"
        elif spoilt > usual:
            look = "many" if 4 * spoilt > tensors else "some"
        else:
            look = "missing" if heat.missing[at] else "hit" if heat.hits[at] else "clean"
        found = f"{spoilt:,} of {tensors:,} tensors non-finite" if tensors else "no data"
        found += f", {heat.hits[at]:,} hits" * bool(heat.hits[at])
        y, x = divmod(at, len(heat.steps))
        bins.append(Bin(x, y, look, f"Rank {heat.rank[at]}, step {heat.step[at]}: {found}"))
    return bins


def ticks_of(spans: list[tuple[int, int]]) -> list[tuple[float, int]]:
    """A few bins' first numbers, each with its middle's place as a percentage."""
    places = range(0, len(spans), -(-len(spans) // MAX_TICKS) or 1)
    return [(round(100 * (at + 0.5) / len(spans), 2), spans[at][0]) for at in places]
