"""A `dump.json` apart from its statistics. Ranks and steps mostly differ in nothing else, so it is parsed once."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

BLOCK_BYTES = 1 << 17
"""Searched at a time, so that the search stays in the processor's cache."""

_KEY_ENDS = np.frombuffer(b'Max"Min"ean"orm"', "<u4")
"""The four bytes before the colon of each statistic."""
_WORDS = pa.array([b"null", b"true", b"false"], pa.large_binary())
_WORD_VALUES = pa.array([None, b"1", b"0"], pa.large_binary())


@dataclass(frozen=True, slots=True)
class Skeleton:
    digest: int
    pieces: pa.Array = field(compare=False)
    """The text between the statistics."""

    def numbered(self) -> bytes:
        """The file with each statistic replaced by its position among them."""
        numbers = pa.array([*range(len(self.pieces) - 1), None], pa.int64()).cast(pa.large_string())
        nothing = pa.scalar(b"", pa.large_binary())
        joined = pc.binary_join_element_wise(self.pieces, numbers.cast(nothing.type), nothing, null_handling="skip")
        return bytes(joined.buffers()[2][: joined.total_values_length])


class _Ruler(NamedTuple):
    """Where a skeleton's statistics begin and end, counted from commas, which are far quicker to find than keys."""

    digest: int
    commas: int
    anchors: NDArray[np.int64]
    offsets: NDArray[np.int64]


_last_ruler: deque[_Ruler] = deque(maxlen=1)


def take_apart(data: bytes) -> tuple[Skeleton, pa.Array] | None:
    """The skeleton and the statistics, or None if they are not all plain numbers and nulls."""
    text = np.frombuffer(data, np.uint8)
    found = (np.flatnonzero(text[at : at + BLOCK_BYTES] == ord(",")) + at for at in range(0, len(data), BLOCK_BYTES))
    commas = np.concatenate([[-1], *found, [len(data)]], dtype=np.int64)
    if _last_ruler and (ruler := _last_ruler[0]).commas == len(commas):
        apart = _cut(data, commas[ruler.anchors] + ruler.offsets)
        if apart and apart[0].digest == ruler.digest:
            return apart
    blocks = (_bounds(data, start) for start in range(4, len(data), BLOCK_BYTES))
    bounds = np.concatenate([[0], *blocks, [len(data)]], dtype=np.int64)
    if apart := _cut(data, bounds):
        anchors = np.searchsorted(commas, bounds)
        anchors[1:-1:2] -= 1  # a statistic's start is counted from the comma before it, and its end from the next
        anchors[0] = 0
        _last_ruler.append(_Ruler(apart[0].digest, len(commas), anchors, bounds - commas[anchors]))
    return apart


def _cut(data: bytes, bounds: NDArray[np.int64]) -> tuple[Skeleton, pa.Array] | None:
    if (bounds[1:] < bounds[:-1]).any():  # Arrow would read outside the file
        return None
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(data)]
    pieces = pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, buffers)
    between, cells = (pieces.take(np.arange(start, len(pieces), 2)) for start in (0, 1))
    try:
        cells = pc.ascii_trim_whitespace(cells.cast(pa.large_string())).cast(pa.large_binary())
        words = pc.index_in(cells, _WORDS)
        values = pc.if_else(words.is_valid(), _WORD_VALUES.take(words), cells).cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    state = xxhash.xxh3_128(between.buffers()[1])
    state.update(between.buffers()[2])
    return Skeleton(state.intdigest(), between), values


def _bounds(data: bytes, start: int) -> NDArray[np.int64]:
    """The start and the end of each statistic whose colon is in a block."""
    reach = start + 2 * BLOCK_BYTES
    stop = data.find(b"}", start + BLOCK_BYTES, reach) + 1 or reach  # the last of them ends by then
    text = np.frombuffer(data, np.uint8)[start:stop]
    marks = np.flatnonzero((text == ord(":")) | (text == ord(",")) | (text == ord("}")))
    before = np.ndarray(len(text), "<u4", data, start - 4, (1,))[marks[:-1]]
    found = np.flatnonzero(np.logical_or.reduce([before == each for each in _KEY_ENDS]))
    found = found[(marks[found] < BLOCK_BYTES) & (text[marks[found]] == ord(":"))]
    return np.column_stack([marks[found] + start + 1, marks[found + 1] + start]).ravel()
