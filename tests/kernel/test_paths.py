"""What every implementation promises its callers, and the choice among them."""

import ctypes
import ctypes.util
import os
import platform
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dumpline.errors import UnsupportedDtype
from dumpline.kernel import Accumulator, paths, stats
from dumpline.kernel.paths import PATHS, KernelPath
from tests.kernel.oracle import assert_agrees
from tests.kernel.tensors import DTYPES, examples, tensors

native = pytest.mark.parametrize("kernel", ["avx2", "portable"], indirect=True)
linux_x86 = pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="Needs x86-64 Linux.")


@native
@pytest.mark.parametrize("dtype", DTYPES)
@examples(25)
@given(data=st.data())
def test_the_c_kernel_agrees_with_the_reference(kernel: KernelPath, dtype: str, data: st.DataObject) -> None:
    array = data.draw(tensors(dtype))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(paths, "ACTIVE", PATHS["numpy"])
        expected = stats(array)
    assert_agrees(stats(array), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@examples(10)
@given(data=st.data())
def test_chunks_give_the_same_bytes_as_the_whole(kernel: KernelPath, dtype: str, data: st.DataObject) -> None:
    array = data.draw(tensors(dtype))
    accumulator = Accumulator(dtype, array.size)
    for chunk in np.split(array, sorted(data.draw(st.lists(st.integers(0, array.size), min_size=1, max_size=6)))):
        buffer = bytearray(chunk.tobytes())
        accumulator.update(buffer)
        buffer[:] = bytes(len(buffer))  # A reader reuses its buffer.
    assert accumulator.finish() == accumulator.finish() == kernel.measure(dtype, array.tobytes())


def test_part_of_an_element_is_refused(kernel: KernelPath) -> None:
    with pytest.raises(ValueError, match="7 bytes are not a whole number of float32 elements"):
        kernel.measure("float32", bytes(7))


def test_an_unknown_dtype_is_refused_by_name(kernel: KernelPath) -> None:
    with pytest.raises(UnsupportedDtype, match="int4"):
        kernel.measure("int4", b"")
    with pytest.raises(UnsupportedDtype, match="int4"):
        Accumulator("int4", 0)


def test_a_wrong_number_of_elements_is_refused_and_spoils_nothing(kernel: KernelPath) -> None:
    with pytest.raises(ValueError, match="can't have -1 elements"):
        Accumulator("int8", -1)
    accumulator = Accumulator("int8", 3)
    accumulator.update(b"ab")
    with pytest.raises(ValueError, match="Expected 3 elements but got 2"):
        accumulator.finish()
    with pytest.raises(ValueError, match="Expected 3 elements but got 4"):
        accumulator.update(b"cd")
    accumulator.update(b"c")
    assert accumulator.finish() == kernel.measure("int8", b"abc")


@native
def test_other_threads_run_during_a_large_update_but_cannot_share_its_accumulator(kernel: KernelPath) -> None:
    data = bytes(1 << 24)
    accumulator = Accumulator("int8", 200 * len(data))
    noticed = threading.Event()

    def feed() -> None:
        for _ in range(199):
            if not noticed.is_set():
                accumulator.update(data)

    with ThreadPoolExecutor(1) as pool:
        feeding = pool.submit(feed)
        # This thread can only find an update in progress if that update has released the GIL.
        with pytest.raises(RuntimeError, match="Another thread is updating"):
            while not feeding.done():
                accumulator.update(b"")
        noticed.set()
        feeding.result()


@native
@linux_x86
def test_subnormals_count_even_where_the_caller_flushes_them_to_zero(kernel: KernelPath) -> None:
    data = np.arange(1, 10_000, dtype=np.uint32).view(np.float32)
    expected = kernel.measure("float32", data.data)
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    saved = (ctypes.c_uint32 * 8)()
    libm.fegetenv(saved)
    # The last word of fenv_t is MXCSR. These bits are flush-to-zero and denormals-are-zero.
    libm.fesetenv((ctypes.c_uint32 * 8)(*saved[:7], saved[7] | 0x8040))
    try:
        found = kernel.measure("float32", data.data)
        still_flushing = not (data > 0).any()
    finally:
        libm.fesetenv(saved)
    assert found == expected
    assert still_flushing


@linux_x86
def test_avx2_comes_first_where_the_processor_has_it() -> None:
    has_avx2 = {"avx2", "fma", "f16c"} <= set(Path("/proc/cpuinfo").read_text().split())
    assert list(PATHS) == ["avx2"] * has_avx2 + ["portable", "numpy"]


def choose(setting: str, prelude: str = "") -> subprocess.CompletedProcess[str]:
    script = f"{prelude}\nfrom dumpline.kernel import kernel_name, stats; print(kernel_name(), stats([1, 3]).mean)"
    environment = os.environ | {"DUMPLINE_KERNEL": setting}
    return subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)


def test_the_environment_can_choose_the_kernel() -> None:
    result = choose("portable")
    assert (result.stdout, result.stderr) == ("native (portable) 2.0\n", "")


def test_an_unknown_kernel_gets_a_warning_and_the_fastest_one() -> None:
    result = choose("gpu")
    assert result.stdout == f"{next(iter(PATHS.values())).name} 2.0\n"
    assert "DUMPLINE_KERNEL is 'gpu'" in result.stderr


def test_the_reference_stands_in_for_a_missing_extension() -> None:
    assert choose("", "import sys; sys.modules['dumpline.kernel._native'] = None").stdout == "numpy 2.0\n"
