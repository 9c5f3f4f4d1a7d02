"""A step's file: its rows and their statistics, checked against each other."""

import json
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dumpline.errors import BadFile
from dumpline.formats.failures import cut_short
from dumpline.formats.recorded import layout, safetensors
from dumpline.formats.recorded.layout import StepDocument
from dumpline.kernel.record import COUNTS, VALUES
from dumpline.model.codec import decode, digest, encode

UNKNOWN, SOME = -1, -2
"""These stand for a count that was not taken, and for one that is only known to be above zero.

A measurement that did not count its zeros has no histogram either.
"""

_ARRAYS = {
    "counts": ("int64", len(COUNTS)),
    "statistics": ("float64", len(VALUES)),
    "fingerprints": ("uint64", 1),
    "rows": ("int32", len(layout.ROW_FIELDS)),
    "histogram_ends": ("int32", 1),
    "histogram_counts": ("uint32", 1),
    "histogram_bins": ("int16", 1),
}
"""Each one's type and width. The widest types come first, so that all are aligned."""


class Step(NamedTuple):
    document: StepDocument
    arrays: dict[str, NDArray[Any]]


def encode_step(step: Step) -> bytes:
    text = encode(step.document).decode()
    entries: dict[str, Any] = {}
    pieces, size = [], 0
    for name, (dtype, width) in _ARRAYS.items():
        array = np.asarray(step.arrays[name], np.dtype(dtype).newbyteorder("<")).reshape((-1, width)[: 1 + (width > 1)])
        entries[name] = safetensors.entry(dtype, array.shape, size, size + array.nbytes)
        pieces.append(array.tobytes())
        size += array.nbytes
    body = b"".join(pieces)
    metadata = {"format": layout.SIGNATURE, "version": str(layout.VERSION), "step": text, "digest": digest(text, body)}
    return safetensors.header({"__metadata__": metadata} | entries) + body


def decode_step(data: bytes) -> Step:
    """Raises BadFile."""
    start = 8 + int.from_bytes(data[:8], "little")
    if start > len(data):
        raise cut_short(len(data), start)
    try:
        entries = json.loads(data[8:start])
        metadata = entries["__metadata__"]
        if (version := int(metadata["version"])) > layout.VERSION:
            raise BadFile(f"has format version {version}, and this release reads up to {layout.VERSION}")
        if (size := start + max(entries[name]["data_offsets"][1] for name in _ARRAYS)) > len(data):
            raise cut_short(len(data), size)
        body = data[start:]
        if digest(metadata["step"], body) != metadata["digest"]:
            raise BadFile("is damaged: its content doesn't match its digest")
        arrays = {}
        for name, (dtype, width) in _ARRAYS.items():
            flat = np.frombuffer(body[slice(*entries[name]["data_offsets"])], np.dtype(dtype).newbyteorder("<"))
            arrays[name] = flat.reshape(-1, width) if width > 1 else flat
        step = Step(decode(StepDocument, metadata["step"]), arrays)
    except (ValueError, TypeError, KeyError, IndexError, RecursionError):
        raise BadFile("is damaged, or is not a recorded step") from None
    if len(arrays["rows"]) > layout.MAX_ROWS:
        raise BadFile(f"has {len(arrays['rows']):,} rows; the limit is {layout.MAX_ROWS:,}")
    if not _fits(step):
        raise BadFile("is damaged: its rows and its statistics don't fit each other")
    return step


def _fits(step: Step) -> bool:
    document, arrays = step
    node, *others = arrays["rows"].T
    count, ends = len(arrays["counts"]), np.append(0, arrays["histogram_ends"])
    limits = [(0, 2), (0, 2**31), (0, len(document.types)), (0, count), (-1, len(document.files))]
    return bool(
        all(len(arrays[name]) == count for name in ("statistics", "fingerprints", "histogram_ends"))
        and (arrays["counts"] >= SOME).all()
        and (arrays["counts"][:, 0] >= 0).all()
        and ends[-1] == len(arrays["histogram_bins"]) == len(arrays["histogram_counts"])
        and (np.diff(ends) >= 0).all()
        and (np.diff(ends) <= 4_200).all()  # a bin for each sign and exponent of float64
        and (node >= -len(document.logged)).all()
        and all(((low <= each) & (each < high)).all() for each, (low, high) in zip(others, limits, strict=True))
        and all(len(shape) <= 64 and all(0 <= size < 2**62 for size in shape) for _, shape in document.types)
    )
