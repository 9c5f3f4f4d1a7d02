"""Tensors for the kernel's tests. Hypothesis draws a recipe, and a seeded generator fills in the many elements."""

from typing import Any

import ml_dtypes
import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from numpy.typing import NDArray

from dumpline.kernel import ITEMSIZE

DTYPES: dict[str, np.dtype[Any]] = {name: np.dtype(getattr(ml_dtypes, name, name)) for name in ITEMSIZE}
FLOATS = [name for name in DTYPES if "float" in name]

# Either side of a vector, a block, the 1e-9 promise and the exact histogram.
_EDGES = [0, 1, 7, 8, 9, 2047, 2048, 2049, 4096, 4097, 6144, 65_536, 65_537]
_sizes = st.sampled_from(_EDGES) | st.integers(0, 300) | st.integers(4097, 30_000)
_seeds = st.integers(0, 2**32 - 1)


def examples(count: int) -> settings:
    return settings(max_examples=count, derandomize=True, database=None, deadline=None)


def cast(values: Any, dtype: str) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(DTYPES[dtype])


@st.composite
def tensors(draw: st.DrawFn, dtype: str) -> NDArray[Any]:
    """A flat tensor of up to three stretches, each of its own character, so that a block can differ from the last."""
    size = draw(_sizes)
    cuts = sorted(draw(st.lists(st.integers(0, size), max_size=2)))
    return np.concatenate([draw(_stretches(dtype, int(length))) for length in np.diff([0, *cuts, size])])


@st.composite
def _stretches(draw: st.DrawFn, dtype: str, size: int) -> NDArray[Any]:
    rng = np.random.default_rng(draw(_seeds))
    if dtype == "bool":
        return rng.random(size) < draw(st.sampled_from([0.5, 0, 1]))
    if draw(st.sampled_from(["values", "values", "bits"])) == "bits":
        return np.frombuffer(rng.bytes(size * ITEMSIZE[dtype]), DTYPES[dtype])
    if "int" in dtype:
        limits = np.iinfo(dtype)
        low = draw(st.integers(limits.min, limits.max))
        high = min(low + draw(st.sampled_from([3, 0, 1000, 2**64])), limits.max)
        return rng.integers(low, high, size, DTYPES[dtype], endpoint=True)
    if "complex" in dtype:
        return draw(_stretches(f"float{4 * ITEMSIZE[dtype]}", 2 * size)).view(dtype)

    info = ml_dtypes.finfo(DTYPES[dtype])  # type: ignore[no-untyped-call]
    lowest, highest = info.minexp - info.nmant, info.maxexp - 1
    exponent = draw(st.sampled_from([0, lowest + 2, highest - 1]) | st.integers(lowest, highest))
    mean, spread = draw(st.sampled_from([(0, 1), (1, 1), (-1, 0.1), (1, 1e-6), (1, 1e-14), (1.1, 0), (0, 0)]))
    with np.errstate(all="ignore"):
        values = np.ldexp(rng.normal(mean, spread, size), exponent)
    for special in draw(st.lists(st.sampled_from([np.nan, np.inf, -np.inf, 0.0, -0.0]), max_size=2)):
        values[rng.random(size) < draw(st.sampled_from([0.0005, 0.5, 0.999, 1]))] = special
    return cast(values, dtype)
