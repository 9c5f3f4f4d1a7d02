"""The C kernels' faster scan, which takes a block only after two others whose values are spread about zero."""

import math

import numpy as np
import pytest

from dumpline.kernel import stats
from tests.kernel.oracle import assert_agrees, two_pass
from tests.kernel.tensors import DTYPES, cast

BLOCK = 2048
pytestmark = [
    pytest.mark.usefixtures("kernel"),
    pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"]),
]


def check_after_zeros(values, dtype):
    """Zeros lead to the faster scan, and add nothing to the sums that could hide an error in it."""
    array = np.concatenate([np.zeros(2 * BLOCK, DTYPES[dtype]), cast(values, dtype)])
    assert_agrees(stats(array), two_pass(array))


def test_every_magnitude_is_summed_and_ordered_with_either_sign(dtype):
    patterns = np.arange(2**15, dtype=np.uint16).view(DTYPES["float16" if dtype == "float16" else "bfloat16"])
    for magnitudes in np.split(patterns, 128):
        # The extremes differ in size, so that one can't pass for the other.
        check_after_zeros(np.resize(np.concatenate([magnitudes[:-3], -magnitudes]), BLOCK), dtype)


@pytest.mark.parametrize("value", [0.0, -0.0, 1.0, -1.0])
def test_a_block_of_one_value_is_counted_in_full(dtype, value):
    check_after_zeros(np.full(BLOCK, value), dtype)


@pytest.mark.parametrize("value", [math.nan, -math.nan, math.inf, -math.inf, 0.0, -0.0, 1000.0, -1000.0])
def test_a_lone_value_is_noticed_in_any_lane(dtype, value):
    values = np.random.default_rng(0).standard_normal(BLOCK)
    for position in [*range(32), BLOCK - 1]:
        check_after_zeros(np.where(np.arange(BLOCK) == position, value, values), dtype)


def test_the_smallest_subnormals_are_not_zeros(dtype):
    smallest = np.ones(1, f"u{DTYPES[dtype].itemsize}").view(DTYPES[dtype]).item()
    check_after_zeros(np.resize([1, smallest, -smallest, -1, -smallest, 0, -0.0], BLOCK), dtype)


def test_the_histogram_samples_blocks_that_are_scanned_quickly(dtype):
    check_after_zeros(np.random.default_rng(0).standard_normal(300_001) / 1000, dtype)
