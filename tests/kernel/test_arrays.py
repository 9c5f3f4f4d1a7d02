"""An array's layout changes nothing in its measurement."""

import tracemalloc
from typing import Any

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices
from numpy.typing import NDArray

from dumpline.kernel import measure_array
from dumpline.kernel.paths import KernelPath
from tests.kernel.tensors import DTYPES, examples, tensors


def swapped(array: NDArray[Any]) -> NDArray[Any]:
    """The same values in the other byte order. The two parts of a complex value are swapped separately."""
    width = array.itemsize // 2 if array.dtype.kind == "c" else array.itemsize
    data = array.reshape(-1).view(np.uint8).reshape(-1, width)[:, ::-1].tobytes()
    return np.frombuffer(data, array.dtype.newbyteorder()).reshape(array.shape)


@pytest.mark.parametrize("dtype", DTYPES)
@examples(10)
@given(data=st.data())
def test_byte_order_and_strides_change_nothing(kernel: KernelPath, dtype: str, data: st.DataObject) -> None:
    shape = data.draw(array_shapes(min_dims=1, min_side=2, max_side=24))
    array = np.resize(data.draw(tensors(dtype)), shape)
    index = data.draw(basic_indices(shape, min_dims=1, allow_newaxis=True))
    expected = kernel.measure(dtype, array[index].T.tobytes())
    assert measure_array(array[index].T) == expected
    assert measure_array(swapped(array)[index].T) == expected


@pytest.mark.parametrize("dtype", DTYPES)
def test_data_may_start_at_any_address(kernel: KernelPath, dtype: str) -> None:
    data = np.random.default_rng(0).bytes(160_000)
    assert kernel.measure(dtype, memoryview(b"." + data)[1:]) == kernel.measure(dtype, data)


def test_a_scalar_is_a_tensor_of_one_element(kernel: KernelPath) -> None:
    assert measure_array(np.array(1.5, ">f4")) == kernel.measure("float32", b"\x00\x00\xc0\x3f")


@pytest.mark.parametrize("shape", [(600_000,), (1000, 600), (2, 300_000), (2, 2, 150_000)])
def test_a_view_too_large_to_copy_at_once_is_measured_in_order(kernel: KernelPath, shape: tuple[int, ...]) -> None:
    view = np.random.default_rng(0).standard_normal(shape, np.float32)[..., ::-1]
    assert measure_array(view) == kernel.measure("float32", view.tobytes())


@pytest.mark.usefixtures("kernel")
def test_a_large_view_is_never_copied_whole() -> None:
    view = np.broadcast_to(np.arange(1024, dtype=">f8"), (4096, 1024))
    tracemalloc.start()
    try:
        measure_array(view)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < view.nbytes / 4
