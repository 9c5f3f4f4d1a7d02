"""The packed measurement: a fixed head, then one entry for each bin in use. `native/record.h` is the same layout.

It passes between processes of one installation and is never stored, so it has the machine's byte order and no version.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

COUNTS = ("count", "nan_count", "pos_inf_count", "neg_inf_count", "zero_count", "negative_count")
VALUES = ("min", "max", "mean", "abs_mean", "std", "l2")

HEAD = np.dtype(
    [
        *((name, np.int64) for name in COUNTS),
        *((name, np.float64) for name in VALUES),
        ("fingerprint", np.uint64),
        # The extremes of an integer tensor modulo 2**64, because float64 can't hold every one of them.
        ("integer_min", np.uint64),
        ("integer_max", np.uint64),
    ]
)
ENTRY = np.dtype([("code", np.int32), ("count", np.uint32)])


def unpack(measurement: bytes) -> tuple[dict[str, Any], NDArray[np.void]]:
    """One measurement's head, as Python numbers by name, and its histogram entries."""
    head = np.frombuffer(measurement, HEAD, count=1).item()
    return dict(zip(HEAD.names or (), head, strict=True)), np.frombuffer(measurement[HEAD.itemsize :], ENTRY)


def columns(measurements: Sequence[bytes]) -> dict[str, NDArray[Any]]:
    """One contiguous array for each field, with a row for each measurement and the histograms in Arrow's list layout.

    The float columns hold NaN where a tensor has no finite value.
    """
    size = HEAD.itemsize
    heads = np.frombuffer(b"".join([packed[:size] for packed in measurements]), HEAD)
    entries = np.frombuffer(b"".join([packed[size:] for packed in measurements]), ENTRY)
    lengths = np.fromiter(map(len, measurements), np.int64, len(measurements))
    offsets = np.zeros(len(measurements) + 1, np.int32)
    offsets[1:] = np.cumsum((lengths - size) // ENTRY.itemsize)
    return {
        **{name: heads[name].copy() for name in (*COUNTS, *VALUES, "fingerprint")},
        "histogram_offsets": offsets,
        "histogram_bins": entries["code"].astype(np.int16),
        "histogram_counts": entries["count"].copy(),
    }
