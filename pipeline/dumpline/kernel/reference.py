"""The kernel in plain NumPy. It checks the C kernel, and does the work where that wasn't built."""

import math
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from dumpline.kernel import histogram, record
from dumpline.kernel.dtypes import Buffer, elements, itemsize

_BLOCK = 65_536
_TOP_CODE = histogram.BIAS + 1023


class _Moments(NamedTuple):
    """A block's finite values, in units of 2**exponent so that no square overflows or underflows."""

    size: int
    exponent: int
    first: float
    offset: float  # The mean, less `first`.
    abs_sum: float
    deviation: float  # The sum of squared distances from the mean.


class Accumulator:
    """Measures in blocks that start at fixed positions, so the result doesn't depend on the chunks it is given."""

    def __init__(self, dtype: str, count: int) -> None:
        self._itemsize = itemsize(dtype)
        if count < 0:
            raise ValueError(f"A tensor can't have {count} elements.")
        self._dtype = dtype
        self._count = count
        self._measured = 0
        self._pending = bytearray()
        self._hash = xxhash.xxh3_64()
        self._counts = dict.fromkeys(record.COUNTS, 0)
        self._extremes: list[float] = []
        self._moments: list[_Moments] = []
        self._bins = np.zeros(2 * _TOP_CODE + 1, np.int64)

    def update(self, data: Buffer) -> None:
        view = np.frombuffer(data, np.uint8).data
        whole, odd = divmod(len(view), self._itemsize)
        if odd:
            raise ValueError(f"{len(view)} bytes are not a whole number of {self._dtype} elements.")
        given = self._given() + whole
        if given > self._count:
            raise ValueError(f"Expected {self._count} elements but got {given}.")
        while view:
            block = min(_BLOCK, self._count - self._measured) * self._itemsize
            room = block - len(self._pending)
            self._pending += view[:room]
            view = view[room:]
            if len(self._pending) == block:
                # Signalling NaNs and values that vanish beside far larger ones are ordinary input here.
                with np.errstate(all="ignore"):
                    self._add_block(self._pending)
                self._pending = bytearray()

    def finish(self) -> bytes:
        if self._given() != self._count:
            raise ValueError(f"Expected {self._count} elements but got {self._given()}.")
        values = (math.nan,) * len(record.VALUES)
        integers = (0, 0)
        if self._extremes:
            low, high = min(self._extremes), max(self._extremes)
            with np.errstate(all="ignore"):
                mean, abs_mean, std, l2 = _combine(self._moments)
            # Rounding must not carry a result past the extremes. Adding 0.0 turns -0.0 into 0.0.
            mean, largest = min(max(mean, low), high), max(abs(low), abs(high))
            abs_mean = abs(mean) if low >= 0 or high <= 0 else min(abs_mean, largest)
            values = (low + 0.0, high + 0.0, mean + 0.0, abs_mean, min(std, largest), l2)
            if isinstance(low, int) and isinstance(high, int):
                integers = (low % 2**64, high % 2**64)
        head = np.array((*self._counts.values(), *values, self._hash.intdigest(), *integers), record.HEAD)
        used = np.flatnonzero(self._bins)
        entries = np.empty(used.size, record.ENTRY)
        entries["code"], entries["count"] = used - _TOP_CODE, self._bins[used]
        return head.tobytes() + entries.tobytes()

    def _given(self) -> int:
        return self._measured + len(self._pending) // self._itemsize

    def _add_block(self, block: bytearray) -> None:
        values = _decode(self._dtype, block)
        self._hash.update(values.data if self._dtype == "bool" else block)
        finite = values[np.isfinite(values)]
        for name, found in (
            ("nan_count", np.isnan(values)),
            ("pos_inf_count", values == math.inf),
            ("neg_inf_count", values == -math.inf),
            ("zero_count", finite == 0),
            ("negative_count", finite < 0),
        ):
            self._counts[name] += int(np.count_nonzero(found))
        self._counts["count"] += values.size
        if finite.size:
            self._extremes += [finite.min().item(), finite.max().item()]
            self._moments.append(_moments(finite.astype(np.float64, copy=False)))
        start = self._measured
        self._measured += values.size
        sampled = values[histogram.sample(self._count, start, self._measured) - start]
        self._bins += np.bincount(_codes(sampled[np.isfinite(sampled)]) + _TOP_CODE, minlength=self._bins.size)


def measure(dtype: str, data: Buffer) -> bytes:
    accumulator = Accumulator(dtype, memoryview(data).nbytes // itemsize(dtype))
    accumulator.update(data)
    return accumulator.finish()


def _decode(dtype: str, block: bytearray) -> NDArray[Any]:
    """Integers as they are, and everything else as float64."""
    values = elements(dtype, block)
    if dtype == "bool":
        return values.astype(np.uint8)
    if values.dtype.kind == "c":
        return _magnitudes(values)
    return values if values.dtype.kind in "iu" else values.astype(np.float64)


def _magnitudes(values: NDArray[Any]) -> NDArray[np.float64]:
    real, imag = values.real.astype(np.float64), values.imag.astype(np.float64)
    magnitudes: NDArray[np.float64] = np.sqrt(real**2 + imag**2) if values.itemsize == 8 else np.hypot(real, imag)
    # Finite parts are no fault, so a magnitude beyond float64 is held at its largest value.
    magnitudes = np.minimum(magnitudes, np.finfo(np.float64).max)
    magnitudes[np.isinf(values)] = math.inf
    magnitudes[np.isnan(values)] = math.nan
    return magnitudes


def _codes(finite: NDArray[Any]) -> NDArray[np.int64]:
    magnitudes = np.abs(finite.astype(np.float64))
    if finite.dtype.kind in "iu" and finite.itemsize == 8:
        # Drop the bits that float64 would round, which could carry a value up into the next bin.
        exact = np.abs(finite).astype(np.uint64)
        magnitudes = np.where(exact >= 2**53, exact >> 11 << 11, exact).astype(np.float64)
    codes: NDArray[np.int64] = np.sign(finite).astype(np.int64) * (np.frexp(magnitudes)[1] - 1 + histogram.BIAS)
    return codes


def _moments(finite: NDArray[np.float64]) -> _Moments:
    largest = float(np.abs(finite).max())
    exponent = math.frexp(largest)[1] if largest else -histogram.BIAS
    scaled = np.ldexp(finite, -exponent)
    shifted = scaled - scaled[0]
    offset = shifted.mean()
    return _Moments(finite.size, exponent, scaled[0], offset, np.abs(scaled).sum(), np.square(shifted - offset).sum())


def _combine(blocks: list[_Moments]) -> tuple[float, float, float, float]:
    """The mean, abs_mean, std and l2 of all blocks together."""
    sizes, exponents, firsts, offsets, abs_sums, deviations = (np.array(field) for field in zip(*blocks, strict=True))
    count, exponent = sizes.sum(), exponents.max()
    firsts, offsets, abs_sums = np.ldexp([firsts, offsets, abs_sums], exponents - exponent)
    mean = (sizes * (firsts + offsets)).sum() / count
    centres = firsts - firsts[0] + offsets
    between = (sizes * np.square(centres - (sizes * centres).sum() / count)).sum()
    deviation = np.ldexp(deviations, 2 * (exponents - exponent)).sum() + between
    scaled = [mean, abs_sums.sum() / count, np.sqrt(deviation / count), np.sqrt(deviation + count * mean**2)]
    mean, abs_mean, std, l2 = np.ldexp(scaled, exponent).tolist()
    return mean, abs_mean, std, l2
