"""Hand-made msprobe dumps, for the cases that a real job doesn't give on demand."""

import io
import json
import math
import zipfile

import numpy as np


def tensor(high=1.0, low=-1.0, shape=(2, 3), dtype="torch.float32", **more):
    statistics = {"Max": high, "Min": low, "Mean": 0.25, "Norm": 2.5}
    return {"type": "torch.Tensor", "dtype": dtype, "shape": list(shape), **statistics, "requires_grad": True} | more


def nan(**more):
    return tensor(math.nan, math.nan, Mean=math.nan, Norm=math.nan, **more)


def forward(inputs, outputs, **more):
    return {"input_args": inputs, "input_kwargs": {}, "output": outputs} | more


def chain(length=4, scale=1.0):
    """Calls that each read the one before, and their backward calls."""
    values = [tensor(scale * (at + 1)) for at in range(length + 1)]
    gradients = [tensor(scale / (at + 2)) for at in range(length + 1)]
    records = {f"Torch.tanh.{at}.forward": forward([values[at]], [values[at + 1]]) for at in range(length)}
    return records | {
        f"Torch.tanh.{at}.backward": {"input": [gradients[at + 1]], "output": [gradients[at]]}
        for at in reversed(range(length))
    }


def write(folder, records, construct=None, indent=1, **top):
    folder.mkdir(parents=True, exist_ok=True)
    document = {"task": "statistics", "level": "L1", "framework": "pytorch", "dump_data_dir": None, "data": records}
    (folder / "dump.json").write_text(json.dumps(document | top, indent=indent))
    calls = [name for name in records if "forward" in name]
    stacks = {
        at: [[name], [f"File /job/model.py, line {at + 1}, in forward, \n f(x)"]] for at, name in enumerate(calls)
    }
    (folder / "stack.json").write_text(json.dumps(stacks, indent=indent))
    (folder / "construct.json").write_text(json.dumps(construct or {}, indent=indent))
    return folder / "dump.json"


def archive(pickle, values=b"", order=b"little"):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as file:
        for name, data in (("data.pkl", pickle), ("byteorder", order), ("data/0", values)):
            file.writestr(f"tensor/{name}", data)
    return stream.getvalue()


def pt(storage, shape, strides, offset=0):
    """What `torch.save` writes for a view of float32 values."""

    def whole(*numbers):
        return b"".join(b"J" + each.to_bytes(4, "little") for each in numbers)

    pickle = (
        b"\x80\x02ctorch._utils\n_rebuild_tensor_v2\n((X\x07\0\0\0storagectorch\nFloatStorage\nX\x01\0\0\x000"
        b"X\x03\0\0\0cpu%btQ%b(%bt(%bt\x89ccollections\nOrderedDict\n)RtR."
    ) % (whole(storage.size), whole(offset), whole(*shape), whole(*strides))
    return archive(pickle, storage.tobytes(), b"big" if storage.dtype == np.dtype(">f4") else b"little")
