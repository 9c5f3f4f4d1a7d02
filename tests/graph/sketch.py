"""Small graph files, written out by hand."""

from dumpline.compat.mindinsight import GraphProto
from dumpline.formats.mindspore.graph_pb import parse_graph


def tensor(*sizes, dtype=11):
    return {"data_type": 14, "tensor_type": {"elem_type": dtype, "shape": {"dim": [{"size": each} for each in sizes]}}}


def sketch(*operators, name="kernel_graph_0", parameters=(), constants=None):
    """Each operator is its full name and then its inputs. Ids count from 1, and `^` marks a control input."""
    proto = GraphProto(name=name)
    for each in parameters:
        proto.parameters.add(name=each, type=tensor(4, 4))
    for key, value in (constants or {}).items():
        proto.const_vals.add(key=key, value={"dtype": 5, "int_val": value})
    for number, (full_name, *inputs) in enumerate(operators, 1):
        scope, _, base = full_name.rpartition("/")
        edges = [{"name": str(each).removeprefix("^"), "type": int(str(each)[0] == "^")} for each in inputs]
        proto.node.add(
            name=str(number),
            full_name=full_name,
            scope=scope,
            op_type=base.partition("-op")[0],
            input=edges,
            output_type=tensor(2, 4),
        )
    return proto


def parsed(proto):
    return parse_graph(proto.SerializeToString())


def chain(length):
    return sketch(("Default/Neg-op0",), *((f"Default/Neg-op{number}", number) for number in range(1, length)))
