"""`stats` on every kernel, against the two-pass result and against answers known by hand."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st
from numpy.typing import NDArray

from dumpline.errors import UnsupportedDtype
from dumpline.kernel import ITEMSIZE, Bin, stats
from tests.kernel.oracle import assert_agrees, two_pass
from tests.kernel.tensors import DTYPES, FLOATS, cast, examples, tensors

pytestmark = pytest.mark.usefixtures("kernel")

# Each turns standard normal values into a tensor that a naive sum gets wrong.
HARD: dict[str, Callable[[NDArray[np.float64]], NDArray[Any]]] = {
    "near 1e38": lambda x: (x * 5e37).astype(np.float32),
    "near 1e308": lambda x: x * 3e307,
    "float32 subnormals": lambda x: (x * 1e-43).astype(np.float32),
    "float64 subnormals": lambda x: x * 1e-315,
    "mean 1e6 and spread 1": lambda x: (x + 1e6).astype(np.float32),
    "mean 1e15 and spread 1": lambda x: x + 1e15,
    "two values that round the same way in every sum": lambda x: np.where(x > 0, 0.1, -0.7).astype(np.float32),
    "an outlier first": lambda x: np.append(1e30, x[1:]).astype(np.float32),
    "an outlier last": lambda x: np.append(x[1:], -3e38).astype(np.float32),
    "zeros, then tiny values": lambda x: (np.sort(np.maximum(x, 0)) * 1e-30).astype(np.float32),
    "zeros, then a large mean": lambda x: np.sort(np.where(x > -2, x + 1e6, 0)).astype(np.float32),
    "an attention mask": lambda x: np.where(x > 0, x, -np.inf).astype(np.float32),
    "one NaN in a thousand": lambda x: np.where(x > 3.1, np.nan, x).astype(np.float32),
    "one finite value in a thousand": lambda x: np.where(x > 3.1, x, np.nan).astype(np.float32),
}


@pytest.mark.parametrize("dtype", DTYPES)
@examples(25)
@given(data=st.data())
def test_any_tensor_agrees_with_two_passes_in_float64(dtype: str, data: st.DataObject) -> None:
    array = data.draw(tensors(dtype))
    assert_agrees(stats(array), two_pass(array))


@pytest.mark.parametrize("size", [4096, 300_001])
@pytest.mark.parametrize("case", HARD)
def test_hard_values_keep_the_promised_accuracy(case: str, size: int) -> None:
    array = HARD[case](np.random.default_rng(0).standard_normal(size))
    assert_agrees(stats(array), two_pass(array))


@pytest.mark.parametrize("dtype", [name for name in FLOATS if ITEMSIZE[name] <= 2])
def test_every_bit_pattern_of_a_small_float_is_decoded(dtype: str) -> None:
    patterns = np.arange(256 ** ITEMSIZE[dtype], dtype=f"u{ITEMSIZE[dtype]}").view(DTYPES[dtype])
    for array in [patterns, *np.split(patterns, 256)]:
        assert_agrees(stats(array), two_pass(array))


def test_statistics_cover_the_finite_values_and_the_rest_are_counted() -> None:
    found = stats([3.0, -4.0, 0.0, -0.0, math.nan, math.inf, -math.inf, -math.inf])
    assert (found.count, found.nan_count, found.pos_inf_count, found.neg_inf_count) == (8, 1, 1, 2)
    assert (found.zero_count, found.negative_count, found.min, found.max) == (2, 1, -4, 3)
    assert (found.mean, found.abs_mean, found.std, found.l2) == pytest.approx((-0.25, 1.75, math.sqrt(6.1875), 5))
    assert found.histogram == (Bin(-8, -4, 1), Bin(0, 0, 2), Bin(2, 4, 1))


@pytest.mark.parametrize("values", [[], [math.nan] * 5000, [-math.inf, math.inf]], ids=["empty", "NaN", "Inf"])
def test_a_tensor_with_no_finite_value_has_no_statistics(values: list[float]) -> None:
    found = stats(values)
    assert {found.min, found.max, found.mean, found.abs_mean, found.std, found.l2} == {None}
    assert found.histogram == ()


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_constant_tensor_has_its_value_as_mean_and_no_spread(dtype: str) -> None:
    array = cast(np.full(100_000, 0.1), dtype)
    found = stats(array)
    assert (found.mean, found.abs_mean, found.std) == (float(array[0]), float(array[0]), 0)


@pytest.mark.parametrize("values", [[-(2**63), 2**63 - 1], [2**53 + 1, 2**54 - 1], [2**63 + 1, 2**64 - 1]])
def test_integers_beyond_float64_keep_exact_extremes_and_bins(values: list[int]) -> None:
    array = np.array(values, np.int64 if values[0] < 2**63 else np.uint64)
    found = stats(array)
    assert [found.min, found.max] == values
    assert_agrees(found, two_pass(array))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_values_are_measured_by_magnitude(dtype: str) -> None:
    found = stats(np.array([-3 + 4j, complex(-math.inf, 1), complex(math.inf, math.nan)], dtype))
    assert (found.min, found.negative_count, found.pos_inf_count, found.nan_count) == (5, 0, 1, 1)


def test_any_nonzero_byte_is_true() -> None:
    assert stats(np.array([0, 1, 2, 255], np.uint8).view(bool)) == stats([False, True, True, True])


def test_the_fingerprint_is_xxh3_at_every_length() -> None:
    data = np.random.default_rng(0).integers(0, 256, 4200, np.uint8)
    for size in [*range(330), *range(1020, 1095), *range(2040, 2120), *range(4090, 4170)]:
        assert stats(data[:size]).fingerprint == xxhash.xxh3_64_hexdigest(data[:size].tobytes()), size


def test_the_histogram_sample_sees_every_column_of_a_matrix() -> None:
    found = stats(np.tile(2.0 ** np.arange(64, dtype=np.float32), (16_384, 1)))
    assert [entry.count for entry in found.histogram] == pytest.approx([256] * 64, rel=0.05)


@pytest.mark.parametrize("array", [np.array(["a"]), np.array([None]), np.zeros(1, "M8[s]"), np.zeros(1, "i4,i4")])
def test_values_that_are_not_numbers_are_refused(array: NDArray[Any]) -> None:
    with pytest.raises(UnsupportedDtype, match="Convert them to one of: float64"):
        stats(array)
