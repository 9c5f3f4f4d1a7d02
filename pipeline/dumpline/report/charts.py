"""The geometry of the report's charts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dumpline.model.verdict import Finding
from dumpline.query.overview import HeatMap

WIDTH, HEIGHT = 400, 110
MAX_TICKS = 8
_LOG_SPAN = 1e4
"""Values that span more than this factor get a logarithmic axis."""


class Point(NamedTuple):
    step: int
    values: tuple[float, float, float] | None
    """The least, the mean and the greatest. None if nothing is finite."""
    non_finite: bool


@dataclass(frozen=True, slots=True)
class Plot:
    """In a box of WIDTH by HEIGHT. A step with no finite value breaks the lines."""

    bands: list[str]
    means: list[str]
    non_finite: list[float]
    low: float | None
    high: float | None
    logarithmic: bool
    first: int
    last: int
    marks: list[tuple[float, Finding]]


@dataclass(frozen=True, slots=True)
class Bin:
    x: int
    y: int
    look: str
    words: str


def plot_of(points: list[Point], marked: Sequence[Finding] = ()) -> Plot:
    """The mean in a band from the least value to the greatest. It reaches a finding whose step has no point."""
    steps = [points[0].step, points[-1].step, *(finding.step for finding in marked)]
    first, last = min(steps), max(steps)

    def x(step: int) -> float:
        return round(WIDTH * (step - first) / (last - first), 1) if last > first else WIDTH / 2

    runs: list[list[tuple[float, float, float, float]]] = [[]]
    for step, known, _ in points:
        if known is None:
            runs.append([])
        else:
            low, mean, high = known
            runs[-1].append((x(step), low, min(max(mean, low), high), high))
    values = [each for run in runs for point in run for each in point[1:]]
    sizes = [size for run in runs for _, low, _, high in run if (size := max(abs(low), abs(high)))]
    logarithmic = bool(sizes) and max(sizes) / _LOG_SPAN > min(sizes)
    least, most = min(values, default=None), max(values, default=None)
    y = _axis(least or 0.0, most or 0.0, min(sizes) if logarithmic else None)

    def line(run: list[tuple[float, float, float, float]], part: int) -> list[str]:
        return [f"{point[0]},{y(point[part]):.1f}" for point in run * (2 if len(run) == 1 else 1)]

    bands = [" ".join(line(run, 3) + line(run, 1)[::-1]) for run in runs if run]
    means = [" ".join(line(run, 2)) for run in runs if run]
    non_finite = [x(point.step) for point in points if point.non_finite]
    marks = [(x(finding.step), finding) for finding in marked]
    return Plot(bands, means, non_finite, least, most, logarithmic, first, last, marks)


def _axis(low: float, high: float, unit: float | None) -> Callable[[float], float]:
    """With a unit, it is logarithmic on both sides of zero, beyond that size."""

    def scaled(value: float) -> float:
        if unit is None:
            return value / 2  # so that the span stays finite
        return math.copysign(math.log(max(abs(value), unit)) - math.log(unit) + min(abs(value), unit) / unit, value)

    bottom, span = scaled(low), scaled(high) - scaled(low)
    return lambda value: HEIGHT * (1 - (scaled(value) - bottom) / span) if span else HEIGHT / 2


def bins_of(heat: HeatMap, marked: Sequence[Finding]) -> list[Bin]:
    """Non-finite tensors that every cell has, such as masks, don't colour it."""
    usual = min((count for count, size in zip(heat.non_finite, heat.tensors, strict=True) if size), default=0)
    usual = 0 if any(heat.faults[:: len(heat.steps) or 1]) else usual
    bins = []
    warned = {
        (_span_of(heat.ranks, each.rank), _span_of(heat.steps, each.step))
        for each in marked
        if each.severity == "warning"
    }
    for at, (tensors, non_finite) in enumerate(zip(heat.tensors, heat.non_finite, strict=True)):
        y, x = divmod(at, len(heat.steps))
        if heat.faults[at]:
            look = "fault"
        elif (y, x) in warned:
            look = "warning"
        elif non_finite > usual:
            look = "many" if 4 * non_finite > tensors else "some"
        else:
            look = "missing" if heat.missing[at] else "hit" if heat.hits[at] else "clean"
        found = f"{non_finite:,} of {tensors:,} tensors non-finite" if tensors else "no data"
        found += f", {heat.hits[at]:,} hits" * bool(heat.hits[at])
        bins.append(Bin(x, y, look, f"Rank {heat.rank[at]}, step {heat.step[at]}: {found}"))
    return sorted(bins, key=lambda cell: cell.look in ("fault", "warning"))  # so that no neighbour covers an outline


def _span_of(spans: list[tuple[int, int]], number: int) -> int | None:
    return next((at for at, (first, last) in enumerate(spans) if first <= number <= last), None)


def ticks_of(spans: list[tuple[int, int]]) -> list[tuple[float, int]]:
    """A few bins' first numbers, each with its middle's place as a percentage."""
    places = range(0, len(spans), -(-len(spans) // MAX_TICKS) or 1)
    return [(round(100 * (at + 0.5) / len(spans), 2), spans[at][0]) for at in places]
