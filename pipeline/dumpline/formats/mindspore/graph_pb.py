"""From a `.pb` file, of a dump or of `save_graphs`, to the graph model."""

from bisect import bisect_right
from itertools import pairwise, repeat
from typing import Any

from google.protobuf.message import DecodeError

from dumpline.errors import BadFile
from dumpline.formats.mindspore.declarations import Declaration, Declarations, text_of
from dumpline.formats.mindspore.schema import message_class
from dumpline.formats.mindspore.source_lines import frames_in
from dumpline.formats.mindspore.tuple_arguments import declare_elements
from dumpline.formats.mindspore.tuples import fill_tuple_shapes
from dumpline.formats.mindspore.wire import locate_damage
from dumpline.graph.checks import Problems, check_cycles, quote, separate_names
from dumpline.graph.model import CALL, CONSTANT, OPERATOR, PARAMETER, Graph
from dumpline.graph.stacks import pack_stack

# The first field of a model is its version, its domain or its graph. A bare graph's is an operator.
_MODEL_STARTS = b"\x08\x12\x18\x22"
# The oldest protobuf releases put no limit on how deep messages nest.
_DAMAGE = DecodeError, UnicodeDecodeError, RecursionError


def parse_graph(data: bytes, *, saved_pass: bool = False) -> Graph:
    """Reads a model, or a bare graph. `saved_pass` is for an `ms_output_*.pb` of `save_graphs`. Raises BadFile."""
    graph = _parse(data, in_model=data[:1] in _MODEL_STARTS, saved_pass=saved_pass)
    if not any(kind and name for kind, name in zip(graph.op_types, graph.ids, strict=True)):
        raise BadFile("is empty, or is not a MindSpore graph: it holds no operators")
    if saved_pass:
        graph.declarations.clear()
    return graph


def parse_bare_graph(data: bytes) -> Graph:
    """Reads an encoded GraphProto, which may be empty. Raises BadFile."""
    return _parse(data, in_model=False, saved_pass=False)


def _parse(data: bytes, *, in_model: bool, saved_pass: bool) -> Graph:
    try:
        proto = message_class("ModelProto" if in_model else "GraphProto", variant="outline").FromString(data)
    except _DAMAGE:
        where = locate_damage(data, in_model=in_model)
        raise BadFile(f"is cut short, or is not a MindSpore graph: {where}") from None
    return _Reader(saved_pass).read(proto.graph if in_model else proto)


class _Reader:
    def __init__(self, saved_pass: bool) -> None:
        self.graph, self.saved_pass = Graph(""), saved_pass
        self.problems = Problems()
        self.declarations = Declarations("pass" if saved_pass else "dump")
        self.declared: list[Declaration] = []
        self.references: list[str] = []
        """The inputs of all operators, end to end: a list for each would keep the garbage collector busy."""
        self.starts = [0]
        self.calls: list[tuple[str, int]] = []

    def read(self, proto: Any) -> Graph:
        graph = self.graph
        graph.name = text_of(proto.name)
        try:
            if not self.saved_pass:
                declare_elements(proto)
            self._read_values(proto)
            self._read_operators(proto)
        except _DAMAGE:
            name = quote(text_of(graph.ids[-1])) if graph.ids else "the first node"
            raise BadFile(f"is damaged, or is not a MindSpore graph: the type or values of {name} are broken") from None
        graph.outputs = [each.outputs for each in self.declared]
        graph.attributes = [each.attributes for each in self.declared]
        graph.declarations = [each.encoded for each in self.declared]
        graph.names, graph.ids = _texts(graph.names), _texts(graph.ids)
        graph.op_types, graph.scopes = _texts(graph.op_types), _texts(graph.scopes)
        self._name_nodes()
        positions = self._link()
        graph.results = [positions[name] for each in proto.outputs if (name := text_of(each.name)) in positions]
        check_cycles(graph, self.problems)
        fill_tuple_shapes(graph)
        graph.problems = self.problems.listed()
        return graph

    def _read_values(self, proto: Any) -> None:
        graph = self.graph
        for parameter in proto.parameters:
            graph.ids.append(parameter.name)
            graph.names.append(parameter.name)
            self.declared.append(self.declarations.of_node(parameter.type))
        parameters = len(graph)
        for constant in proto.const_vals:
            graph.ids.append(constant.key)
            graph.names.append(constant.full_name or constant.key)
            self.declared.append(self.declarations.of_constant(constant.value if constant.HasField("value") else None))
        constants = len(graph) - parameters
        graph.kinds = [PARAMETER] * parameters + [CONSTANT] * constants + [OPERATOR] * len(proto.node)
        graph.op_types = ["Parameter"] * parameters + ["Const"] * constants
        graph.scopes, graph.stacks, graph.inputs = [""] * len(graph), [""] * len(graph), [()] * len(graph)

    def _read_operators(self, proto: Any) -> None:
        graph, declare, references, starts = self.graph, self.declarations.of_node, self.references, self.starts
        stacks: dict[bytes, str] = {}
        shared: dict[str, str] = {}
        for position, node in enumerate(proto.node, len(graph)):
            graph.ids.append(node.name)
            graph.names.append(node.full_name)
            graph.op_types.append(shared.setdefault(op_type := node.op_type, op_type))
            graph.scopes.append(shared.setdefault(scope := node.scope, scope))
            # Slicing a repeated field is much faster than iterating over it.
            self.declared.append(declare(node.output_type, node.output_i, *node.attribute[:]))
            for edge in node.input[:]:
                if edge.type == 1:
                    graph.controls.add((position, len(references) - starts[-1]))
                references.append(edge.name)
            starts.append(len(references))
            address = node.source_address
            if (stack := stacks.get(address)) is None:
                stack = stacks[address] = pack_stack(frames_in(text_of(address)))
            graph.stacks.append(stack)

    def _name_nodes(self) -> None:
        graph, first = self.graph, len(self.graph.inputs)
        graph.unnamed = [node for node, name in enumerate(graph.names) if not name]
        for node in graph.unnamed:
            number = graph.ids[node] or str(node - first + 1 if node >= first else node + 1)
            if node < first:
                graph.names[node] = f"{graph.op_types[node]}_{number}"
                continue
            if not graph.op_types[node] and not graph.ids[node]:
                # save_graphs writes a call as an empty entry, and refers to it by its place.
                graph.op_types[node] = CALL
                self.calls.append((number, node))
            graph.names[node] = f"{graph.scopes[node]}/{graph.op_types[node]}-op{number}".removeprefix("/")
        for node, name in separate_names(graph.names):
            if graph.kinds[node] == PARAMETER:
                continue  # the elements of a tuple argument all have its name
            self.problems.add(
                f"has several nodes named {quote(name)}: a later one is shown as {quote(graph.names[node])}"
            )

    def _link(self) -> dict[str, int]:
        graph = self.graph
        positions = dict(zip(graph.ids, range(len(graph)), strict=True))
        if len(positions) < len(graph):
            for node, name in enumerate(graph.ids):
                if name and positions[name] != node and graph.kinds[positions[name]] != PARAMETER:
                    self.problems.add(f"has several nodes with the id {quote(name)}: inputs refer to the last one")
        positions.pop("", None)
        for number, node in self.calls:
            positions.setdefault(number, node)
        references, first = _texts(self.references), len(graph.inputs)
        found = tuple(map(positions.get, references, repeat(-1)))
        graph.inputs += [found[start:end] for start, end in pairwise(self.starts)]
        for at in (at for at, producer in enumerate(found) if producer < 0):
            reader, name = quote(graph.names[first + bisect_right(self.starts, at) - 1]), quote(references[at])
            self.problems.add(f"has a dangling input: {reader} reads {name}, which it does not define")
        return positions


def _texts(column: list[Any]) -> list[str]:
    return list(map(text_of, column)) if bytes in set(map(type, column)) else column
