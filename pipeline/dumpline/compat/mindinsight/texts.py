"""Types and values, spelled as MindInsight spells them."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import Message

from dumpline.formats.mindspore.declarations import TENSOR, TUPLE, decode_declaration
from dumpline.formats.mindspore.schema import data_type_names
from dumpline.graph.model import CONSTANT, Graph

_ENUM_FIELDS = {"dtype", "data_type", "elem_type"}
_BYTES = [chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}" for byte in range(256)]
for _character, _letter in zip("\n\r\t\"'\\", "nrt\"'\\", strict=True):
    _BYTES[ord(_character)] = "\\" + _letter


class Description(NamedTuple):
    shapes: list[list[int]]
    """One per slot."""
    type: str
    attributes: dict[str, str]
    """A constant has only `value`."""
    output_i: int = 0


class Descriptions:
    """Describes a graph's nodes when they are asked for, and equal ones once."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._known: dict[tuple[bytes, bool], Description] = {}

    def of(self, node: int) -> Description:
        graph = self._graph
        if not graph.declarations:
            return _from_model(graph, node)
        key = graph.declarations[node], graph.kinds[node] == CONSTANT
        if (found := self._known.get(key)) is None:
            proto = decode_declaration(key[0])
            found = self._known[key] = _constant(proto.attribute[0]) if key[1] else _operator(proto)
        return found


def _operator(proto: Any) -> Description:
    attributes = {str(each.name): _value_text(each.value) for each in proto.attribute}
    return Description(_shapes(proto.output_type), _type_text(proto.output_type), attributes, proto.output_i)


def _constant(attribute: Any) -> Description:
    value = attribute.value
    text = f"dtype: {_enum(value.dtype)}" if attribute.name == "large" else _value_text(value)
    return Description([list(value.tensor_val.dims) if value.dtype == TENSOR else []], "", {"value": text})


def _from_model(graph: Graph, node: int) -> Description:
    """For the saved passes, which MindInsight never read."""
    types = [f"DT_TENSOR[DT_{each.dtype.upper() or 'UNDEFINED'}]" for each in graph.outputs[node]]
    text = "DT_UNDEFINED" if not types else types[0] if len(types) == 1 else f"DT_TUPLE{types!r}"
    attributes = {name: json.dumps(value) for name, value in graph.attributes_of(node).items()}
    return Description([list(each.shape) for each in graph.outputs[node]], text, attributes)


def _shapes(proto: Any) -> list[list[int]]:
    if proto.HasField("data_type") and proto.data_type not in (TENSOR, TUPLE):
        return [[]]
    if proto.HasField("tensor_type"):
        return [[each.size for each in proto.tensor_type.shape.dim]]
    return [shape for each in proto.sequence_type.elem_types for shape in _shapes(each)]


def _type_text(proto: Any, depth: int = 0) -> str:
    if proto.data_type == TENSOR:
        return f"DT_TENSOR[{_enum(proto.tensor_type.elem_type)}]"
    # Each level doubles the backslashes of the one inside it, so the depth has to be bounded.
    if proto.data_type == TUPLE and depth < 8:
        return f"DT_TUPLE{[_type_text(each, depth + 1) for each in proto.sequence_type.elem_types]!r}"
    return _enum(proto.data_type)


def _enum(number: int) -> str:
    return data_type_names().get(number, str(number))


def _value_text(proto: Any) -> str:
    return "".join(f"{line}\n" for line in _lines(proto))


def _lines(proto: Any) -> Iterator[str]:
    """Protobuf's text format. The library's own output differs from release to release."""
    for field, content in proto.ListFields():
        for value in [content] if isinstance(content, Message | str | bytes | int | float) else content:
            if isinstance(value, Message):
                yield from (f"{field.name} {{", *(f"  {line}" for line in _lines(value)), "}")
            else:
                yield f"{field.name}: {_scalar(field, value)}"


def _scalar(field: Any, value: Any) -> str:
    if isinstance(value, str | bytes):
        return '"' + "".join(_BYTES[byte] for byte in (value.encode() if isinstance(value, str) else value)) + '"'
    if field.name in _ENUM_FIELDS:
        return _enum(value)
    if field.type == field.TYPE_FLOAT:
        return repr(float(str(np.float32(value))))
    return repr(value).lower()
