"""When two tensors agree."""

import ml_dtypes
import numpy as np
import pytest

import dumpline
from tests.formats.dumps import npy, put

NORMAL = np.random.default_rng(0).normal(size=(40, 50))
SINGLE = NORMAL.astype(np.float32)


def changed(values, where, to):
    values = values.copy()
    values[where] = to
    return values


def masked(values, floor):
    return np.where(np.tri(*values.shape), values, values.dtype.type(floor))


@pytest.fixture
def compared(tmp_path, stored):
    def compare(ours, theirs, **options):
        for name, tensors in (("a", ours), ("b", theirs)):
            for file, values in (tensors if isinstance(tensors, dict) else {"x": tensors}).items():
                put(tmp_path / name / f"{file}.npy", npy(values))
        return dumpline.compare(stored(tmp_path / "a"), stored(tmp_path / "b"), **options)

    return compare


AGREEING = {
    "float64 against float32": (NORMAL, SINGLE),
    "float16": (SINGLE, SINGLE.astype(np.float16)),
    "bfloat16": (SINGLE, SINGLE.astype(ml_dtypes.bfloat16)),
    "integers of two widths": (np.arange(9, dtype=np.int32), np.arange(9)),
    "another shape with as many elements": (SINGLE, SINGLE.astype(np.float16).reshape(4, 10, 50)),
    "the same NaN": (changed(SINGLE, (1, 2), np.nan), changed(NORMAL, (1, 2), np.nan)),
    "signed zeros": (np.zeros(3), -np.zeros(3)),
    "each type's lowest as a mask": (masked(SINGLE, -3.4e38), masked(SINGLE.astype(np.float16), -65504)),
    "a mask that overflowed": (masked(SINGLE, -3.4e38), masked(SINGLE.astype(np.float16), -np.inf)),
}
DIFFERING = {
    "1e-4 in float32": (SINGLE, SINGLE * np.float32(1.0001)),
    "1e-8 in float64": (NORMAL, NORMAL * (1 + 1e-8)),
    "1% in float16": (SINGLE.astype(np.float16), (SINGLE * 1.01).astype(np.float16)),
    "3% in bfloat16": (SINGLE.astype(ml_dtypes.bfloat16), (SINGLE * 1.03).astype(ml_dtypes.bfloat16)),
    "tiny values": (SINGLE * np.float32(1e-30), SINGLE * np.float32(2e-30)),
    "zeros against values": (np.zeros_like(SINGLE), SINGLE),
    "one integer": (np.arange(10**5), changed(np.arange(10**5), 7, 8)),
    "a NaN": (SINGLE, changed(SINGLE, (1, 2), np.nan)),
    "the sign of an Inf": (changed(SINGLE, 0, np.inf), changed(SINGLE, 0, -np.inf)),
    "the shape": (SINGLE, SINGLE[:-1]),
    "large negative numbers": (np.float32(-2e4), np.float32(-2.01e4)),
    "the scores beside a mask": (masked(SINGLE, -np.inf), masked(SINGLE * np.float32(1.01), -np.inf)),
}
ONLY_BY_VALUES = {
    "one element": (SINGLE, changed(SINGLE, (3, 3), SINGLE[3, 3] + 0.002)),
    "the order": (SINGLE, SINGLE[::-1]),
    "where a NaN is": (changed(np.ones(4), 0, np.nan), changed(np.ones(4), 1, np.nan)),
    "the scores beside a finite mask": (masked(SINGLE, -1e9), masked(SINGLE * np.float32(1.01), -1e9)),
    "complex phases": (SINGLE * 1j, SINGLE + 0j),
}


@pytest.mark.parametrize("pair", AGREEING.values(), ids=AGREEING)
def test_these_agree(compared, pair):
    assert [compared(*pair, statistics=each).status for each in (False, True)] == ["same"] * 2


@pytest.mark.parametrize("pair", DIFFERING.values(), ids=DIFFERING)
def test_these_differ(compared, pair):
    assert [compared(*pair, statistics=each).status for each in (False, True)] == ["different"] * 2


@pytest.mark.parametrize("pair", ONLY_BY_VALUES.values(), ids=ONLY_BY_VALUES)
def test_these_differ_in_their_values(compared, pair):
    found = compared(*pair)
    assert (found.status, found.first.node) == ("different", "x")


def test_a_tensor_of_many_blocks_is_compared_to_its_end(compared):
    values = np.ones((3, 900_000), np.float32)
    row = compared(values, changed(values, (-1, -1), 3).reshape(900_000, 3)).growth.to_pylist()[0]
    assert (row["agreement"], row["max_abs_error"], row["error"]) == ("different", 2, pytest.approx(2 / values.size))


def test_a_gradient_that_is_only_rounding_error_is_noise_but_a_small_one_is_not(compared):
    usual = {f"grad_{name}": SINGLE for name in "abc"}
    tiny = SINGLE * np.float32(1e-8)
    found = compared(usual | {"grad_z": tiny}, usual | {"grad_z": tiny[::-1]})
    assert (found.status, found.growth["agreement"][-1].as_py()) == ("same", "noise")
    assert "1 pair" in found.caveats[0]
    assert compared(usual | {"grad_z": tiny}, usual | {"grad_z": tiny * 2}).first.node == "grad_z"


def test_the_tolerance_can_be_set(compared):
    assert compared(SINGLE, SINGLE * np.float32(1.01), tolerance=0.02).status == "same"
    for bad in (-1, float("nan"), float("inf")):
        with pytest.raises(dumpline.BadArgument, match="finite and not negative"):
            compared(SINGLE, SINGLE, tolerance=bad)
