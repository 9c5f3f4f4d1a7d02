"""A tensor's statistics, fingerprint, histogram and change: a C kernel, and the NumPy reference behind it."""

from dumpline.kernel.arrays import measure_array
from dumpline.kernel.change import change_of_arrays, change_of_chunks
from dumpline.kernel.change_record import Change, Tolerance
from dumpline.kernel.dtypes import ITEMSIZE, Buffer, dtype_name
from dumpline.kernel.histogram import Bin, bins
from dumpline.kernel.paths import Accumulator, kernel_name, measure
from dumpline.kernel.record import columns
from dumpline.kernel.summary import Stats, stats

__all__ = [
    "ITEMSIZE",
    "Accumulator",
    "Bin",
    "Buffer",
    "Change",
    "Stats",
    "Tolerance",
    "bins",
    "change_of_arrays",
    "change_of_chunks",
    "columns",
    "dtype_name",
    "kernel_name",
    "measure",
    "measure_array",
    "stats",
]
