"""The binary file of one operator's launch: a length, a `DumpData` message of that length, and then the values.

The few fields are decoded here, because the producer reads overflow records and must not import protobuf.
"""

from collections.abc import Iterator
from typing import NamedTuple

from dumpline.errors import BadFile
from dumpline.formats.failures import KILLED, cut_short
from dumpline.formats.placement import ReadRange

MAX_HEADER_BYTES = 4 << 20

_OUTPUTS, _INPUTS, _BUFFERS, _LAST_KNOWN = 3, 4, 5, 6
_FIXED_BYTES = {1: 8, 5: 4}
_DAMAGED = "is not an Ascend dump file, or its DumpData header is damaged"


class Stored(NamedTuple):
    """One tensor. Types and formats are the message's codes."""

    side: str
    slot: int
    dtype: int
    format: int
    shape: tuple[int, ...]
    host_shape: tuple[int, ...] | None
    host_format: int | None
    groups: int
    start: int
    size: int


def read_header(read: ReadRange, size: int) -> list[Stored]:
    """Inputs, then outputs. Raises BadFile or OSError."""
    if size < 8:
        raise cut_short(size, 8) if size else BadFile(f"is empty. {KILLED}")
    length = int.from_bytes(read(0, 8), "little")
    if not 0 < length <= MAX_HEADER_BYTES:
        raise BadFile(
            f"is not an Ascend dump file: its header would have {length:,} bytes, not 1 to {MAX_HEADER_BYTES:,}"
        )
    if size < 8 + length:
        raise BadFile(f"is cut short: its header ends after {size:,} of {8 + length:,} bytes")
    header, tensors, end = _Message(read(8, length)), [], 8 + length
    for side, field in (("input", _INPUTS), ("output", _OUTPUTS)):
        for slot, message in enumerate(header.messages(field)):
            tensors.append(_stored(side, slot, message, end))
            end += tensors[-1].size
    end += sum(each.number(3) for each in header.messages(_BUFFERS))
    if size < end:
        raise cut_short(size, end)
    # Later releases add fields, and with them workspaces at the file's end.
    if size > end and max(header.fields, default=0) <= _LAST_KNOWN:
        raise BadFile(f"has {size:,} bytes, but its header describes only {end:,}")
    return tensors


def _stored(side: str, slot: int, message: "_Message", start: int) -> Stored:
    data = 4 if side == "input" else 5  # an output has one more field before this one
    if any(message.fields.get(data, ())):
        raise BadFile("holds its values inside its header, as only the earliest releases did")
    origins = message.messages(4) if side == "output" else []
    # NCHW is 0, which is never written, so it cannot be told from a format that wasn't given.
    host_format = origins[-1].number(4) or None if origins else None
    kind = (message.number(1), message.number(2), message.shape(3) or ())
    host = (message.shape(data + 2) or None, host_format, message.number(data + 3))
    return Stored(side, slot, *kind, *host, start, message.number(data + 1))


class _Message:
    def __init__(self, data: bytes) -> None:
        self.fields: dict[int, list[int | bytes]] = {}
        at = 0
        while at < len(data):
            tag, at = _varint(data, at)
            number, kind = divmod(tag, 8)
            if not number or kind not in (0, 2, *_FIXED_BYTES):
                raise BadFile(_DAMAGED)
            value, at = (_FIXED_BYTES[kind], at) if kind in _FIXED_BYTES else _varint(data, at)
            self.fields.setdefault(number, []).append(data[at : at + value] if kind else value)
            at += value if kind else 0
        if at > len(data):
            raise BadFile(_DAMAGED)

    def number(self, field: int) -> int:
        value = self.fields.get(field, [0])[-1]
        if isinstance(value, bytes):
            raise BadFile(_DAMAGED)
        return value

    def messages(self, field: int) -> list["_Message"]:
        values = self.fields.get(field, [])
        if any(isinstance(each, int) for each in values):
            raise BadFile(_DAMAGED)
        return [_Message(each) for each in values if isinstance(each, bytes)]

    def shape(self, field: int) -> tuple[int, ...] | None:
        """Its sizes may be packed or not."""
        shapes = self.messages(field)
        listed = shapes[-1].fields.get(1, []) if shapes else []
        return tuple(size for each in listed for size in ([each] if isinstance(each, int) else _packed(each))) or None


def _packed(data: bytes) -> Iterator[int]:
    at = 0
    while at < len(data):
        value, at = _varint(data, at)
        yield value


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(data[at : at + 10]):
        value |= (byte & 127) << 7 * place
        if byte < 128:
            return value, at + place + 1
    raise BadFile(_DAMAGED)
