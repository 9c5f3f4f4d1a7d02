"""From the blocks in which the device stores a tensor to the host's order, without the padding."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dumpline.errors import BadFile
from dumpline.formats.payload import layout_of
from dumpline.formats.placement import Placement
from dumpline.kernel import ITEMSIZE

MAX_CONVERTED_BYTES = 1 << 30
"""A tensor is converted in memory, which takes up to three times its size."""

_UNPADDED = {"", "ND", "NCHW", "NHWC", "HWCN", "CHWN", "NCDHW", "NDHWC", "DHWCN", "DHWNC", "NC", "CN", "NCL"}
_UNPADDED |= {"DefaultFormat", "ChannelFirst", "ChannelLast"}
_ADVICE = "Dump with trans_flag true, or with file_format npy"

Shape = tuple[int, ...]
_Conversion = Callable[[NDArray[Any]], NDArray[Any]]


class Host(NamedTuple):
    """What is known of a tensor as the program saw it."""

    shape: Shape | None
    format: str = ""
    groups: int = 1


def is_unpadded(device_format: str) -> bool:
    return device_format in _UNPADDED


def is_blocked(device_format: str) -> bool:
    """True if the format is known to store a tensor in blocks of a fixed size."""
    return "C0" in device_format or device_format.upper().startswith("FRAC")


def on_host(stored: Placement, device_format: str, host: Host) -> Placement:
    """Reads nothing until its values are asked for. Raises BadFile."""
    if is_unpadded(device_format):
        return stored
    layout, shape = stored.layout, host.shape
    if device_format not in _CONVERSIONS:
        raise BadFile(f"has the device layout {device_format}, which Dumpline cannot convert. {_ADVICE}")
    if shape is None or min(shape, default=0) < 0:
        lacking = "neither the file nor a graph gives the shape that would tell its values from its padding"
        raise BadFile(f"has the device layout {device_format}, and {lacking}. {_ADVICE}")
    if shape == layout.shape:  # some small tensors are given a format, and left as they are
        return stored
    if host.groups > 1 and _CONVERSIONS[device_format] is _fractal_z:
        raise BadFile(
            f"has the device layout {device_format} in {host.groups} groups, which is not converted. {_ADVICE}"
        )
    convert = _CONVERSIONS[device_format](layout.shape, shape, host.format) if all(layout.shape) else None
    if convert is None or layout.fortran:
        raise BadFile(f"has the shape {list(layout.shape)}, which is not {list(shape)} in the layout {device_format}")
    if layout.nbytes > MAX_CONVERTED_BYTES:
        raise BadFile(
            f"has {layout.nbytes:,} bytes in the layout {device_format}; the limit is {MAX_CONVERTED_BYTES:,}"
        )

    @cache
    def converted() -> memoryview:
        # Only the positions change, so the elements are moved as opaque bytes.
        width = ITEMSIZE[layout.dtype]
        blocks = np.frombuffer(stored.read(0, layout.nbytes), f"u{width}" if width <= 8 else f"V{width}")
        return np.ascontiguousarray(convert(blocks)).reshape(-1).view(np.uint8).data

    result = layout_of(layout.dtype, shape, big_endian=layout.big_endian)
    return Placement(result, lambda start, length: bytes(converted()[start : start + length]), compressed=True)


def _blocks(size: int, block: int) -> int:
    return -(-size // block)


def _readings(shape: Shape, preferred: str, orders: tuple[str, ...]) -> Iterator[tuple[Shape, list[int]]]:
    """Each N, C, H and W that a shape can mean, with the transposition from those to its own order."""
    if len(shape) == 4:
        for order in sorted(orders, key=lambda each: each != preferred):
            yield tuple(shape[order.index(axis)] for axis in "NCHW"), ["NCHW".index(axis) for axis in order]
        return
    # A shorter shape is padded with ones, most often so that it begins at the channels.
    for axes in sorted(combinations(range(4), len(shape)), key=lambda each: each[:1] != (1,)):
        sizes = dict(zip(axes, shape, strict=True))
        yield tuple(sizes.get(axis, 1) for axis in range(4)), [0, 1, 2, 3]


def _nc1hwc0(device: Shape, host: Shape, host_format: str) -> _Conversion | None:
    def fitting(n: int, c: int, h: int, w: int, order: list[int]) -> _Conversion | None:
        if device[:4] != (n, _blocks(c, device[4]), h, w):
            return None
        return lambda flat: flat.reshape(device).transpose(0, 1, 4, 2, 3).reshape(n, -1, h, w)[:, :c].transpose(order)

    readings = _readings(host, host_format, ("NCHW", "NHWC")) if len(device) == 5 else ()
    return next(filter(None, (fitting(n, c, h, w, order) for (n, c, h, w), order in readings)), None)


def _fractal_z(device: Shape, host: Shape, host_format: str) -> _Conversion | None:
    def fitting(n: int, c: int, h: int, w: int, order: list[int]) -> _Conversion | None:
        _, n1, n0, c0 = device
        if device[:2] != (_blocks(c, c0) * h * w, _blocks(n, n0)):
            return None

        def convert(flat: NDArray[Any]) -> NDArray[Any]:
            padded = flat.reshape(-1, h, w, n1, n0, c0).transpose(3, 4, 0, 5, 1, 2).reshape(n1 * n0, -1, h, w)
            return padded[:n, :c].transpose(order)

        return convert

    readings = _readings(host, host_format, ("NCHW", "HWCN", "NHWC")) if len(device) == len(host) == 4 else ()
    return next(filter(None, (fitting(n, c, h, w, order) for (n, c, h, w), order in readings)), None)


def _fractal_nz(device: Shape, host: Shape, host_format: str) -> _Conversion | None:
    if len(device) < 4:
        return None
    *batches, c1, r1, r0, c0 = device
    *host_batches, rows, columns = (1, 1, *host)
    if (math.prod(batches), c1, r1) != (math.prod(host_batches), _blocks(columns, c0), _blocks(rows, r0)):
        return None

    def convert(flat: NDArray[Any]) -> NDArray[Any]:
        padded = flat.reshape(-1, c1, r1, r0, c0).transpose(0, 2, 3, 1, 4).reshape(-1, r1 * r0, c1 * c0)
        return padded[:, :rows, :columns]

    return convert


_CONVERSIONS = {"NC1HWC0": _nc1hwc0, "FRACTAL_Z": _fractal_z, "FracZ": _fractal_z, "FRACTAL_NZ": _fractal_nz}
