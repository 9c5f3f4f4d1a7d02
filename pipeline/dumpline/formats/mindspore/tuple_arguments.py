"""The elements of a compiled function's tuple arguments, such as the gradients that an optimizer is called with.

MindSpore gives each element a parameter of its own, and packs them again with a `MakeTuple`. A dump's `.pb` declares
only the tuple. It calls the elements by the tuple's name, which is some local variable's, or by names that it never
defines. They get no files either.
"""

import re
from typing import Any

from dumpline.formats.mindspore.declarations import text_of
from dumpline.formats.mindspore.schema import message_class

_NODE_OR_CONSTANT = re.compile(r"(?:cst)?\d*")


def declare_elements(proto: Any) -> None:
    """Adds a parameter such as `argument_0[2]` for each to a graph's outline. Raises DecodeError."""
    types = {parameter.type for parameter in proto.parameters}
    packed = {encoded for encoded in types if message_class("TypeProto").FromString(encoded).HasField("sequence_type")}
    if not packed:
        return
    plain = {parameter.name for parameter in proto.parameters if parameter.type not in packed}
    plain.update((constant.key for constant in proto.const_vals), (node.name for node in proto.node))
    picked, number = _picked_types(proto), 0
    for node in (node for node in proto.node if node.op_type == "MakeTuple"):
        elements = [
            (place, edge)
            for place, edge in enumerate(node.input)
            if edge.name not in plain and not _NODE_OR_CONSTANT.fullmatch(text_of(edge.name))
        ]
        for place, edge in elements:
            edge.name = f"argument_{number}[{place}]"
            proto.parameters.add(name=edge.name, type=picked.get((node.name, place), b""))
        number += bool(elements)


def _picked_types(proto: Any) -> dict[tuple[str, int], bytes]:
    """By tuple and place. A tuple's own type leaves out the shapes."""
    constants, types = {constant.key: constant.value for constant in proto.const_vals}, {}
    for node in proto.node:
        if node.op_type == "TupleGetItem" and len(node.input) == 2 and (index := constants.get(node.input[1].name)):
            types[node.input[0].name, message_class("ValueProto").FromString(index).int_val] = node.output_type
    return types
