"""Compute statistics on an accelerator with tensor operations. Nothing waits for the device until the step ends."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dumpline.capture.pytorch.tensors import as_integers
from dumpline.kernel import histogram, record

CHUNK = 1 << 22
"""This many elements are measured at a time, which bounds the memory of the intermediate results."""
_MIX = 0x1E3779B97F4A7C15
_COUNTS, _SUMS = 6, 6
_MASK = 2**64 - 1


class Transfer:
    """Collects a step's measurements on their devices, and brings them all back at once."""

    def __init__(self) -> None:
        self._pieces: dict[torch.device, list[Tensor]] = {}
        self._sizes: dict[torch.device, int] = {}
        self._fetched: dict[torch.device, NDArray[np.int64]] = {}
        self._streams: set[torch.Stream] = set()

    def send(self, numbers: Tensor) -> tuple[torch.device, slice]:
        """Takes a vector of int64, and says where it will be."""
        device = numbers.device
        start = self._sizes.get(device, 0)
        self._sizes[device] = start + len(numbers)
        self._pieces.setdefault(device, []).append(numbers)
        if device.type == "cuda":
            self._streams.add(torch.accelerator.current_stream(device))
        return device, slice(start, self._sizes[device])

    def fetch(self) -> None:
        for stream in self._streams:
            torch.accelerator.current_stream(stream.device).wait_stream(stream)
        self._fetched = {device: torch.cat(pieces).cpu().numpy() for device, pieces in self._pieces.items()}
        self._pieces.clear()

    def received(self, place: tuple[torch.device, slice]) -> NDArray[np.int64]:
        return self._fetched[place[0]][place[1]]

    def measure(self, tensor: Tensor) -> "Awaited":
        flat = tensor.detach().resolve_conj().resolve_neg().reshape(-1)
        wide = torch.float32 if flat.device.type == "mps" else torch.float64
        lowest, highest = _exponents(flat.dtype)
        pieces = [piece for start in range(0, len(flat), CHUNK) for piece in _scan(flat[start : start + CHUNK], wide)]
        sampled = _real(flat if len(flat) <= histogram.EXACT_LIMIT else flat[_sample(len(flat), flat.device)], wide)
        pieces.append(_histogram(sampled, lowest, highest))
        return Awaited(self, self.send(torch.cat(pieces)), len(flat), wide == torch.float64, lowest, highest)


class Awaited:
    def __init__(
        self, transfer: Transfer, place: tuple[torch.device, slice], count: int, double: bool, lowest: int, highest: int
    ) -> None:
        self._transfer, self._place, self._count, self._double = transfer, place, count, double
        self._lowest, self._width = lowest, highest - lowest + 1

    def packed(self) -> bytes:
        """Return the measurement as the kernel packs it. It must have been fetched."""
        numbers = self._transfer.received(self._place)
        bins, chunks = numbers[-2 * self._width - 1 :], numbers[: -2 * self._width - 1].reshape(-1, _COUNTS + _SUMS)
        sums = chunks[:, _COUNTS:].view(np.float64) if self._double else chunks[:, _COUNTS:].astype("i4").view("f4")
        sizes = np.minimum(CHUNK, self._count - CHUNK * np.arange(len(chunks))) - chunks[:, :3].sum(axis=1)
        fingerprint = self._count
        for mixed in chunks[:, _COUNTS - 1].tolist():
            fingerprint = (fingerprint * _MIX + mixed) & _MASK
        statistics = _combine(sizes[sizes > 0], sums[sizes > 0].astype(np.float64))
        head = (self._count, *chunks[:, : _COUNTS - 1].sum(axis=0).tolist(), *statistics, fingerprint, 0, 0)
        places = np.flatnonzero(bins) - self._width
        entries = np.zeros(len(places), record.ENTRY)
        entries["code"] = np.sign(places) * (np.abs(places) - 1 + self._lowest + histogram.BIAS)
        entries["count"] = bins[places + self._width]
        return np.array(head, record.HEAD).tobytes() + entries.tobytes()


def _real(values: Tensor, wide: torch.dtype) -> Tensor:
    if not values.is_complex():
        return values.to(wide)
    parts = torch.view_as_real(values).to(wide)
    return torch.where(parts.isnan().any(1), math.nan, torch.hypot(parts[:, 0], parts[:, 1]))


def _scan(chunk: Tensor, wide: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return counts and a hash, then the extremes and the sums. Sums are scaled so that they cannot overflow."""
    values = _real(chunk, wide)
    finite = values.isfinite()
    low, high = torch.where(finite, values, math.inf).min(), torch.where(finite, values, -math.inf).max()
    unit = torch.maximum(-low, high).clamp(min=torch.finfo(wide).tiny)
    scaled = torch.where(finite, values / unit, 0.0)
    mean = scaled.sum() / finite.sum().clamp(min=1)
    deviation = torch.where(finite, scaled - mean, 0.0).square().sum()
    sums = torch.stack([low, high, unit, mean, scaled.abs().sum(), deviation])

    bits = as_integers(torch.view_as_real(chunk).reshape(-1) if chunk.is_complex() else chunk).to(torch.int64)
    mixed = (bits + torch.arange(len(bits), device=chunk.device) * _MIX) * _MIX
    mixed = (mixed ^ (mixed >> 29)) * _MIX
    tests = (values.isnan(), values == math.inf, values == -math.inf, values == 0, (values < 0) & finite)
    counts = torch.stack([*(test.sum() for test in tests), (mixed ^ (mixed >> 32)).sum()])
    return counts, as_integers(sums).to(torch.int64)


def _combine(sizes: NDArray[np.int64], sums: NDArray[np.float64]) -> tuple[float, ...]:
    """Return the min, max, mean, abs_mean, std and l2 of all chunks together."""
    if not len(sizes):
        return (math.nan,) * len(record.VALUES)
    lows, highs, units, means, magnitudes, deviations = sums.T
    count, unit = int(sizes.sum()), float(units.max())
    shares = units / unit
    mean = float((means * shares * sizes).sum()) / count
    deviation = float((deviations * shares**2 + sizes * (means * shares - mean) ** 2).sum())
    spread = (math.sqrt(deviation / count), math.sqrt(deviation + count * mean**2))
    scaled = (mean, float((magnitudes * shares).sum()) / count, *spread)
    return float(lows.min()) + 0.0, float(highs.max()) + 0.0, *(moment * unit for moment in scaled)


def _exponents(dtype: torch.dtype) -> tuple[int, int]:
    """Return the range of floor(log2(abs(x)))."""
    if not (dtype.is_floating_point or dtype.is_complex):
        return 0, 64
    info = torch.finfo(dtype)
    return math.frexp(info.tiny * info.eps)[1] - 1, math.frexp(info.max)[1]


def _sample(count: int, device: torch.device) -> Tensor:
    """Make the positions of `histogram.sample` on the device. That function may leave out the last of them."""
    stride = -(-count // histogram.SAMPLE_SIZE)
    runs = -(-count // stride)
    runs -= not len(histogram.sample(count, (runs - 1) * stride, count))
    numbers = torch.arange(runs, device=device)
    return numbers * stride + ((numbers * histogram.GOLDEN & 0xFFFFFFFF) * stride >> 32)


def _histogram(values: Tensor, lowest: int, highest: int) -> Tensor:
    """Count the bins without `bincount`, which would wait for the device."""
    finite, width = values.isfinite(), highest - lowest + 1
    values = torch.where(finite, values, 0.0)
    places = values.sign().to(torch.int64) * (torch.frexp(values).exponent - lowest).clamp(1, width) + width
    bins = torch.zeros(2 * width + 1, dtype=torch.int64, device=values.device)
    return bins.index_add_(0, places, finite.to(torch.int64))
