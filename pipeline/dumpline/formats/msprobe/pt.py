"""One tensor as `torch.save` writes it: a zip archive with a pickle and the raw values."""

import math
import struct
import zipfile
import zlib
from typing import IO

import numpy as np

from dumpline.errors import BadFile
from dumpline.formats.failures import KILLED, cut_short
from dumpline.formats.msprobe import pickles
from dumpline.formats.payload import MAX_TRANSPOSED_BYTES, Layout, layout_of
from dumpline.formats.placement import Placement, ReadRange, member_start, placed_at, stream_of
from dumpline.kernel.dtypes import ITEMSIZE

_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError, struct.error)


def place_in_pt(read: ReadRange, size: int) -> Placement:
    """Raises BadFile or OSError."""
    saved, storage, big_endian = _index(stream_of(read, size), size)
    layout, width = layout_of(saved.dtype, saved.shape, big_endian=big_endian), ITEMSIZE[saved.dtype]
    if not layout.nbytes:
        return placed_at(layout, read, 0)
    span = width * (1 + sum((size - 1) * stride for size, stride in zip(saved.shape, saved.strides, strict=True)))
    if saved.offset * width + span > storage.file_size:
        raise BadFile(f"is damaged: its tensor reaches past the {storage.file_size:,} bytes of its storage")
    start = member_start(read, storage) + saved.offset * width
    if start + span > size:
        raise cut_short(size, start + span)
    axes = enumerate(zip(saved.shape, saved.strides, strict=True))
    if all(size == 1 or stride == math.prod(saved.shape[axis + 1 :]) for axis, (size, stride) in axes):
        return placed_at(layout, read, start)
    if max(span, layout.nbytes) > MAX_TRANSPOSED_BYTES:
        raise BadFile(f"holds a tensor that is not contiguous; the limit for those is {MAX_TRANSPOSED_BYTES:,} bytes")
    return _gathered(layout, read(start, span), saved.strides)


def _index(stream: IO[bytes], size: int) -> tuple[pickles.Saved, zipfile.ZipInfo, bool]:
    """The tensor, the member that holds its values, and whether they are big-endian."""
    try:
        archive = zipfile.ZipFile(stream)
        members = {each.filename.partition("/")[2]: each for each in archive.infolist()}
        if any(each.compress_type != zipfile.ZIP_STORED or each.header_offset < 0 for each in members.values()):
            raise BadFile("is compressed or damaged, and not as torch.save wrote it")
        if members["data.pkl"].file_size > pickles.MAX_BYTES:
            raise BadFile(f"has a pickle of over {pickles.MAX_BYTES:,} bytes, which is not one plain tensor")
        saved = pickles.saved_tensor(archive.read(members["data.pkl"]))
        order = archive.open(members["byteorder"]).read(3) if "byteorder" in members else b""
        return saved, members[f"data/{saved.storage}"], order == b"big"
    except KeyError as error:
        raise BadFile(f"is not a file of torch.save: it has no member {str(error)[:80]}") from None
    except _ZIP_ERRORS:
        what = "is cut short, damaged or not a zip archive of torch.save" if size else "is empty"
        raise BadFile(f"{what}. {KILLED}") from None


def _gathered(layout: Layout, data: bytes, strides: tuple[int, ...]) -> Placement:
    width = ITEMSIZE[layout.dtype]
    steps = [stride * width * (size > 1) for size, stride in zip(layout.shape, strides, strict=True)]
    values = np.ndarray(layout.shape, f"V{width}", data, strides=steps).tobytes()
    return Placement(layout, lambda start, length: values[start : start + length])
