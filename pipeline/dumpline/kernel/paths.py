"""The implementations that this machine can run, and the choice among them."""

import os
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from dumpline.kernel import change_reference, change_sums, reference
from dumpline.kernel.change_record import Change, Tolerance
from dumpline.kernel.dtypes import Buffer


class Stream(Protocol):
    def update(self, data: Buffer, /) -> None: ...
    def finish(self) -> bytes: ...


class KernelPath(NamedTuple):
    name: str
    measure: Callable[[str, Buffer], bytes]
    accumulator: Callable[[str, int], Stream]
    compare: Callable[[str, Buffer, str, Buffer, Sequence[Tolerance]], Change]


def _available() -> dict[str, KernelPath]:
    try:
        from dumpline.kernel._native import paths
    except ImportError:
        native = {}
    else:
        native = {
            key: KernelPath(f"native ({key})", measure, accumulator, partial(change_sums.compare, sum_pairs))
            for key, (measure, accumulator, sum_pairs) in paths().items()
        }
    return native | {"numpy": KernelPath("numpy", reference.measure, reference.Accumulator, change_reference.compare)}


def _choose(wanted: str | None) -> KernelPath:
    if wanted in PATHS:
        return PATHS[wanted]
    best = next(iter(PATHS))
    if wanted:
        warnings.warn(
            f"DUMPLINE_KERNEL is {wanted!r}, but the kernels available here are {', '.join(PATHS)}. Using {best}.",
            stacklevel=1,
        )
    return PATHS[best]


# Fastest first, by the names that DUMPLINE_KERNEL takes.
PATHS = _available()
ACTIVE = _choose(os.environ.get("DUMPLINE_KERNEL"))

# measure(dtype, data) packs the measurement of contiguous little-endian elements. It has no wrapper, because a
# Python call would be a noticeable share of the time that a small tensor takes.
measure = ACTIVE.measure


def kernel_name() -> str:
    """The implementation in use: "native (avx2)", "native (portable)" or "numpy"."""
    return ACTIVE.name


class Accumulator:
    """Measures a tensor of `count` elements from its chunks. The result equals that of `measure` on the whole."""

    __slots__ = ("_stream",)

    def __init__(self, dtype: str, count: int) -> None:
        self._stream = ACTIVE.accumulator(dtype, count)

    def update(self, data: Buffer) -> None:
        """Take the next whole, little-endian elements. The caller may reuse `data` afterwards."""
        self._stream.update(data)

    def finish(self) -> bytes:
        """The packed measurement. Raises ValueError if elements are missing."""
        return self._stream.finish()
