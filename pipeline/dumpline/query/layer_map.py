"""A map of layers against steps: how far each layer's norm is from what it had been, and which moved first."""

import warnings
from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from dumpline.query.layer_norms import Measure, Norms, layer_norms
from dumpline.query.overview import Bounds, Span, span_of
from dumpline.results.snapshot import Snapshot

MAX_ROWS, MAX_COLUMNS = 48, 160
EARLIER, LEAST_EARLIER = 16, 4
"""A norm is held against the median of that many before it."""
LEAST_FACTOR: dict[Measure, float] = {"activations": 1.5, "gradients": 4.0, "weights": 1.05}
OVER_USUAL = 3.0
"""A layer has moved once it is off by that factor, and this many times as far as in any of the steps before."""
SHARED = 0.75

_Floats = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class FirstMove:
    layer: str
    row: int
    step: int
    factor: float
    others: int
    """How many other layers moved in the same step."""


@dataclass(frozen=True, slots=True)
class LayerGrid:
    """Each list from `step` on has an item for each bin, row by row, and describes the cell that is furthest off."""

    measure: Measure
    layers: list[str]
    steps: list[Span]
    step: list[int]
    norm: list[float | None]
    factor: list[float | None]
    node: list[str | None]
    first: FirstMove | None


@dataclass(frozen=True, slots=True)
class LayerMap:
    rank: int
    sampled: bool
    grids: list[LayerGrid]


def layer_map_of(snapshot: Snapshot, rank: int, steps: Bounds = (None, None)) -> LayerMap:
    first, last = span_of(steps)
    found, is_sampled = layer_norms(snapshot, rank, max(0, first - 2 * EARLIER), last)
    return LayerMap(rank, is_sampled, [_grid(norms, first) for norms in found if norms.steps[-1] >= first])


def _grid(norms: Norms, first: int) -> LayerGrid:
    start, names = int(np.searchsorted(norms.steps, first)), _shortened(norms.layers)
    offs = _offs(norms)
    has_moved, sizes = _has_moved(norms, offs)[start:], np.nan_to_num(np.abs(offs), nan=-1, posinf=np.inf)
    rows, columns = _borders(0, len(names), MAX_ROWS), _borders(start, len(norms.steps), MAX_COLUMNS)
    cells = []
    for top, bottom in rows:
        for left, right in columns:
            at, layer = divmod(int(sizes[left:right, top:bottom].argmax()), bottom - top)
            cells.append((left + at, top + layer))
    move = None
    if has_moved.any():
        at = start + int(has_moved.any(axis=1).argmax())
        movers = np.flatnonzero(has_moved[at - start])
        is_ordered = norms.order is not None and norms.measure != "weights"
        layer = int(movers[(norms.order[at] if is_ordered else -sizes[at])[movers].argmin()])  # type: ignore[index]
        row = next(number for number, (_, bottom) in enumerate(rows) if layer < bottom)
        move = FirstMove(names[layer], row, norms.steps[at], float(np.exp(offs[at, layer])), len(movers) - 1)
    where = tuple(np.array(cells).T)
    return LayerGrid(
        norms.measure,
        [" to ".join(dict.fromkeys((names[top], names[bottom - 1]))) for top, bottom in rows],
        [(norms.steps[left], norms.steps[right - 1]) for left, right in columns],
        [norms.steps[at] for at, _ in cells],
        _known(norms.values[where]),
        _known(np.exp(offs[where])),
        [None] * len(cells) if norms.nodes is None else norms.nodes[where].tolist(),
        move,
    )


def _offs(norms: Norms) -> _Floats:
    """The logarithm of each norm over its median in the steps before."""
    finite = np.where(np.isfinite(norms.values), norms.values, np.nan)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of a layer that has no number
        # A norm near zero changes by any factor, so none counts as smaller than a part of the typical one.
        floor = np.nan_to_num(np.nanmedian(finite)) * (0.25 if norms.measure == "weights" else 1e-3) or 1e-30
        before = _median(_earlier(finite))
    logs, earlier = (np.log(np.maximum(values, floor)) for values in (norms.values, before))
    offs: _Floats = np.where(np.isnan(before) & np.isfinite(norms.values), 0.0, logs - earlier)
    return np.where(np.isinf(norms.values), np.inf, np.where(np.isinf(offs), np.nan, np.clip(offs, -700, 700)))


def _has_moved(norms: Norms, offs: _Floats) -> NDArray[np.bool_]:
    sizes = np.abs(offs)
    earlier = _earlier(np.where(np.isfinite(sizes), sizes, np.nan))
    usual, known = np.fmax.reduce(earlier, axis=-1), (~np.isnan(earlier)).sum(axis=-1)
    is_far = (sizes > np.log(LEAST_FACTOR[norms.measure])) & (sizes > OVER_USUAL * usual) & (known >= LEAST_EARLIER)
    has_moved: NDArray[np.bool_] = is_far | np.isinf(offs)
    return has_moved


def _earlier(values: _Floats) -> _Floats:
    """For each value, those of the steps before it along a new last axis."""
    padded = np.pad(values[:-1], ((EARLIER, 0), (0, 0)), constant_values=np.nan)
    return sliding_window_view(padded, EARLIER, axis=0)


def _median(windows: _Floats) -> _Floats:
    """Of the known values, and many times as fast as `nanmedian`."""
    middle = (~np.isnan(windows)).sum(axis=-1, keepdims=True) // 2
    return np.take_along_axis(np.sort(windows, axis=-1), middle, axis=-1)[..., 0]


def _borders(start: int, end: int, most: int) -> list[Span]:
    count = min(end - start, most)
    return [(start + at * (end - start) // count, start + (at + 1) * (end - start) // count) for at in range(count)]


def _shortened(layers: list[str]) -> list[str]:
    """Without the scopes that hold nearly all of them, and so tell none apart."""
    paths = [layer.split("/") for layer in layers]
    counts = Counter(tuple(path[:depth]) for path in paths for depth in range(1, len(path)))
    shared = {scope for scope, count in counts.items() if count >= SHARED * len(paths)}
    return ["/".join(path[sum(tuple(path[:depth]) in shared for depth in range(1, len(path))) :]) for path in paths]


def _known(values: _Floats) -> list[float | None]:
    return [None if np.isnan(value) else float(f"{value:.5g}") for value in values.tolist()]
