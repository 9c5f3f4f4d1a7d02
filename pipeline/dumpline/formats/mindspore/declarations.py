"""What a `.pb` file declares of a node besides its name and inputs: types, attributes, a constant's value."""

import json
import math
from typing import Any, NamedTuple

from dumpline.formats.mindspore.schema import Variant, message_class
from dumpline.graph.model import MONAD, UNKNOWN_RANK, TensorType

TENSOR, TUPLE, LIST = 14, 31, 32
LARGE = 1024
"""A value of more bytes than this is left out of the encoded declaration."""

_DTYPES = {
    1: "bool",
    **{2 + place: f"int{8 << place}" for place in range(4)},
    **{6 + place: f"uint{8 << place}" for place in range(4)},
    **{10 + place: f"float{16 << place}" for place in range(3)},
    13: "string",
    46: "bfloat16",
    48: "int4",
}
# The schema of save_graphs has no number for a monad, and its writer uses 49 for one.
_MORE_DTYPES = {"dump": {43: MONAD, 44: MONAD}, "pass": {43: "complex64", 44: "complex128", 49: MONAD}}
_SCALARS = {"bool_val", "int_val", "uint_val", "float_val", "double_val", "str_val"}


class Declaration(NamedTuple):
    outputs: tuple[TensorType, ...]
    attributes: str
    encoded: bytes
    """A NodeProto. A constant's value is its one attribute, named `large` if it was cut down to type and shape."""


def text_of(value: str | bytes) -> str:
    """proto2 hands over a string that isn't UTF-8 as bytes."""
    return value if isinstance(value, str) else value.decode(errors="replace")


def decode_declaration(encoded: bytes) -> Any:
    return message_class("NodeProto").FromString(encoded)


class Declarations:
    """Decodes each distinct declaration of one file once. Raises DecodeError."""

    def __init__(self, variant: Variant) -> None:
        self._variant = variant
        self._dtypes = _DTYPES | _MORE_DTYPES[variant]
        self._nodes: dict[tuple[Any, ...], Declaration] = {}
        self._types: dict[bytes, tuple[TensorType, ...]] = {}
        self._attributes: dict[bytes, tuple[str, str, bool]] = {}
        self._outline = message_class("NodeProto", variant="outline")

    def of_node(self, output_type: bytes, output_i: int = 0, *attributes: bytes) -> Declaration:
        key = (output_type, output_i, attributes)
        if found := self._nodes.get(key):
            return found
        decoded = [self._attributes.get(each) or self._attribute(each) for each in attributes]
        members = {name: member for name, member, _ in decoded}
        small = [each for each, (_, _, large) in zip(attributes, decoded, strict=True) if not large]
        encoded = self._outline(output_type=output_type, output_i=output_i, attribute=small).SerializeToString()
        if output_type not in self._types:
            self._types[output_type] = self._slots(self._parse("TypeProto", output_type))
        found = self._nodes[key] = Declaration(self._types[output_type], f"{{{', '.join(members.values())}}}", encoded)
        return found

    def of_constant(self, data: bytes | None) -> Declaration:
        """`data` is None for a tensor whose values the file leaves out."""
        if found := self._nodes.get((data,)):
            return found
        value = self._parse("ValueProto", data or b"")
        plain = self._value(value)
        if value.HasField("tensor_val"):
            output = TensorType(self._dtypes.get(value.tensor_val.data_type, ""), tuple(value.tensor_val.dims))
        elif data is not None and not value.dtype and plain in (None, "U", "IO"):
            output = TensorType(MONAD, ())
        else:
            output = TensorType(self._dtypes.get(value.dtype, ""), ())
        node = message_class("NodeProto")()
        large = len(data or b"") > LARGE
        kept = node.attribute.add(name="large" if large else "value").value
        if large:
            kept.dtype = value.dtype
            kept.tensor_val.dims.extend(value.tensor_val.dims)
        elif self._variant == "dump":
            kept.MergeFromString(data or b"")
        found = Declaration((output,), json.dumps({"value": plain}), node.SerializeToString())
        if not large:
            self._nodes[data,] = found
        return found

    def _parse(self, message: str, data: bytes) -> Any:
        return message_class(message, variant=self._variant).FromString(data)

    def _attribute(self, data: bytes) -> tuple[str, str, bool]:
        proto = self._parse("AttributeProto", data)
        name = text_of(proto.name)
        member = json.dumps({name: self._value(proto.value)})[1:-1]
        found = self._attributes[data] = name, member, len(data) > LARGE and proto.value.ByteSize() > LARGE
        return found

    def _slots(self, proto: Any) -> tuple[TensorType, ...]:
        if proto.HasField("sequence_type"):
            elements = proto.sequence_type.elem_types
            if self._variant == "pass" or any(each.tensor_type.HasField("shape") for each in elements):
                return tuple(map(self._type, elements))
            # A dump leaves out the shapes of a tuple's tensors, so no shape does not mean a scalar.
            return tuple(
                self._type(each)._replace(shape=UNKNOWN_RANK * (each.data_type == TENSOR)) for each in elements
            )
        return (self._type(proto),) if proto.data_type else ()

    def _type(self, proto: Any) -> TensorType:
        if proto.HasField("tensor_type"):
            tensor = proto.tensor_type
            return TensorType(self._dtypes.get(tensor.elem_type, ""), tuple([each.size for each in tensor.shape.dim]))
        return TensorType(self._dtypes.get(proto.data_type, ""), ())

    def _value(self, proto: Any) -> Any:
        """Protobuf refuses messages nested over 100 deep, which bounds this recursion."""
        for field, value in proto.ListFields():
            if field.name in _SCALARS:
                return _scalar(value)
            if field.name[:-1] in _SCALARS:
                return [_scalar(each) for each in value]
            if field.name == "values":
                return [self._value(each) for each in value]
            if field.name == "dict_val":
                return {text_of(each.key): self._value(each.value) for each in value}
            if field.name == "type_val":
                return self._type(value).dtype or None
        return [] if proto.dtype in (TUPLE, LIST) else None


def _scalar(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return text_of(value) if isinstance(value, bytes) else value
