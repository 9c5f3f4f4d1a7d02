"""Runs operators in NumPy and writes them down as MindSpore 2.10 does: a graph file, and a file per tensor."""

import itertools
from collections import Counter
from dataclasses import dataclass

import numpy as np

from dumpline.formats.mindspore.schema import message_class

SCRIPT = "/home/ada/train.py"
_LIBRARY = "/venv/lib/python3.11/site-packages/mindspore/ops/function/math_func.py"
_CODES = {"bool": 1, "int32": 4, "int64": 5, "float16": 10, "float32": 11}
_TENSOR, _TUPLE, _MONAD = 14, 31, 43
_clock = itertools.count(1_700_000_000_000_000)


def _softmax(x):
    shifted = np.exp(x - x.max(-1, keepdims=True))
    return shifted / shifted.sum(-1, keepdims=True)


KERNELS = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "MatMul": np.matmul,
    "Transpose": np.transpose,
    "Exp": np.exp,
    "Log": np.log,
    "Sqrt": np.sqrt,
    "Tanh": np.tanh,
    "Greater": np.greater,
    "Select": np.where,
    "ReduceMean": np.mean,
    "ReduceMax": lambda x: x.max(-1, keepdims=True),
    "ReduceSum": lambda x: x.sum(-1, keepdims=True),
    "Argmax": lambda x: x.argmax(-1),
    "Softmax": _softmax,
    "SqrtGrad": lambda y, dy: dy / (2 * y),
    "TanhGrad": lambda y, dy: dy * (1 - y * y),
    "SoftmaxBackward": lambda dy, y: y * (dy - (dy * y).sum(-1, keepdims=True)),
}


@dataclass
class Tensor:
    id: str
    values: np.ndarray


class Tape:
    """One launch of one graph. `state` holds the parameters, and updates change it in place."""

    def __init__(self, state):
        self.state, self.scope = state, "Default/net-Net"
        self._model = message_class("ModelProto")(ir_version=1)
        self._graph = self._model.graph
        self._files, self._parameters, self._counts = [], {}, Counter()
        self._graph.const_vals.add(key="monad").value.str_val = "U"

    def input(self, values):
        return self._parameter(f"inputs{sum(name.startswith('inputs') for name in self._parameters)}", values)

    def weight(self, name):
        parameter = self._parameter(name, self.state[name])
        return Tensor(self._node("Load", [name, "monad"], [parameter.values]).name, parameter.values)

    def constant(self, values):
        values, number = np.asarray(values, np.float32), len(self._graph.const_vals)
        tensor = self._graph.const_vals.add(key=f"cst{number}", full_name=f"Default_data-{number}").value
        tensor.dtype, tensor.tensor_val.data_type = _TENSOR, _CODES["float32"]
        tensor.tensor_val.dims.extend(values.shape)
        return Tensor(f"cst{number}", values)

    def __call__(self, op_type, *inputs, line=1, kernel=None):
        """A kernel that returns a tuple makes an operator with several outputs, of which the first is handed on."""
        with np.errstate(all="ignore"):
            result = (kernel or KERNELS[op_type])(*(each.values for each in inputs))
        outputs = [np.asarray(each) for each in (result if isinstance(result, tuple) else [result])]
        node = self._node(op_type, [each.id for each in inputs], outputs, line)
        self._record(node, [each.values for each in inputs], outputs)
        if len(outputs) > 1:
            index = self._graph.const_vals.add(key=f"cst{len(self._graph.const_vals)}")
            index.value.dtype, index.value.int_val = _CODES["int64"], 0
            node = self._node("TupleGetItem", [node.name, index.key], outputs[:1])
        return Tensor(node.name, outputs[0])

    def update(self, op_type, name, gradient, kernel, line=1):
        """As in MindSpore, the record of the weight as an input shows it after the update."""
        self._parameter(name, self.state[name])
        with np.errstate(all="ignore"):
            new = self.state[name] = self._parameters[name] = kernel(self.state[name], gradient.values)
        self._record(self._node(op_type, [name, gradient.id, "monad"], [new], line), [new, gradient.values], [new])

    def returns(self, *tensors):
        for tensor in tensors:
            self._graph.outputs.add(name=tensor.id)

    def write(self, root, step, *, rank=0, graph=0, with_graph=True, inputs=True, kernels=None, parameters=True):
        """`kernels` keeps only the operators of those types."""
        folder = root / f"rank_{rank}/Net/{graph}/{step}"
        folder.mkdir(parents=True, exist_ok=True)
        ending = [("Parameter", name, "output", 0, values) for name, values in self._parameters.items()]
        for op_type, name, side, slot, values in self._files + ending * parameters:
            if (inputs or side == "output") and (kernels is None or op_type in kernels):
                flat, dtype = name.replace("/", "_").replace(".", "_"), values.dtype.name.capitalize()
                np.save(folder / f"{op_type}.{flat}.0.0.{next(_clock)}.{side}.{slot}.DefaultFormat.{dtype}.npy", values)
        path = root / f"rank_{rank}/graphs/ms_output_trace_code_graph_{graph}.pb"
        if with_graph and not path.exists():
            self._graph.name = f"kernel_graph{graph}"
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(self._model.SerializeToString())

    def _parameter(self, name, values):
        if name not in self._parameters:
            self._parameters[name] = np.asarray(values)
            _declare(self._graph.parameters.add(name=name).type, self._parameters[name])
        return Tensor(name, self._parameters[name])

    def _node(self, op_type, inputs, outputs, line=1):
        stem = f"{self.scope}/{op_type}"
        node = self._graph.node.add(name=str(len(self._graph.node) + 1), op_type=op_type, scope=self.scope)
        node.full_name = f"{stem}-op{self._counts[stem]}"
        self._counts[stem] += 1
        node.source_address = f"# In file {_LIBRARY}:900, 4~9/call/\n# In file {SCRIPT}:{line}, 8~20/code/\n"
        for name in inputs:
            node.input.add(name=name)
        if len(outputs) == 1:
            _declare(node.output_type, outputs[0])
        else:
            node.output_type.data_type = _TUPLE
            for values in outputs:
                _declare(node.output_type.sequence_type.elem_types.add(), values)
        return node

    def _record(self, node, inputs, outputs):
        for side, tensors in (("input", inputs), ("output", outputs)):
            self._files += [(node.op_type, node.full_name, side, slot, each) for slot, each in enumerate(tensors)]


def _declare(proto, values):
    proto.data_type, proto.tensor_type.elem_type = _TENSOR, _CODES[values.dtype.name]
    proto.tensor_type.shape.SetInParent()
    for size in values.shape:
        proto.tensor_type.shape.dim.add(size=size)
