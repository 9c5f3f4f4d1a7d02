"""What an msprobe record's name says of its call."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from dumpline.formats.msprobe.records import PARAMETER
from dumpline.formats.name_guesses import facts_by_name
from dumpline.graph.dataflow import Dataflow
from dumpline.graph.facts import Facts
from dumpline.model.operators import NO_OPERATOR, mindspore_operator, torch_operator
from dumpline.model.tensors import Identity

WEIGHT_GRADIENTS = "parameters_grad"

_MODULES = ("Module", "Cell", "Jit")
_OF_MINDSPORE = ("Functional", "Primitive")
"""The families in which `select` is MindSpore's."""
_BUILTIN = {
    *("Softmax", "LogSoftmax", "MultiheadAttention", "CrossEntropyLoss", "NLLLoss", "SoftmaxCrossEntropyWithLogits"),
    *("ReLU", "ReLU6", "GELU", "FastGelu", "SiLU", "Hardswish", "HSwish", "Threshold", "LeakyReLU", "PReLU"),
    *("Linear", "Dense", "Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"),
    *("MSELoss", "Flatten", "Identity", "MaxPool1d", "MaxPool2d", "MaxPool3d"),
}
"""The frameworks' own modules that are one operator. The dump cannot tell a user's class of the same name from them."""


def facts_of(tensors: Sequence[Identity], graphs: Mapping[str, Dataflow]) -> list[Facts]:
    return [
        facts_by_name("parameter", tensor.key) if tensor.op_type == PARAMETER else _of_call(tensor.op_type)
        for tensor in tensors
    ]


@lru_cache(maxsize=4096)
def _of_call(op_type: str) -> Facts:
    family, *words = op_type.split(".")
    direction = words.pop() if len(words) > 1 and words[-1] in ("backward", WEIGHT_GRADIENTS) else ""
    name, backward = words[-1] if words else family, bool(direction)
    if family in _MODULES:
        return _of_module(name, direction)
    operator = (mindspore_operator if family in _OF_MINDSPORE else torch_operator)(name, backward=backward)
    # msprobe takes a checksum on another thread, before or after the call.
    is_in_place = name.endswith("_") and not name.endswith("__") and not backward
    racy = range(1, 5) if "batch_norm" in operator.traits else range(int(is_in_place))
    return Facts(
        "collective" if {"collective", "sends"} & operator.traits else "operator",
        operator,
        takes_weights=True,
        racy_inputs=racy,
    )


def _of_module(name: str, direction: str) -> Facts:
    operator = torch_operator(name) if name in _BUILTIN else NO_OPERATOR
    operator = operator.backward() if direction else operator
    if direction == WEIGHT_GRADIENTS:
        operator = replace(operator, traits=operator.traits | {"copies"})
    return Facts("module", operator, guessed=name in _BUILTIN, weight_gradients=direction == WEIGHT_GRADIENTS)
