"""The statistics as docs/statistics.md defines them, in two passes of float64. Shares no code with a kernel."""

import math
from typing import Any

import numpy as np
import pytest
import xxhash
from numpy.typing import NDArray

from dumpline.kernel import Bin, Stats

_MOMENTS = ("mean", "abs_mean", "std", "l2")


def two_pass(array: NDArray[Any]) -> Stats:
    with np.errstate(all="ignore"):
        values = _real(array.ravel())
        finite = values[np.isfinite(values)]
        moments = _moments(finite.astype(np.float64)) if finite.size else (None,) * 4
        return Stats(
            count=values.size,
            nan_count=int(np.isnan(values).sum()),
            pos_inf_count=int(np.isposinf(values).sum()),
            neg_inf_count=int(np.isneginf(values).sum()),
            zero_count=int((finite == 0).sum()),
            negative_count=int((finite < 0).sum()),
            min=finite.min().item() if finite.size else None,
            max=finite.max().item() if finite.size else None,
            **dict(zip(_MOMENTS, moments, strict=True)),
            fingerprint=xxhash.xxh3_64_hexdigest(array.tobytes()),
            histogram=_histogram(values),
        )


def assert_agrees(found: Stats, expected: Stats) -> None:
    """Moments within the promised accuracy, and every other field exactly."""
    tolerance = 1e-9 if expected.count <= 4096 else 1e-6
    for name in Stats.__slots__:
        value, wanted = getattr(found, name), getattr(expected, name)
        if name in _MOMENTS and wanted is not None:
            scale = getattr(expected, "abs_mean" if name == "mean" else name)
            # A result among float64's subnormals can be no closer than their spacing.
            assert value == pytest.approx(wanted, rel=0, abs=tolerance * scale + math.ulp(0)), name
        else:
            assert value == wanted, name
            assert type(value) is type(wanted), name


def _real(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind in "iu":
        return values
    if values.dtype.kind != "c":
        return values.astype(np.uint8 if values.dtype.kind == "b" else np.float64)
    real, imag = values.real.astype(np.float64), values.imag.astype(np.float64)
    magnitudes = np.sqrt(real * real + imag * imag) if values.itemsize == 8 else np.hypot(real, imag)
    return np.select([np.isnan(values), np.isinf(values)], [np.nan, np.inf], np.nan_to_num(magnitudes))


def _moments(finite: NDArray[np.float64]) -> tuple[float, ...]:
    # Scaling by a power of two keeps the squares within float64.
    exponent = math.frexp(np.abs(finite).max())[1]
    scaled = np.ldexp(finite, -exponent)
    mean = scaled.mean()
    distances = scaled - mean
    # The mean is itself rounded, which matters when the spread is only a few units in its last place.
    distances -= distances.mean()
    moments = [mean, np.abs(scaled).mean(), np.sqrt(np.mean(distances**2)), np.sqrt(np.sum(scaled**2))]
    return tuple(np.ldexp(moments, exponent).tolist())


def _histogram(values: NDArray[Any]) -> tuple[Bin, ...]:
    if values.size > 65_536:
        stride = math.ceil(values.size / 16_384)
        positions = [k * stride + k * 2654435769 % 2**32 * stride // 2**32 for k in range(16_384)]
        values = values[[position for position in positions if position < values.size]]
    values = values[np.isfinite(values)]
    if values.dtype.kind == "f":
        nearest = np.ldexp(np.sign(values), np.frexp(values)[1] - 1)
    else:
        nearest = np.array([math.copysign(2 ** x.bit_length() // 2, x) for x in values.tolist()])
    edges, counts = np.unique(nearest, return_counts=True)
    return tuple(
        Bin(min(edge, 2 * edge), max(edge, 2 * edge), count)
        for edge, count in zip(edges.tolist(), counts.tolist(), strict=True)
    )
