"""Statistics, fingerprint and histogram of a tensor: a C kernel, and the NumPy reference that stands in for it."""

from dumpline.kernel.arrays import measure_array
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
    "Stats",
    "bins",
    "columns",
    "dtype_name",
    "kernel_name",
    "measure",
    "measure_array",
    "stats",
]
