"""The speed of `stats` on 128 MB, as a share of the speed at which `max()` reads the same bytes as int32."""

import math
import time
from collections.abc import Callable

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from dumpline.kernel import kernel_name, stats

SIZE = 128 * 2**20
ROUNDS = 15
TARGETS: list[tuple[DTypeLike, float]] = [(np.float32, 0.35), (np.float16, 0.2), (ml_dtypes.bfloat16, 0.2)]


def run() -> list[tuple[str, float, str, bool]]:
    """A row for each dtype: what was measured, the ratio, its target, and whether that was met."""
    rows = []
    for dtype, target in TARGETS:
        ratio = _speed_ratio(dtype)
        what = f"stats on 128 MB of {np.dtype(dtype).name}, against max()"
        rows.append((what, ratio, f"at least {target}x", ratio >= target))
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


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


if __name__ == "__main__":
    print(f"Kernel: {kernel_name()}")
    for what, ratio, target, met in run():
        print(f"{what:<45} {ratio:5.2f}x  {target:<15} {'met' if met else 'MISSED'}")
