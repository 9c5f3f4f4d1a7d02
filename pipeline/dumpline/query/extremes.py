"""Where a tensor's lowest and highest values are."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dumpline.kernel.change_reference import widened
from dumpline.query.raw_values import Block
from dumpline.query.subtraction import are_integers


class Element(NamedTuple):
    position: tuple[int, ...]
    value: complex


@dataclass(frozen=True, slots=True)
class Extremes:
    """Of the finite elements, the earliest among equals. A complex number counts as its magnitude."""

    min: Element | None = None
    max: Element | None = None
    abs_min: Element | None = None
    """The nearest to zero."""
    abs_max: Element | None = None


def extremes_of(blocks: Iterable[Block]) -> Extremes:
    best: dict[str, tuple[float, Element]] = {}
    for block, values in blocks:
        with np.errstate(all="ignore"):
            finite = np.flatnonzero(np.isfinite(values))
            levels, sizes = _levels_and_sizes(values[finite])
        if not finite.size:
            continue
        for prefix, keys in ("", levels), ("abs_", sizes):
            for name, at, sign in (f"{prefix}min", keys.argmin(), -1), (f"{prefix}max", keys.argmax(), 1):
                score, flat = sign * keys[at].item(), int(finite[at])
                if name not in best or score > best[name][0]:
                    best[name] = score, Element(block.position(flat), values[flat].item())
    return Extremes(**{name: element for name, (_, element) in best.items()})


def _levels_and_sizes(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    if values.dtype.kind == "i":
        # The lowest int64 is its own absolute value, which reads right as a uint64.
        return values, np.abs(values.astype(np.int64)).view(np.uint64)
    if are_integers(values):
        return values, values
    wide = widened(values)
    sizes = np.abs(wide)
    return sizes if values.dtype.kind == "c" else wide, sizes
