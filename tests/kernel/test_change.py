"""The element-wise change between two tensors."""

import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dumpline.errors import UnsupportedDtype
from dumpline.kernel import Tolerance, change, change_of_arrays, change_of_chunks, paths
from tests.kernel.tensors import DTYPES, cast, examples, tensors

pytestmark = pytest.mark.usefixtures("kernel")
TOLERANCES = [Tolerance(1e-5, 1e-8), Tolerance(0, 0), Tolerance(0.5, 1)]


def pair(size, dtype="float32"):
    rng = np.random.default_rng(size)
    previous = rng.normal(3, 1, size) + (1j * rng.normal(size=size) if "complex" in dtype else 0)
    current = previous + rng.normal(0, 2, size) * (rng.random(size) < 0.5)
    if dtype == "bool":
        return current.real > 3, previous.real > 3
    return (cast(abs(values) if "uint" in dtype else values, dtype) for values in (current, previous))


@pytest.mark.parametrize("size", [100, change.SPAN + 5000])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_figure_is_that_of_the_numpy_expression(dtype, size):
    current, previous = pair(size, dtype)
    x, p = (values.astype(complex if "complex" in dtype else float) for values in (current, previous))
    found = change_of_arrays(current, previous, TOLERANCES)
    assert found[:6] == (size, size, 0, 0, 0, np.count_nonzero(x != p))
    assert found.outside_counts == tuple(np.count_nonzero(~np.isclose(x, p, *bounds)) for bounds in TOLERANCES)
    assert (found.abs_mean_diff, found.previous_abs_mean) == pytest.approx((abs(x - p).mean(), abs(p).mean()), 1e-12)
    assert found.max_abs_diff == pytest.approx(abs(x - p).max(), rel=1e-15)
    assert found.max_rel_diff == pytest.approx((abs(x - p)[p != 0] / abs(p[p != 0])).max(), rel=1e-15)
    assert found.rms == pytest.approx(np.linalg.norm(x) / math.sqrt(size), rel=1e-10)
    assert found.cosine == pytest.approx(np.vdot(x, p).real / np.linalg.norm(x) / np.linalg.norm(p), rel=1e-10)


@pytest.mark.parametrize("kernel", ["avx2", "portable"], indirect=True)
@pytest.mark.parametrize("dtype", DTYPES)
@examples(15)
@given(data=st.data())
def test_the_c_kernel_finds_the_same_change_as_the_reference(kernel, dtype, data):
    other = data.draw(st.just(dtype) | st.sampled_from(list(DTYPES)))
    current, previous = data.draw(tensors(dtype)), data.draw(tensors(other))
    previous = np.resize(previous, current.size)
    if other == dtype:
        previous[::2] = current[::2]
    found = change_of_arrays(current, previous, TOLERANCES)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(paths, "ACTIVE", paths.PATHS["numpy"])
        expected = change_of_arrays(current, previous, TOLERANCES)
    assert (found[:6], found.outside_counts) == (expected[:6], expected.outside_counts)
    # None becomes NaN, which no figure is.
    figures, expected_figures = np.array(found[6:13], float), np.array(expected[6:13], float)
    np.testing.assert_allclose(figures[:-1], expected_figures[:-1], rtol=1e-12, atol=1e-320)
    np.testing.assert_allclose(figures[-1], expected_figures[-1], rtol=0, atol=1e-12)


def test_unsigned_values_do_not_wrap_and_types_may_differ():
    assert change_of_arrays(np.uint8([0]), np.uint8([1])).max_abs_diff == 1
    assert change_of_arrays(np.float16([0.1]), np.float64([0.1])).max_abs_diff == 0.1 - 0.0999755859375
    assert change_of_arrays(np.complex64([3 + 4j]), np.int8([3])).max_abs_diff == 4
    assert change_of_chunks("bool", [b"\x02\x00"], "bool", [b"\x01\x00"]).changed_count == 0


def test_a_turn_in_the_complex_plane_is_a_change():
    found = change_of_arrays(np.array([1j]), np.array([1 + 0j]))
    assert (found.max_abs_diff, found.cosine) == (math.sqrt(2), 0)


def test_non_finite_pairs_are_counted_and_left_out():
    nan, inf = math.nan, math.inf
    current, previous = np.float32([nan, nan, inf, -inf, 1, 4, -0.0]), np.float32([nan, 1, inf, inf, nan, 2, 0])
    found = change_of_arrays(current, previous, [Tolerance(0, 0)])
    assert (found.finite_pairs, found.nan_count, found.inf_count, found.previous_non_finite_count) == (2, 2, 2, 4)
    assert (found.changed_count, found.outside_counts, found.abs_mean_diff, found.max_rel_diff) == (4, (1,), 1, 1)


@pytest.mark.parametrize("size", [0, 3, change.SPAN + 1])
def test_without_a_finite_pair_there_are_no_figures(size):
    found = change_of_arrays(np.full(size, math.nan), np.ones(size), [Tolerance(0, 0)])
    assert found == (size, 0, size, 0, 0, size, *[None] * 7, (0,))


def test_a_change_from_zeros_has_no_direction_or_relative_size():
    found = change_of_arrays(np.ones(3), np.zeros(3))
    assert (found.cosine, found.max_rel_diff) == (None, None)


def test_a_difference_equal_to_the_tolerance_is_within_it():
    tolerances = [Tolerance(0.25, 1), Tolerance(0.25, 0.999)]
    assert change_of_arrays(np.float32([6]), np.float32([4]), tolerances).outside_counts == (0, 1)


@pytest.mark.parametrize("scale", [2.0**1020, 2.0**600, 2.0**-600, 2.0**-1000])
def test_values_whose_squares_leave_float64_are_still_measured(scale):
    current, previous = (np.tile(np.array(values) * scale, change.SPAN) for values in ([3.0, 4.0], [4.0, 3.0]))
    found = change_of_arrays(current, previous)
    assert (found.cosine, found.abs_mean_diff / found.previous_abs_mean) == pytest.approx((24 / 25, 1 / 3.5), rel=1e-12)


@examples(8)
@given(st.lists(st.lists(st.integers(0, 10 * change.SPAN), max_size=5), min_size=2, max_size=2))
def test_chunks_of_any_sizes_give_exactly_the_result_of_the_whole(cuts):
    current, previous = pair(5 * change.SPAN // 2)

    def chunks(array, places):
        for piece in np.split(array.view(np.uint8), sorted(places)):
            yield (buffer := bytearray(piece))
            buffer[:] = bytes(len(buffer))  # A reader reuses its buffer.

    found = change_of_chunks("float32", chunks(current, cuts[0]), "float32", chunks(previous, cuts[1]), TOLERANCES)
    assert found == change_of_arrays(current, previous, TOLERANCES)


def test_layout_and_byte_order_are_no_change():
    values = np.arange(600_000, dtype="<f4").reshape(600, 1000)
    found = change_of_arrays(np.asfortranarray(values), values.astype(">f4"))
    assert (found.changed_count, found.max_abs_diff, found.cosine) == (0, 0, 1)


def test_memory_does_not_grow_with_the_tensor():
    current, previous = (np.broadcast_to(np.float64(value), (2**12, 2**11)) for value in (3, 2))
    tracemalloc.start()
    found = change_of_arrays(current, previous)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.abs_mean_diff == 1
    assert peak < current.nbytes / 2


def test_what_cannot_be_compared_is_refused():
    with pytest.raises(ValueError, match=r"shape \(2, 3\) with one of shape \(3, 2\)"):
        change_of_arrays(np.ones((2, 3)), np.ones((3, 2)))
    with pytest.raises(ValueError, match="Can't compare 0 elements with 1"):
        change_of_chunks("int8", [bytes(change.SPAN)], "int8", [bytes(change.SPAN + 1)])
    with pytest.raises(ValueError, match="7 bytes are not a whole number of float32"):
        change_of_chunks("float32", [bytes(4)], "float32", [bytes(7)])
    with pytest.raises(ValueError, match="Tolerances must be finite"):
        change_of_arrays(np.ones(1), np.ones(1), [Tolerance(math.nan, 0)])
    with pytest.raises(UnsupportedDtype, match="int4"):
        change_of_chunks("int4", [], "int8", [])
