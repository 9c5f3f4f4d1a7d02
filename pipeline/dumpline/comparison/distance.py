"""How far apart two tensors lie, by their values or else by their statistics."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from dumpline.graph.masks import MASKING_VALUE, has_finite_mask
from dumpline.kernel.arrays import chunks_of
from dumpline.kernel.change import change_of_chunks
from dumpline.kernel.dtypes import Buffer
from dumpline.model.rows import Row
from dumpline.model.tensors import is_float

Basis = Literal["fingerprint", "values", "statistics"]

_LOWEST = {"float16": -6.5e4, "bfloat16": -3.3e38, "float32": -3.3e38, "float64": -1.7e308}
_NON_FINITE = {"nan": "NaN", "pos_inf": "+Inf", "neg_inf": "-Inf"}
_STATISTICS = ("min", "max", "mean", "abs_mean", "std", "l2")


@dataclass(frozen=True, slots=True)
class Distance:
    basis: Basis | None
    """None if the dumps say nothing that can be compared."""
    identical: bool = False
    error: float | None = None
    """The mean absolute difference as a share of the first's mean absolute value, or the like from statistics."""
    worst: float = 0.0
    """The largest difference as a share of the largest absolute value."""
    mismatch: str = ""
    """How they differ, if no tolerance can cover it."""
    max_abs_error: float | None = None
    max_rel_error: float | None = None
    cosine: float | None = None
    ratio: float | None = None
    """The second tensor's size over the first's."""


EQUAL = Distance("fingerprint", True, 0.0, max_abs_error=0.0, max_rel_error=0.0)


def peak(row: Row) -> float | None:
    return None if row["min"] is None or row["max"] is None else float(max(-row["min"], row["max"]))


def by_values(a: Row, b: Row, ours: Iterable[NDArray[Any]], theirs: Iterable[NDArray[Any]]) -> Distance:
    masked = _are_masked(a, b)
    change = change_of_chunks(b["dtype"], _bytes(theirs, masked), a["dtype"], _bytes(ours, masked))
    mismatch = _non_finite(a, b, masked)
    if not mismatch and change.elements - change.finite_pairs > change.previous_non_finite_count:
        mismatch = "NaN or Inf at other positions"
    if not change.changed_count and not mismatch:
        return Distance("values", not masked, 0.0, max_abs_error=0.0, max_rel_error=0.0, cosine=change.cosine)
    if not (is_float(a["dtype"]) or is_float(b["dtype"])):
        error, worst = change.changed_count / change.elements, 0.0
    else:
        error = _share(change.abs_mean_diff, change.previous_abs_mean or change.abs_mean_diff)
        peaks = [each for each in (peak(a), peak(b)) if each]
        worst = _share(change.max_abs_diff, change.previous_rms if masked else min(peaks, default=None))
    ratio = change.rms / change.previous_rms if change.rms and change.previous_rms else None
    return Distance(
        "values", False, error, worst, mismatch, change.max_abs_diff, change.max_rel_diff, change.cosine, ratio
    )


def by_statistics(a: Row, b: Row, hashes_differ: bool) -> Distance:
    """Each statistic's change is taken as a share of the tensor's size, since a mean or a minimum can be near zero."""
    masked = _are_masked(a, b)
    mismatch = _non_finite(a, b, masked)
    known = [name for name in _STATISTICS if a[name] is not None and b[name] is not None]
    if masked and a["min"] != b["min"]:
        known = [name for name in known if name == "max" and a["max"] > MASKING_VALUE]
    if not known:
        if mismatch or masked or any(a[f"has_{kind}"] for kind in _NON_FINITE):
            return Distance("statistics", False, None if mismatch else 0.0, mismatch=mismatch)
        return Distance("fingerprint", mismatch="other values") if hashes_differ else Distance(None)

    def size(name: str) -> float:
        if name in ("min", "max") and not masked:
            return max(peak(a) or 0.0, peak(b) or 0.0)
        if name in ("mean", "std"):
            spread = (row["l2"] / math.sqrt(row["count"]) if row["l2"] else peak(row) or 0.0 for row in (a, b))
            return max(abs(a[name]), abs(b[name]), *spread)
        return float(max(abs(a[name]), abs(b[name])))

    error = max(_share(abs(a[name] - b[name]), size(name)) for name in known)
    if hashes_differ and not (is_float(a["dtype"]) or is_float(b["dtype"])):
        error = max(error, 1 / a["count"])
    ratio = b["l2"] / a["l2"] if a["l2"] and b["l2"] else None
    return Distance("statistics", not (error or mismatch or hashes_differ), error, mismatch=mismatch, ratio=ratio)


def _share(part: float | None, whole: float | None) -> float:
    return min(part / whole, 1e300) if part and whole else 0.0


def _bytes(blocks: Iterable[NDArray[Any]], masked: bool) -> Iterator[Buffer]:
    for block in blocks:
        with np.errstate(invalid="ignore"):
            yield from chunks_of(np.where(block <= MASKING_VALUE, block.dtype.type(0), block) if masked else block)


def _are_masked(a: Row, b: Row) -> bool:
    """Whether both hold a mask, whose size would hide any error and changes with the type."""

    def floor(row: Row) -> float | None:
        if row["has_neg_inf"]:
            return -math.inf
        if row["min"] is None or row["max"] is None or not has_finite_mask(row["min"], row["max"]):
            return None
        return -math.inf if row["min"] <= _LOWEST.get(row["dtype"], -math.inf) else float(row["min"])

    ours, theirs = floor(a), floor(b)
    if ours is None or theirs is None or not all(row["dtype"] in _LOWEST for row in (a, b)):
        return False
    return math.isclose(ours, theirs, rel_tol=1e-2) and (math.isinf(ours) or a["min"] < a["max"])


def _non_finite(a: Row, b: Row, masked: bool) -> str:
    for kind, word in _NON_FINITE.items():
        counts, flags = (a[f"{kind}_count"], b[f"{kind}_count"]), (a[f"has_{kind}"], b[f"has_{kind}"])
        if kind == "neg_inf" and masked:
            continue
        if None not in counts and counts[0] != counts[1]:
            return f"{counts[0]:,} {word} against {counts[1]:,}"
        if None not in flags and flags[0] != flags[1]:
            return f"{word} against none" if flags[0] else f"no {word} against some"
    return ""
