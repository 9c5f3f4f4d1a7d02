"""`.npy` files, including the ones from MindSpore that `numpy.load` refuses or misreads."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import IO

from dumpline.blobs.source import Source
from dumpline.errors import BadFile
from dumpline.formats.failures import KILLED, cut_short
from dumpline.formats.payload import CHUNK_BYTES, Layout, from_bytes, from_stream, layout_of
from dumpline.formats.placement import Placement, ReadRange, placed_at, stream_of
from dumpline.model.tensors import Chunks, Tensor

MAGIC = b"\x93NUMPY"
MAX_HEADER_BYTES = 1 << 16
MAX_PADDING_BYTES = 63

# Where it has no kernel for a type, MindSpore runs one of another, and still labels the output with the first.
NARROWER = {"float64": "float32", "int64": "int32"}
_WIDER = {"float16": "float32", "bfloat16": "float32", "int32": "int64"}

_DTYPES = {
    "b1": "bool",
    "?": "bool",
    "E2": "bfloat16",
    "f1": "float8_e5m2",
    "c8": "complex64",
    "c16": "complex128",
    **{f"f{width}": f"float{8 * width}" for width in (2, 4, 8)},
    **{f"i{width}": f"int{8 * width}" for width in (1, 2, 4, 8)},
    **{f"u{width}": f"uint{8 * width}" for width in (1, 2, 4, 8)},
}
_DESCR = re.compile(rb"""['"]descr['"]\s*:\s*(?:['"]([<>|=]?)([^'"]{1,32})['"]|\[)""")
_ORDER = re.compile(rb"""['"]fortran_order['"]\s*:\s*(True|False)""")
_SHAPE = re.compile(rb"""['"]shape['"]\s*:\s*\(([-\d,\sL]*)\)""")


def read_npy(source: Source, path: str, size: int, narrowed: bool = False) -> Tensor:
    """`size` is the file's size when it was listed. With `narrowed`, a 64-bit label may stand over 32-bit values."""
    if size <= CHUNK_BYTES:
        data = source.read(path, size)
        start = _header_end(data)
        layout = _fit(data[:start], start, len(data), narrowed)
        return from_bytes(layout, memoryview(data)[start : start + layout.nbytes])
    stream = source.open(path)
    try:
        tensor = stream_npy(stream, size, narrowed)
    except BaseException:
        stream.close()
        raise
    if not isinstance(tensor.values, Chunks):
        stream.close()
        return tensor
    return tensor._replace(values=tensor.values._replace(chunks=_closing(stream, tensor.values.chunks)))


def stream_npy(stream: IO[bytes], size: int, narrowed: bool = False) -> Tensor:
    return from_stream(stream_layout(stream, size, narrowed)[0], stream)


def stream_layout(stream: IO[bytes], size: int, narrowed: bool = False) -> tuple[Layout, int]:
    """The layout, and where the values start."""
    header = stream.read(12)
    start = _header_end(header)
    header += stream.read(max(0, start - len(header)))
    return _fit(header, start, size, narrowed), start


def place_in_npy(read: ReadRange, size: int, narrowed: bool = False) -> Placement:
    layout, start = stream_layout(stream_of(read, size), size, narrowed)
    return placed_at(layout, read, start)


def peek_shape(source: Source, path: str) -> tuple[int, ...]:
    data = source.read(path, 4096)
    return _parse(data[: _header_end(data)]).shape


def _closing(stream: IO[bytes], chunks: Iterator[memoryview]) -> Iterator[memoryview]:
    with stream:
        yield from chunks


def _header_end(data: bytes) -> int:
    if len(data) < 12 or not data.startswith(MAGIC):
        if not data:
            raise BadFile(f"is empty. {KILLED}")
        if MAGIC.startswith(data[:6]):
            raise BadFile(f"is cut short: its header ends after {len(data)} bytes")
        raise BadFile("is not a .npy file: it doesn't begin with NumPy's mark")
    if data[6] == 1:
        return 10 + data[8] + 256 * data[9]
    if data[6] not in (2, 3):
        raise BadFile(f"has the unknown .npy version {data[6]}.{data[7]}")
    length = int.from_bytes(data[8:12], "little")
    if length > MAX_HEADER_BYTES:
        raise BadFile(f"has a header of {length:,} bytes; the limit is {MAX_HEADER_BYTES:,}")
    return 12 + length


def _fit(header: bytes, start: int, size: int, narrowed: bool) -> Layout:
    """The layout that the file really has."""
    if len(header) < start:
        raise BadFile(f"is cut short: its header ends after {len(header):,} of {start:,} bytes")
    layout = _parse(header)
    held = size - start
    if held == layout.nbytes:
        return layout
    if narrowed and 2 * held == layout.nbytes and layout.dtype in NARROWER:
        return layout._replace(dtype=NARROWER[layout.dtype], nbytes=held)
    if held < layout.nbytes:
        raise cut_short(size, start + layout.nbytes)
    if wider := _WIDER.get(layout.dtype):
        if held == 2 * layout.nbytes:
            return layout._replace(dtype=wider, nbytes=held)
        if held < 2 * layout.nbytes:
            raise BadFile(
                f"holds {held:,} bytes of values: too many for the {layout.dtype} of its header, "
                f"and cut short if they are {wider}"
            )
    # Twice the length suggests a wider type than the header says, however small the tensor.
    if held - layout.nbytes > MAX_PADDING_BYTES or held >= 2 * layout.nbytes > 0:
        raise BadFile(f"holds {held:,} bytes of values, but its header describes only {layout.nbytes:,}")
    return layout


@lru_cache(maxsize=1024)
def _parse(header: bytes) -> Layout:
    descr, order, shape = _DESCR.search(header), _ORDER.search(header), _SHAPE.search(header)
    try:
        if not (descr and order and shape):
            raise ValueError
        sizes = tuple(int(size.strip().removesuffix(b"L")) for size in shape[1].split(b",") if size.strip())
    except ValueError:
        raise BadFile("has a damaged header: its type, order or shape cannot be read") from None
    code = (descr[2] or b"record").decode("latin-1")
    if code.startswith("O"):
        raise BadFile("holds pickled Python objects, which Dumpline never loads")
    # NumPy saves the bfloat16 of ml_dtypes as two opaque bytes that, unlike any others, have a byte order.
    dtype = "bfloat16" if code == "V2" and descr[1] in (b"<", b">") else _DTYPES.get(code)
    if dtype is None:
        raise BadFile(f"holds values of type {code!r}, which are not numbers that Dumpline measures")
    return layout_of(dtype, sizes, big_endian=descr[1] == b">", fortran=order[1] == b"True")
