"""msprobe's own statistics, as columns."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dumpline.formats.msprobe.records import UNKNOWN_TYPE, Entry
from dumpline.model.tensors import is_float

STATISTICS = {"max": "Max", "min": "Min", "mean": "Mean", "l2": "Norm"}


def cells_of(entries: Sequence[Entry]) -> dict[str, pa.Array]:
    """Each statistic as msprobe wrote it, and null where it wrote no number."""
    return {name: _numbers([each[-1].get(label) for each in entries]) for name, label in STATISTICS.items()}


def scalars_of(entries: Sequence[Entry]) -> dict[int, float]:
    """With `summary_mode` xor, the checksum of a float with no dimensions, such as the loss, is its value."""
    return {at: value for at, each in enumerate(entries) if type(value := each[-1].get("md5")) is float}


def with_scalars(cells: Mapping[str, pa.Array], scalars: Mapping[int, float]) -> Mapping[str, pa.Array]:
    if not scalars:
        return cells
    filled = {}
    for name, column in cells.items():
        values = column.to_pylist()
        for at, value in scalars.items():
            values[at] = abs(value) if name == "l2" else value
        filled[name] = pa.array(values, pa.float64())
    return filled


def can_be_non_finite(entries: Sequence[Entry]) -> NDArray[np.bool_]:
    kinds = {each[6] for each in entries}
    floats = {kind: (is_float(kind.dtype) or kind.dtype == UNKNOWN_TYPE) and kind.size > 0 for kind in kinds}
    return np.array([floats[each[6]] for each in entries], bool)


def reported_columns(cells: Mapping[str, pa.Array], floats: NDArray[np.bool_]) -> dict[str, pa.Array]:
    """Only `Max` and `Min` show NaN and Inf: the mean and the norm of finite values can overflow."""
    values = {name: each.to_numpy(zero_copy_only=False) for name, each in cells.items()}
    has_high, has_low = (np.asarray(cells[name].is_valid()) for name in ("max", "min"))
    has_nan = ((np.isnan(values["max"]) & has_high) | (np.isnan(values["min"]) & has_low)) & floats
    bounded = ~floats | (has_high & has_low & ~has_nan)
    flags = {"has_nan": has_nan, "has_pos_inf": values["max"] == np.inf, "has_neg_inf": values["min"] == -np.inf}
    columns = {name: pa.array(found & floats, mask=~(bounded | found)) for name, found in flags.items()}
    return columns | {name: pa.array(each, mask=~np.isfinite(each)) for name, each in values.items()}


def checksums_of(entries: Sequence[Entry]) -> pa.Array:
    return pa.array([_checksum(each[-1]["md5"]) if "md5" in each[-1] else None for each in entries], pa.uint64())


def _numbers(cells: list[Any]) -> pa.Array:
    try:
        return pa.array(cells, pa.float64())
    except (pa.ArrowException, OverflowError):  # text, or a whole number that a float rounds
        return pa.array(list(map(_number, cells)), pa.float64())


def _number(cell: Any) -> float | None:
    try:
        return float(cell)
    except (TypeError, ValueError):
        return None
    except OverflowError:
        return math.inf if cell > 0 else -math.inf


def _checksum(cell: Any) -> int | None:
    try:
        return abs(int(cell.removeprefix("0x")[:16], 16))
    except (AttributeError, ValueError):
        return None
