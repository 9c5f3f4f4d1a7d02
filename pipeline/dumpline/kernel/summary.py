"""One tensor's statistics as a Python value: `dumpline.stats`."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from dumpline.kernel import record
from dumpline.kernel.arrays import measure_array
from dumpline.kernel.histogram import Bin, bins


@dataclass(frozen=True, slots=True)
class Stats:
    """What a tensor holds. `min` to `l2` cover its finite values, and are None when there are none."""

    count: int
    nan_count: int
    pos_inf_count: int
    neg_inf_count: int
    zero_count: int
    negative_count: int
    min: float | int | None
    max: float | int | None
    mean: float | None
    abs_mean: float | None
    std: float | None
    l2: float | None
    fingerprint: str
    histogram: tuple[Bin, ...]


def stats(array: ArrayLike) -> Stats:
    """Measure anything that `numpy.asarray` takes, in one pass and without copying a large array.

    Complex values are measured by magnitude. Raises UnsupportedDtype for strings, objects, dates and the like.
    """
    values = np.asarray(array)
    head, entries = record.unpack(measure_array(values))
    fields = {name: head[name] for name in record.COUNTS}
    fields |= {name: None if math.isnan(head[name]) else head[name] for name in record.VALUES}
    if values.size and values.dtype.kind in "biu":
        for name in ("min", "max"):
            fields[name] = head[f"integer_{name}"] - (2**64 if head[name] < 0 else 0)
    return Stats(
        **fields,
        fingerprint=f"{head['fingerprint']:016x}",
        histogram=bins(entries["code"].tolist(), entries["count"].tolist()),
    )
