"""Writes what Ascend writes, sharing nothing with the reader: protobuf's own encoder, and one element at a time."""

import itertools
import json
import math
import struct

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from tests.formats.dumps import mangled, npy, put

DTYPES = {"float32": 1, "float16": 2, "int8": 3, "uint8": 4, "int16": 5, "uint16": 6, "int32": 7, "int64": 8}
DTYPES |= {"uint32": 9, "uint64": 10, "bool": 11, "float64": 12, "complex64": 16, "complex128": 17}
NARROW_DTYPES = {"bfloat16": 27, "float8_e5m2": 34, "float8_e4m3fn": 35}
FORMATS = {"NCHW": 0, "NHWC": 1, "ND": 2, "NC1HWC0": 3, "FRACTAL_Z": 4, "HWCN": 16, "FRACTAL_NZ": 29, "NDC1HWC0": 32}
_MESSAGES = {
    "Shape": ["*uint64 dim"],
    "OriginalOp": ["string name", "uint32 output_index", "int32 data_type", "int32 format"],
    "OpOutput": [
        *("int32 data_type", "int32 format", "Shape shape", "OriginalOp original_op", "bytes data", "uint64 size"),
        *("Shape original_shape", "int32 sub_format"),
    ],
    "OpInput": [
        *("int32 data_type", "int32 format", "Shape shape", "bytes data", "uint64 size", "Shape original_shape"),
        "int32 sub_format",
    ],
    "OpBuffer": ["int32 buffer_type", "bytes data", "uint64 size"],
    "DumpData": [
        *("string version", "uint64 dump_time", "*OpOutput output", "*OpInput input", "*OpBuffer buffer"),
        *("string op_name", "string attribute", "*OpBuffer space"),
    ],
}


def _dump_data():
    file = descriptor_pb2.FileDescriptorProto(name="dump_data.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (kind, field_name) in enumerate(map(str.split, fields), 1):
            field = message.field.add(name=field_name, number=number, label=3 if kind[0] == "*" else 1)
            if (kind := kind.lstrip("*")) in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("DumpData"))


DumpData = _dump_data()


def on_device(values, layout, block=16):
    """The padding is NaN or the type's largest, so that any of it left in the statistics shows."""
    if layout not in ("NC1HWC0", "FRACTAL_Z", "FRACTAL_NZ"):
        return values
    if layout == "FRACTAL_NZ":
        *batch, rows, columns = values.shape
        shape = (*batch, math.ceil(columns / block), math.ceil(rows / 16), 16, block)
    else:
        n, c, h, w = values.shape
        c1 = math.ceil(c / block)
        shape = (n, c1, h, w, block) if layout == "NC1HWC0" else (c1 * h * w, math.ceil(n / 16), 16, block)
    device = np.full(shape, np.nan if values.dtype.kind in "fc" else np.iinfo(values.dtype).max, values.dtype)
    for at in itertools.product(*map(range, values.shape)):
        if layout == "FRACTAL_NZ":
            *outer, row, column = at
            device[(*outer, column // block, row // 16, row % 16, column % block)] = values[at]
        elif layout == "NC1HWC0":
            device[at[0], at[1] // block, at[2], at[3], at[1] % block] = values[at]
        else:
            device[(at[1] // block * h + at[2]) * w + at[3], at[0] // 16, at[0] % 16, at[1] % block] = values[at]
    return device


def tensor(values, layout="ND", block=16, **changes):
    """The fields of one input or output, with its bytes as `payload`."""
    device, code = on_device(values, layout, block), (DTYPES | NARROW_DTYPES)[values.dtype.name]
    fields = {"data_type": code, "format": FORMATS[layout], "shape": {"dim": device.shape}}
    fields |= {"original_shape": {"dim": values.shape}, "payload": device.tobytes()} | changes
    return {"size": len(fields["payload"])} | fields


def container(inputs=(), outputs=(), buffers=(), spaces=(), name=""):
    header = DumpData(version="2.0", dump_time=1, op_name=name)
    lists = (header.input, inputs), (header.output, outputs), (header.buffer, buffers), (header.space, spaces)
    payloads = []
    for field, listed in lists:
        for each in listed:
            field.add(**{key: value for key, value in each.items() if key != "payload" and value is not None})
            payloads.append(each["payload"])
    encoded = header.SerializeToString()
    return struct.pack("<Q", len(encoded)) + encoded + b"".join(payloads)


def overflow_record(stream, task, unit="AI Core"):
    payload = bytearray(2048)
    for name, ids, status in (("DHA Atomic Add", 0, 512), ("L2 Atomic Add", 128, 768), ("AI Core", 256, 1024 + 16)):
        # A unit with no status still holds the ids of some earlier task.
        struct.pack_into("<6Q", payload, ids, 7, stream, task if name == unit else task - 1, 0, 0xAB00, 0xCD00)
        struct.pack_into("<Q", payload, status, 32 * (name == unit))
    struct.pack_into("<2Q", payload, 1024, 0x1234, 3)
    return container(outputs=[tensor(np.frombuffer(payload, np.uint8))])


def newer_overflow_record(stream, task, unit=0, version=0, valid=1):
    """The units are AIC, AIV, AICPU and SDMA. Each has its own fields after the ids, and ends with its status."""
    words = [7, stream, task] + [9] * ((11, 11, 8, 10)[unit] - 4) + [32] * (4 if version and unit < 2 else 1)
    payload = struct.pack(f"<6I{len(words)}Q", 0x5A5A5A5A, version, valid, unit, 0, 8 * len(words), *words)
    return container(outputs=[tensor(np.frombuffer(payload.ljust(2048, b"\0"), np.uint8))])


def overflow_json(stream, task):
    quiet = {"model_id": 0, "stream_id": stream, "task_id": task - 1, "status": 0}
    hit = quiet | {"task_id": task, "status": 32}
    return json.dumps({"DHA Atomic Add": quiet, "L2 Atomic Add": quiet, "AI Core": hit})


class Device:
    """Writes into `folder`. Each file is later than the last."""

    STREAM = 5

    def __init__(self, folder):
        self.folder, self._clock = folder, itertools.count(1_700_000_000_000_000, 100)

    def _stem(self, name, task):
        op_type = name.rpartition("/")[2].partition("-op")[0]
        return f"{op_type}.{mangled(name)}.{task}.{self.STREAM}.{next(self._clock)}"

    def _put(self, name, data):
        if len(name) > 255:
            alias = f"{next(self._clock) % 999_983}{'.npy' * name.endswith('.npy')}"
            mapping = self.folder / "mapping.csv"
            put(mapping, f"{mapping.read_text() if mapping.exists() else ''}{alias},{name}\n")
            name = alias
        return put(self.folder / name, data)

    def operator(self, name, inputs, outputs, task=1, suffix="", **more):
        return self._put(self._stem(name, task) + suffix, container(inputs, outputs, name=name, **more))

    def npy(self, name, values, layout, side="output", slot=0, task=1, tag=None):
        stem = self._stem(name, task) if "-op" in name else f"Parameter.{name}.0.0.{next(self._clock)}"
        return self._put(f"{stem}.{side}.{slot}.{tag or layout}.npy", npy(on_device(values, layout)))

    def overflow(self, data, folder=None):
        name = f"Opdebug.Node_OpDebug.1.25.{next(self._clock)}{'.output.0.json' * isinstance(data, str)}"
        return put((folder or self.folder) / name, data)
