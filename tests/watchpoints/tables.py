"""Segments made from arrays by the real kernel, and watchpoints made as a file would make them."""

import json

import numpy as np
import pyarrow as pa

from dumpline import kernel
from dumpline.model.tensors import Identity, Reported
from dumpline.results.segments import build_segment
from dumpline.watchpoints.checking import COLUMNS
from dumpline.watchpoints.loading import parse_file
from dumpline.watchpoints.raw import no_values


def watch(condition, **keys):
    return parse_file(json.dumps({"watchpoints": [{"condition": condition, **keys}]}).encode(), "test").watchpoints


class Step:
    """One rank's step. A tensor is an array or a Reported, or a pair of that and what differs in its identity."""

    def __init__(self, tensors, rank=0, step=0, role="weight", op_type="Op"):
        self.arrays, self.asked, rows = [], [], []
        for name, tensor in tensors.items():
            values, own = tensor if isinstance(tensor, tuple) else (tensor, {})
            identity = Identity("g", name, name, op_type, "output", 0, 0, role)._replace(**own)
            if isinstance(values, Reported):
                rows.append((identity, name, "float32", (values.count,), values, None))
            else:
                values = np.asarray(values)
                rows.append((identity, name, values.dtype.name, values.shape, kernel.measure_array(values), None))
            self.arrays.append(values)
        self.table = build_segment(rank, step, rows).select(COLUMNS).append_column("order", [np.arange(len(rows))])

    def read(self, row):
        """In chunks that split elements."""
        self.asked.append(row)
        array = self.arrays[row]
        if isinstance(array, Reported):
            return no_values(row)
        data, size = memoryview(array.tobytes()), array.nbytes // 3 | 1
        chunks = (data[start : start + size] for start in range(0, len(data), size))
        return array.dtype.name, chunks


def reported(count=4, **given):
    """Finite, as far as the framework said."""
    return Reported(count, **{"has_nan": False, "has_pos_inf": False, "has_neg_inf": False} | given)


def joined(steps):
    return pa.concat_tables([each.table for each in steps])


def cells(table, *names):
    columns = [table[name].to_pylist() for name in names]
    return list(zip(*columns, strict=True)) if len(names) > 1 else columns[0]
