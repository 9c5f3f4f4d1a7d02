"""Reading chosen elements of a tensor, in few requests and with few bytes to spare."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dumpline.formats.payload import Layout, from_bytes
from dumpline.formats.placement import Placement
from dumpline.kernel.dtypes import ITEMSIZE, elements

GAP_BYTES = 4 << 10
"""Elements this close share a read."""
MANY_READS = 256
WIDE_GAP_BYTES = 256 << 10
"""The gap where there would be many reads, which cost more time than the bytes between them."""
MAX_READ_BYTES = 4 << 20
THREADS = 8


def gather(placement: Placement, ranges: Sequence[range], *, remote: bool) -> NDArray[Any]:
    """The elements at every combination of one index from each range, flat and in C order. No range is empty."""
    layout, width = placement.layout, ITEMSIZE[placement.layout.dtype]
    axes = list(zip(ranges, _strides(layout), strict=True))
    count = math.prod(map(len, ranges))
    first, last = (sum(each[end] * stride for each, stride in axes) for end in (0, -1))
    if not layout.fortran and last - first + 1 == count and all(each.step > 0 for each in ranges):
        return _decoded(layout, memoryview(placement.read(first * width, count * width)))

    offsets = np.zeros(1, np.int64)
    for each, stride in axes:
        offsets = np.add.outer(offsets, (each.start + each.step * np.arange(len(each))) * stride).ravel()
    order = np.argsort(offsets, kind="stable")
    offsets = offsets[order]
    gathered = np.empty(count, f"V{width}")

    def fill(span: tuple[int, int]) -> None:
        wanted = offsets[slice(*span)]
        start, stop = int(wanted[0]), int(wanted[-1]) + 1
        data = placement.read(start * width, (stop - start) * width)
        gathered[order[slice(*span)]] = np.frombuffer(data, gathered.dtype)[wanted - start]

    spans = _spans(offsets * width)
    if remote and not placement.compressed:
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(fill, spans))
    else:
        for span in spans:
            fill(span)
    return _decoded(layout, gathered.view(np.uint8).data)


def _strides(layout: Layout) -> list[int]:
    """In elements."""
    shape = layout.shape
    return [math.prod(shape[:axis] if layout.fortran else shape[axis + 1 :]) for axis in range(len(shape))]


def _spans(offsets: NDArray[np.int64]) -> list[tuple[int, int]]:
    """Which of the ascending byte offsets each read covers."""
    gaps = np.diff(offsets)
    breaks = gaps > GAP_BYTES
    if np.count_nonzero(breaks) >= MANY_READS:
        breaks = gaps > WIDE_GAP_BYTES
    breaks |= np.diff(offsets // MAX_READ_BYTES) > 0
    return list(pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), len(offsets)]))


def _decoded(layout: Layout, data: memoryview) -> NDArray[Any]:
    little = from_bytes(layout._replace(fortran=False), data).values
    assert isinstance(little, memoryview)
    return elements(layout.dtype, little)
