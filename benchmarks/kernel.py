"""The kernel's speed: `stats` against `max()` of the same bytes as int32, and change statistics against NumPy."""

import math
import time
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from dumpline.kernel import Tolerance, change_of_arrays, paths, stats

SIZE = 128 * 2**20
ROUNDS = 15
DTYPES: list[DTypeLike] = [np.float32, np.float16, ml_dtypes.bfloat16]
# For each of those, by the kernel's name in DUMPLINE_KERNEL.
TARGETS = {"avx2": (0.7, 0.5, 0.5), "portable": (0.3, 0.2, 0.2)}
CHANGE_ELEMENTS = 2**24
CHANGE_ROUNDS = 5
CHANGE_TARGET = 10
TOLERANCE = Tolerance(rtol=1e-5, atol=1e-8)


def run() -> list[tuple[str, float, str, bool]]:
    """Rows for each C kernel and dtype: what was measured, the ratio, its target, and whether that was met."""
    kernels = [kernel for kernel in TARGETS if kernel in paths.PATHS]
    if not kernels:
        raise SystemExit("The C kernel isn't built. Install a C compiler, then run: pip install -e .")
    rows = []
    for kernel in kernels:
        with patch.object(paths, "ACTIVE", paths.PATHS[kernel]):
            rows += _rows(kernel)
    return rows


def _rows(kernel: str) -> list[tuple[str, float, str, bool]]:
    rows = []
    for dtype, target in zip(DTYPES, TARGETS[kernel], strict=True):
        ratio = _speed_ratio(dtype)
        what = f"{kernel}: stats on 128 MB of {np.dtype(dtype).name}, against max()"
        rows.append((what, ratio, f"at least {target}x", ratio >= target))
    for dtype in DTYPES:
        ratio = _change_ratio(dtype)
        what = f"{kernel}: change of 16M {np.dtype(dtype).name}, against NumPy"
        rows.append((what, ratio, f"at least {CHANGE_TARGET}x", ratio >= CHANGE_TARGET))
    return rows


def _speed_ratio(dtype: DTypeLike) -> float:
    values = np.random.default_rng(0).standard_normal(2**20).astype(dtype)
    array = np.tile(values, SIZE // values.nbytes)
    baseline = measured = math.inf
    # The best of alternating runs, so that other work on the machine slows neither side alone.
    for _ in range(ROUNDS):
        baseline = min(baseline, _seconds(array.view(np.int32).max))
        measured = min(measured, _seconds(lambda: stats(array)))
    return baseline / measured


def _change_ratio(dtype: DTypeLike) -> float:
    before, update = np.random.default_rng(0).standard_normal((2, 2**20))
    current, previous = (
        np.tile(values.astype(dtype), CHANGE_ELEMENTS // values.size) for values in (before + update / 100, before)
    )
    np.testing.assert_allclose(_kernel_change(current, previous), _numpy_change(current, previous), rtol=1e-9)
    baseline = measured = math.inf
    for _ in range(CHANGE_ROUNDS):
        baseline = min(baseline, _seconds(lambda: _numpy_change(current, previous)))
        measured = min(measured, _seconds(lambda: _kernel_change(current, previous)))
    return baseline / measured


def _kernel_change(current: NDArray[Any], previous: NDArray[Any]) -> list[Any]:
    found = change_of_arrays(current, previous, [TOLERANCE])
    ratio = (found.abs_mean_diff or 0) / ((found.previous_abs_mean or 0) + 1e-9)
    return [ratio, *found.outside_counts, found.max_abs_diff, found.max_rel_diff, found.cosine]


def _numpy_change(current: NDArray[Any], previous: NDArray[Any]) -> list[Any]:
    """The same figures in float64, with no handling of NaN and nothing computed twice."""
    x, p = current.astype(np.float64), previous.astype(np.float64)
    distance, size = np.abs(x - p), np.abs(p)
    return [
        distance.mean() / (size.mean() + 1e-9),
        np.count_nonzero(distance > TOLERANCE.atol + TOLERANCE.rtol * size),
        distance.max(),
        np.divide(distance, size, out=np.zeros_like(size), where=size > 0).max(),
        # BLAS would start threads, which makes the time depend on what else the machine is doing.
        np.einsum("i,i", x, p) / math.sqrt(np.einsum("i,i", x, x) * np.einsum("i,i", p, p)),
    ]


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


if __name__ == "__main__":
    for what, ratio, target, met in run():
        print(f"{what:<55} {ratio:5.2f}x  {target:<15} {'met' if met else 'MISSED'}")
