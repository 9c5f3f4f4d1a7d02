"""TensorBoard's event files: `Event` messages in TFRecord frames."""

import struct
from collections.abc import Sequence
from functools import cache
from typing import Any, BinaryIO

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from numpy.typing import NDArray

BATCH_BYTES = 4 << 20
_DT_STRING = 7
_CASTAGNOLI, _MASK_DELTA = 0x82F63B78, 0xA282EAD8
_MESSAGES = {
    "Event": ("1 double wall_time", "2 int64 step", "3 string file_version", "5 Summary summary"),
    "Summary": ("1 Value value repeated",),
    "Value": ("1 string tag", "2 float simple_value", "5 Histogram histo", "8 Tensor tensor", "9 Metadata metadata"),
    "Histogram": (
        *("1 double min", "2 double max", "3 double num", "4 double sum", "5 double sum_squares"),
        *("6 double bucket_limit repeated", "7 double bucket repeated"),
    ),
    "Tensor": ("1 int32 dtype", "8 bytes string_val repeated"),
    "Metadata": ("1 Plugin plugin_data",),
    "Plugin": ("1 string plugin_name",),
}
"""The fields that are written here. They go in a pool of their own, so TensorBoard need not be installed."""


class EventWriter:
    def __init__(self, file: BinaryIO, wall_time: float) -> None:
        self._file, self._wall_time, self._event = file, wall_time, _event_class()
        self._records: list[bytes] = [
            self._event(wall_time=wall_time, file_version="brain.Event:2").SerializeToString()
        ]
        self._longest = len(self._records[0])
        self.count = 0

    def scalar(self, tag: str, step: int, value: float) -> None:
        self._add(step, {"tag": tag, "simple_value": value})

    def histogram(self, tag: str, step: int, **fields: object) -> None:
        self._add(step, {"tag": tag, "histo": fields})

    def text(self, tag: str, step: int, lines: Sequence[str]) -> None:
        """TensorBoard reads text as Markdown, and leaves only an indented block as it is."""
        block = "\n".join(f"    {line}" for line in "\n".join(lines).splitlines())
        tensor = {"dtype": _DT_STRING, "string_val": [block.encode(errors="backslashreplace")]}
        self._add(step, {"tag": tag, "tensor": tensor, "metadata": {"plugin_data": {"plugin_name": "text"}}})

    def flush(self) -> None:
        records, self._records, self._longest = self._records, [], 0
        sizes = [struct.pack("<Q", len(record)) for record in records]
        for size, of_size, record, of_record in zip(
            sizes, _checksums(sizes), records, _checksums(records), strict=True
        ):
            self._file.write(b"".join([size, struct.pack("<I", of_size), record, struct.pack("<I", of_record)]))

    def _add(self, step: int, value: dict[str, object]) -> None:
        record = self._event(wall_time=self._wall_time, step=step, summary={"value": [value]}).SerializeToString()
        if max(self._longest, len(record)) * len(self._records) > BATCH_BYTES:
            self.flush()
        self._records.append(record)
        self._longest, self.count = max(self._longest, len(record)), self.count + 1


def _checksums(records: list[bytes]) -> list[int]:
    """The masked CRC-32C of each, which has at least 4 bytes. The standard library has no such checksum.

    NumPy advances all of them by a byte at a time. They are aligned with zeros in front, which change nothing once the
    checksum's initial value has been moved into each record's first bytes.
    """
    width = max(map(len, records), default=0)
    data = np.frombuffer(b"".join(record.rjust(width, b"\0") for record in records), np.uint8)
    columns = data.reshape(len(records), width).T.copy()
    starts = np.array([width - len(record) for record in records], np.intp)
    columns[starts + np.arange(4)[:, None], np.arange(len(records))] ^= 0xFF
    sums, table = np.zeros(len(records), np.uint32), _table()
    for column in columns:
        sums = table[sums.astype(np.uint8) ^ column] ^ (sums >> 8)
    masked: list[int] = ((~sums >> 15 | ~sums << 17) + np.uint32(_MASK_DELTA)).tolist()
    return masked


@cache
def _table() -> NDArray[np.uint32]:
    table = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = np.where(table & 1, table >> 1 ^ np.uint32(_CASTAGNOLI), table >> 1)
    return table


@cache
def _event_class() -> Any:
    kinds, file = descriptor_pb2.FieldDescriptorProto, descriptor_pb2.FileDescriptorProto(name="events.proto")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, kind, field_name, *repeated in map(str.split, fields):
            field = message.field.add(name=field_name, number=int(number))
            field.label = kinds.LABEL_REPEATED if repeated else kinds.LABEL_OPTIONAL
            if kind in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type, field.options.packed = (
                    getattr(kinds, f"TYPE_{kind.upper()}"),
                    bool(repeated) and kind == "double",
                )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Event"))
