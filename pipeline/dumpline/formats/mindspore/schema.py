"""Message classes for the graph files.

They come from a compiled descriptor and not from generated code, which would tie users to one protobuf release.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from importlib.resources import files
from typing import Any, Literal

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Variant = Literal["declared", "dump", "pass", "outline"]
"""`declared` is the schema as written. The others read enums as integers, since proto2 hides values that it
doesn't know. `pass` has the tensors of `save_graphs`. `outline` leaves types and values as bytes, so that the
many that are equal are decoded once."""

_Field = descriptor_pb2.FieldDescriptorProto
_LEFT_AS_BYTES = {
    "NodeProto": {"attribute", "output_type", "source_address"},
    "ParameterProto": {"type", "default_val"},
    "NamedValueProto": {"value"},
}


@cache
def message_class(name: str, variant: Variant = "dump") -> Any:
    return _class_maker(variant)(_pool(variant).FindMessageTypeByName(f"dumpline.debug_graph.{name}"))


@cache
def data_type_names() -> dict[int, str]:
    enum = _pool("declared").FindEnumTypeByName("dumpline.debug_graph.DataType")
    return {value.number: value.name for value in enum.values}


@cache
def _class_maker(variant: Variant) -> Any:
    """Before protobuf 4.22, a factory makes the classes. Ascend's toolkit asks for 3.20."""
    module: Any = message_factory
    return getattr(module, "GetMessageClass", None) or module.MessageFactory(_pool(variant)).GetPrototype


@cache
def _pool(variant: Variant) -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    compiled = files("dumpline.formats.mindspore").joinpath("debug_graph.desc").read_bytes()
    for file in descriptor_pb2.FileDescriptorSet.FromString(compiled).file:
        for message, field in _fields(file.message_type):
            if variant != "declared" and field.type == _Field.TYPE_ENUM:
                _retype(field, _Field.TYPE_INT32)
            elif variant == "outline" and field.name in _LEFT_AS_BYTES.get(message, ()):
                _retype(field, _Field.TYPE_BYTES)
            elif variant == "pass" and field.type_name.endswith(".TensorProto"):
                field.type_name = field.type_name.replace(".TensorProto", ".PassTensorProto")
        pool.Add(file)
    return pool


def _fields(messages: Iterable[descriptor_pb2.DescriptorProto]) -> Iterator[tuple[str, _Field]]:
    for message in messages:
        yield from ((message.name, field) for field in message.field)
        yield from _fields(message.nested_type)


def _retype(field: _Field, kind: Any) -> None:
    field.type = kind
    field.ClearField("type_name")
