"""msprobe's own statistics, as columns."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dumpline.formats.msprobe.records import Type
from dumpline.model.tensors import is_float


def reported_columns(types: Sequence[Type], tensors: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Only `Max` and `Min` show NaN and Inf: the mean and the norm of finite values can overflow."""
    dtypes, shapes, sizes = zip(*types, strict=True)
    (high, has_high), (low, has_low) = (_numbers([each.get(name) for each in tensors]) for name in ("Max", "Min"))
    floats = {dtype: is_float(dtype) for dtype in set(dtypes)}
    counts = np.array(sizes, np.int64)
    safe = ~np.array([floats[dtype] for dtype in dtypes]) | (counts == 0)
    has_nan = ((np.isnan(high) & has_high) | (np.isnan(low) & has_low)) & ~safe
    bounded = safe | (has_high & has_low & ~has_nan)
    columns = {"dtype": dtypes, "shape": shapes, "count": counts}
    columns["has_nan"] = pa.array(has_nan, mask=~(bounded | has_nan))
    for name, found in (("has_pos_inf", high == np.inf), ("has_neg_inf", low == -np.inf)):
        columns[name] = pa.array(found & ~safe, mask=~(bounded | found))
    means, norms = (_numbers([each.get(name) for each in tensors])[0] for name in ("Mean", "Norm"))
    for name, values in (("max", high), ("min", low), ("mean", means), ("l2", norms)):
        columns[name] = pa.array(values, mask=~np.isfinite(values))
    if any(checksums := [each.get("md5") for each in tensors]):
        columns["fingerprint"] = list(map(_checksum, checksums))
    return columns


def _numbers(cells: list[Any]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """The values, and which are given."""
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        values = np.array(cells, np.float64)
        if values.ndim == 1:
            return values, np.array([each is not None for each in cells])
    return _numbers(list(map(_number, cells)))


def _number(cell: Any) -> float | None:
    try:
        return float(cell)
    except (TypeError, ValueError):
        return None
    except OverflowError:
        return math.inf if cell > 0 else -math.inf


def _checksum(cell: Any) -> int | None:
    try:
        return abs(int(cell[:16], 16))
    except (TypeError, ValueError, KeyError):
        return None
