"""From a dump's `.pb` file to the graph model."""

import json
import math
from typing import Any

from google.protobuf.message import DecodeError

from dumpline.errors import BadFile
from dumpline.formats.mindspore.schema import message_class
from dumpline.formats.mindspore.source_lines import frames_in
from dumpline.graph.model import CONSTANT, MONAD, OPERATOR, PARAMETER, Graph, TensorType
from dumpline.graph.stacks import pack_stack

_DTYPES = {
    1: "bool",
    **{2 + place: f"int{8 << place}" for place in range(4)},
    **{6 + place: f"uint{8 << place}" for place in range(4)},
    **{10 + place: f"float{16 << place}" for place in range(3)},
    13: "string",
    43: MONAD,
    44: MONAD,
    46: "bfloat16",
    48: "int4",
}
_SCALARS = {"bool_val", "int_val", "uint_val", "float_val", "double_val", "str_val"}


def parse_graph(data: bytes) -> Graph:
    try:
        proto = message_class("ModelProto").FromString(data).graph
    except DecodeError:
        raise BadFile("is cut short, or is not a MindSpore graph: it cannot be parsed as one") from None
    if not proto.node and not proto.parameters:
        raise BadFile("is empty, or is not a MindSpore graph: it holds no operators")
    return graph_of(proto)


def graph_of(proto: Any) -> Graph:
    graph = Graph(_text(proto.name))
    positions: dict[str, int] = {}

    def add(reference: str, name: str, kind: str, op_type: str, outputs: Any, attributes: dict[str, Any]) -> None:
        positions[reference] = len(graph.names)
        graph.names.append(_text(name))
        graph.kinds.append(kind)
        graph.op_types.append(_text(op_type))
        graph.outputs.append(outputs)
        graph.attributes.append(json.dumps(attributes) if attributes else "{}")

    for parameter in proto.parameters:
        add(parameter.name, parameter.name, PARAMETER, "Parameter", _types(parameter.type), {})
    for constant in proto.const_vals:
        name, value = constant.full_name or constant.key, constant.value
        add(constant.key, name, CONSTANT, "Const", _constant_types(value), {"value": _value(value)})
    graph.inputs.extend([()] * len(graph))
    graph.stacks.extend([""] * len(graph))

    stacks: dict[str, str] = {}
    for node in proto.node:
        graph.inputs.append(tuple(positions.get(each.name, -1) for each in node.input))
        address = _text(node.source_address)
        if address not in stacks:
            stacks[address] = pack_stack(frames_in(address))
        graph.stacks.append(stacks[address])
        name = node.full_name or f"{_text(node.scope)}/{_text(node.op_type)}-op{_text(node.name)}"
        attributes = {_text(each.name): _value(each.value) for each in node.attribute}
        add(node.name, name, OPERATOR, node.op_type, _types(node.output_type), attributes)
    graph.results.extend(positions[each.name] for each in proto.outputs if each.name in positions)
    return graph


def _text(value: str | bytes) -> str:
    """proto2 hands over a string that isn't UTF-8 as bytes."""
    return value if isinstance(value, str) else value.decode(errors="replace")


def _types(proto: Any) -> tuple[TensorType, ...]:
    if proto.HasField("sequence_type"):
        return tuple(_type(each) for each in proto.sequence_type.elem_types)
    return (_type(proto),) if proto.data_type else ()


def _type(proto: Any) -> TensorType:
    if proto.HasField("tensor_type"):
        tensor = proto.tensor_type
        return TensorType(_DTYPES.get(tensor.elem_type, ""), tuple(each.size for each in tensor.shape.dim))
    return TensorType(_DTYPES.get(proto.data_type, ""), ())


def _constant_types(value: Any) -> tuple[TensorType, ...]:
    if value.HasField("tensor_val"):
        return (TensorType(_DTYPES.get(value.tensor_val.data_type, ""), tuple(value.tensor_val.dims)),)
    # The token that starts a chain of side effects is saved with no value at all.
    return (TensorType(_DTYPES.get(value.dtype, "") if value.ListFields() else MONAD, ()),)


def _value(proto: Any) -> Any:
    for field, value in proto.ListFields():
        if field.name in _SCALARS:
            return _scalar(value)
        if field.name[:-1] in _SCALARS:
            return [_scalar(each) for each in value]
        if field.name == "values":
            return [_value(each) for each in value]
        if field.name == "dict_val":
            return {_text(each.key): _value(each.value) for each in value}
        if field.name == "type_val":
            return _type(value).dtype
    return None


def _scalar(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return _text(value) if isinstance(value, bytes) else value
