"""Where each value really comes from, seen through the operators that only route or order values."""

import re
from collections import Counter
from functools import cached_property
from typing import cast

from dumpline.graph.model import CONSTANT, MONAD, OPERATOR, PARAMETER, Graph
from dumpline.model.tensors import Role

Value = tuple[int, int]
"""A node and one of its output slots."""

_PASS_FIRST = {"Load", "Depend"}
_PACK = {"MakeTuple", "make_tuple", "MakeList", "RealMakeTuple"}
_PICK = {"TupleGetItem", "tuple_getitem", "ListGetItem"}
_ORDER = {"UpdateState", "ControlDepend"}
ROUTING = _PASS_FIRST | _PACK | _PICK | _ORDER
"""Types of operators that compute nothing, and so are never dumped."""

_IN_OPTIMIZER = re.compile(
    r"(?:^|/)optimizer-|(?:^|[/_])(?:Fused|Sparse)*(?:Apply(?!Rotary)|Adam|SGD|Lamb(?!da))[^\W_]*-op\d+$"
)
_OPTIMIZER_STATE = re.compile(
    r"(?:moments?\d?|accum\w*|stat|adam_[mv]|lamb_[mv]|exp_avg\w*|mean_square|mean_grad|vhat|linear)[._].+"
    r"|(?:global_step|learning_rate|momentum|beta\d_power|loss_scale|scale_sense)\w*"
)
_INPUT_NAME = re.compile(r"(?:inputs?|args?)_?\d*|argument_\d+\[\d+\]")
_ARGUMENT_NAME = re.compile(r"[xy]|data|batch|(?:label|image|target|token|feature)s?|(?:input|position)_ids|\w*mask")


class Dataflow:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        # A slot of None stands for all of the node's outputs, and a node of -1 for no value.
        self._aliases: list[tuple[int, int | None]] = []
        for node in range(len(graph)):
            self._aliases.append(self._alias(node))

    def computes(self, node: int) -> bool:
        return self.graph.kinds[node] == OPERATOR and self.graph.op_types[node] not in ROUTING

    def sources(self, node: int) -> list[Value]:
        """The outputs, parameters and constants that a node stands for. A tuple gives all of its elements."""
        values: list[Value] = []
        waiting, opened = [node], set()
        while waiting:
            top = waiting.pop()
            real, slot = self._aliases[top] if top >= 0 else (-1, None)
            if real < 0 or real in opened:
                continue
            if self.graph.op_types[real] in _PACK:
                opened.add(real)
                waiting.extend(reversed(self.graph.inputs[real]))
            elif slot is None:
                values.extend((real, each) for each in range(len(self.graph.outputs[real]) or 1))
            else:
                values.append((real, slot))
        return values

    def feeds(self, node: int) -> list[tuple[int, Value]]:
        """What an operator reads, with the input slot of each."""
        return [
            (slot, value) for slot, argument in enumerate(self.graph.inputs[node]) for value in self.sources(argument)
        ]

    @cached_property
    def consumers(self) -> dict[int, list[tuple[int, int, int]]]:
        """For each node, its readers: output slot, reading operator, and that operator's input slot."""
        found: dict[int, list[tuple[int, int, int]]] = {}
        for node in filter(self.computes, range(len(self.graph))):
            for slot, (producer, output) in self.feeds(node):
                found.setdefault(producer, []).append((output, node, slot))
        return found

    @cached_property
    def results(self) -> set[Value]:
        return {value for node in self.graph.results for value in self.sources(node)}

    @cached_property
    def updates(self) -> dict[int, dict[int, int]]:
        """For each operator with side effects, the parameters that it may change in place, by input slot."""
        graph = self.graph
        if graph.roles:
            return self._stated_updates()
        direct = {
            node: {slot: each for slot, each in enumerate(inputs) if each >= 0 and graph.kinds[each] == PARAMETER}
            for node, inputs in enumerate(graph.inputs)
            if inputs and self.computes(node) and inputs[-1] >= 0 and self._orders(inputs[-1])
        }
        # One that many updates of a type share, such as the learning rate, is only read.
        shared = Counter((graph.op_types[node], each) for node, taken in direct.items() for each in taken.values())
        return {
            node: {
                slot: each
                for slot, each in taken.items()
                if (slot == 0 or shared[graph.op_types[node], each] == 1)
                and not _INPUT_NAME.fullmatch(graph.names[each])
            }
            for node, taken in direct.items()
        }

    @cached_property
    def roles(self) -> list[Role]:
        graph = self.graph
        if graph.roles:
            return cast(list[Role], graph.roles)
        lasting = {
            inputs[0] for kind, inputs in zip(graph.op_types, graph.inputs, strict=True) if kind == "Load" and inputs
        }
        lasting.update(each for taken in self.updates.values() for each in taken.values())
        roles: list[Role] = []
        for node, name in enumerate(graph.names):
            if graph.kinds[node] == CONSTANT:
                roles.append("constant")
            elif graph.kinds[node] == OPERATOR:
                # An operator that the compiler expanded has lost the scope that would say which pass it is in.
                expanded = name.startswith("Expand/") and any(
                    each < node and roles[each] == "gradient" for _, (each, _) in self.feeds(node)
                )
                roles.append("gradient" if expanded else operator_role(name))
            else:
                roles.append(self._parameter_role(node, node in lasting))
        return roles

    def input_role(self, node: int, slot: int) -> Role:
        """An input has the role of what produced it."""
        inputs = self.graph.inputs[node]
        producer = self._aliases[inputs[slot]][0] if slot < len(inputs) and inputs[slot] >= 0 else -1
        return self.roles[producer if producer >= 0 else node]

    def _stated_updates(self) -> dict[int, dict[int, int]]:
        """A graph that states its roles also names, in the attribute `writes`, the inputs that an update changes."""
        graph, updates = self.graph, {}
        for node in (node for node, role in enumerate(graph.roles) if role == "optimizer"):
            if isinstance(slots := graph.attributes_of(node).get("writes"), list):
                updates[node] = {slot: each for slot, each in enumerate(graph.inputs[node]) if slot in slots}
        return updates

    def _parameter_role(self, node: int, lasting: bool) -> Role:
        readers = self.consumers.get(node, ())
        if any(not _IN_OPTIMIZER.search(self.graph.names[reader]) for _, reader, _ in readers):
            return "weight" if lasting or "." in self.graph.names[node] else "input"
        return parameter_role(self.graph.names[node])

    def _orders(self, node: int) -> bool:
        outputs = self.graph.outputs[node]
        return self.graph.op_types[node] in _ORDER or (len(outputs) == 1 and outputs[0].dtype == MONAD)

    def _alias(self, node: int) -> tuple[int, int | None]:
        graph = self.graph
        op_type, inputs = graph.op_types[node], graph.inputs[node]
        if op_type not in _PASS_FIRST and op_type not in _PICK:
            return (-1 if self._orders(node) else node), None
        if not inputs or not 0 <= inputs[0] < node:
            return -1, None
        whole, slot = self._aliases[inputs[0]]
        if op_type in _PASS_FIRST or whole < 0 or slot is not None:
            return whole, slot
        holder, key = (inputs[1], "value") if len(inputs) > 1 else (node, "index")
        index = graph.attributes_of(holder).get(key) if holder >= 0 else None
        if not isinstance(index, int) or index < 0:
            return whole, None
        if graph.op_types[whole] not in _PACK:
            return whole, index
        elements = graph.inputs[whole]
        return self._aliases[elements[index]] if index < len(elements) and 0 <= elements[index] < node else (-1, None)


def operator_role(name: str) -> Role:
    """By name alone, so that it also serves dumps with no graph, whose names have `_` for `/`."""
    if name.startswith("Gradients"):
        return "gradient"
    return "optimizer" if "optimizer-" in name or _IN_OPTIMIZER.search(name) else "activation"


def parameter_role(name: str) -> Role:
    """By name alone."""
    if _INPUT_NAME.fullmatch(name) or _ARGUMENT_NAME.fullmatch(name):
        return "input"
    return "optimizer" if _OPTIMIZER_STATE.fullmatch(name) else "weight"
