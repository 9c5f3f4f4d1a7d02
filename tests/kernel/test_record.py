"""Packed measurements as columns."""

import numpy as np

from dumpline.kernel import Bin, bins, columns
from dumpline.kernel.paths import KernelPath


def test_columns_hold_a_row_and_a_histogram_for_each_measurement(kernel: KernelPath) -> None:
    tensors = [[1, 1.5, -3], [np.nan], [], [0]]
    table = columns([kernel.measure("float32", np.array(values, "<f4").tobytes()) for values in tensors])
    assert table["count"].tolist() == [3, 1, 0, 1]
    assert table["nan_count"].tolist() == [0, 1, 0, 0]
    np.testing.assert_array_equal(table["max"], [1.5, np.nan, np.nan, 0])
    assert table["histogram_offsets"].tolist() == [0, 2, 2, 2, 3]
    assert bins(table["histogram_bins"], table["histogram_counts"]) == (Bin(-4, -2, 1), Bin(1, 2, 2), Bin(0, 0, 1))
    assert all(column.flags.c_contiguous for column in table.values())


def test_no_measurements_give_empty_columns() -> None:
    table = columns([])
    assert table.pop("histogram_offsets").tolist() == [0]
    assert {column.size for column in table.values()} == {0}
