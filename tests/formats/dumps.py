"""Dumps written the way MindSpore writes them, and what NumPy says of their tensors."""

import io
import json
import math

import numpy as np
import pytest

from dumpline.formats.mindspore.schema import message_class
from tests.graph.sketch import sketch


def npy(values):
    stream = io.BytesIO()
    np.save(stream, values)
    return stream.getvalue()


def labelled(descr, shape, payload=b""):
    """A `.npy` file whose header says whatever it is told to."""
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": descr, "fortran_order": False, "shape": shape})
    return stream.getvalue() + payload


def floats(*values):
    return np.array(values, np.float32)


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def mangled(name):
    return name.replace("/", "_").replace(".", "_")


class Rank:
    """One rank's folder. Each tensor is later than the last. `style` is the release whose file names are used."""

    def __init__(self, root, rank=0, style="2.10"):
        self.path, self._style, self._clock = root / f"rank_{rank}", style, 1_700_000_000_000_000
        self.folder = self.path / "Net/0/0"

    def settings(self, device="CPU", release="2.10.0", **changes):
        common = {"dump_mode": 0, "input_output": 0, "iteration": "all", "support_device": list(range(8)), **changes}
        put(self.path / ".dump_metadata/config.json", json.dumps({"device_target": device, "ms_version": release}))
        put(self.path / ".dump_metadata/data_dump.json", json.dumps({"common_dump_settings": common}))
        return self

    def graph(self, *operators, number=0, proto=None, **more):
        model = message_class("ModelProto")(ir_version=1)
        model.graph.MergeFromString((proto or sketch(*operators, **more)).SerializeToString())
        return put(self.path / f"graphs/ms_output_trace_code_graph_{number}.pb", model.SerializeToString())

    def enter(self, iteration, graph=0):
        self.folder = self.path / f"Net/{graph}/{iteration}"
        self.folder.mkdir(parents=True, exist_ok=True)
        return self

    def launch(self, iteration, graph=0):
        order = self.path / f"execution_order/ms_global_execution_order_graph_{graph}.csv"
        put(order, (order.read_text() if order.exists() else "") + f"{iteration}\n")
        return self.enter(iteration, graph)

    def tensor(self, name, values, side="output", slot=0):
        """A name with no `-op` is a parameter's. `values` is an array, or a whole file's bytes."""
        self._clock += 100
        op_type = name.rpartition("/")[2].partition("-op")[0] if "-op" in name else "Parameter"
        spelled = name.rpartition("/")[2] if self._style == "2.0" else mangled(name)
        dtype = ".Float32" if self._style == "2.10" else ""
        file = f"{op_type}.{spelled}.0.0.{self._clock}.{side}.{slot}.DefaultFormat{dtype}.npy"
        if len(file) > 255:
            alias = f"{self._clock * 7919 % 1_000_003}.npy"
            with (self.folder / "mapping.csv").open("a") as mapping:
                mapping.write(f"{alias},{file}\n")
            file = alias
        return put(self.folder / file, values if isinstance(values, bytes) else npy(values))

    def operator(self, name, inputs, *outputs):
        """Returns the files of the outputs."""
        for slot, values in enumerate(inputs):
            self.tensor(name, values, "input", slot)
        return [self.tensor(name, values, "output", slot) for slot, values in enumerate(outputs)]

    def train(self, steps):
        """Three tensors a step, each of which holds the step's number. Returns each step's output file."""
        files = []
        for step in steps:
            files += self.launch(step).operator("Default/Abs-op0", [floats(step, 1)], floats(step, 1))
            self.tensor("weight", floats(step, 2))
        return files


def rows_of(run, **query):
    return run.tensors(**query).to_pylist()


def causes(run):
    """The reasons of the verdict's problems, by path."""
    found = {}
    for problem in run.verdict.problems:
        found[problem.path] = f"{found.get(problem.path, '')}{problem.reason}\n"
    return found


def numpy_statistics(values):
    flat = (np.abs(values.astype(np.complex128)) if values.dtype.kind == "c" else values.astype(np.float64)).ravel()
    finite = flat[np.isfinite(flat)]
    counts = {
        "count": flat.size,
        "nan_count": np.isnan(flat).sum(),
        "pos_inf_count": np.isposinf(flat).sum(),
        "neg_inf_count": np.isneginf(flat).sum(),
        "zero_count": (finite == 0).sum(),
        "negative_count": (finite < 0).sum(),
    }
    measures = {
        "min": np.min,
        "max": np.max,
        "mean": np.mean,
        "abs_mean": lambda each: np.abs(each).mean(),
        "std": np.std,
        "l2": lambda each: math.sqrt((each**2).sum()),
    }
    return counts | {name: measure(finite) if finite.size else None for name, measure in measures.items()}


def assert_describes(row, values):
    expected = numpy_statistics(values)
    assert row["shape"] == list(values.shape)
    slack = 1e-9 * (expected["abs_mean"] or 0)
    for name, value in expected.items():
        exact = values.dtype.kind != "c" and name not in ("mean", "abs_mean", "std", "l2")
        wanted = value if exact or value is None else pytest.approx(value, rel=1e-6, abs=slack)
        assert row[name] == wanted, (name, row["path"])
