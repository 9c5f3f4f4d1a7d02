"""From a text graph (`.ir`) to the graph model."""

import json
import re
from collections import Counter
from functools import cache
from itertools import chain

from dumpline.formats.passes import listing as text
from dumpline.formats.passes.brackets import Unbalanced
from dumpline.formats.passes.expressions import Expression, parse_expression, parse_types
from dumpline.formats.passes.values import slots_of, value_of
from dumpline.graph.checks import Problems, check_cycles, quote, separate_names
from dumpline.graph.model import CALL, CONSTANT, OPERATOR, PARAMETER, SUBGRAPH, Graph, TensorType
from dumpline.graph.stacks import pack_stack

UNREADABLE = "Unreadable"
"""The type of an operator whose line is broken."""

_LOCAL = re.compile(r"%(\d{1,9})")
_NO_NAME = re.compile(r"(?:_\d+)?")
_SERIAL_LABEL = re.compile(r"\W?\[?(?:Parameter|CNode|ValueNode)[_\]]\d+")


def parse_ir(data: bytes) -> Graph:
    """All subgraphs become one graph, in which each is also a node. Raises BadFile."""
    problems = Problems()
    graph = _Builder(text.read_listing(data, problems), problems).build()
    check_cycles(graph, problems)
    graph.problems = problems.listed()
    return graph


class _Builder:
    """Adds parameters, operators and subgraphs, and then links them: a capture can name what comes later."""

    def __init__(self, listing: text.Listing, problems: Problems) -> None:
        self.listing = listing
        self.problems = problems
        self.graph = Graph(listing.entry)
        self.parameters: dict[str, int] = {}
        self.subgraphs: dict[str, int] = {}
        self.labels: dict[tuple[str, str], list[int]] = {}
        """By subgraph and label."""
        self.constants: dict[tuple[str, str], int] = {}
        self.pending: list[tuple[int, text.Subgraph, text.Statement, Expression, dict[str, int]]] = []
        self.unknown_callees: dict[str, list[int]] = {}
        self.made_up: Counter[str] = Counter()
        self.stacks: dict[str, str] = {}
        self.slots = cache(slots_of)
        self.types = cache(parse_types)

    def build(self) -> Graph:
        graph = self.graph
        self._add_parameters()
        for subgraph in self.listing.subgraphs:
            self._add_subgraph(subgraph)
        for node, subgraph, statement, expression, local in self.pending:
            self._link(node, subgraph, statement, expression, local)
        self._link_unknown_callees()
        if self.listing.entry in self.subgraphs:
            graph.results = [each for each in graph.inputs[self.subgraphs[self.listing.entry]] if each >= 0]
        for number, node in self.parameters.items():
            graph.names[node] = graph.names[node] or f"Parameter_{number}"
        # Copies of an operator in different subgraphs can share a name, so that is not a problem here.
        separate_names(graph.names)
        numbers = iter(range(1, len(graph) + 1))
        graph.ids = [
            str(next(numbers)) if kind == OPERATOR else name
            for kind, name in zip(graph.kinds, graph.names, strict=True)
        ]
        return _constants_first(graph)

    def _add(self, name: str, kind: str, op_type: str, owner: str, outputs: tuple[TensorType, ...]) -> int:
        graph = self.graph
        graph.names.append(name)
        graph.kinds.append(kind)
        graph.op_types.append(op_type)
        graph.owners.append("" if owner == self.listing.entry else owner)
        graph.outputs.append(outputs)
        graph.inputs.append(())
        graph.attributes.append("{}")
        graph.stacks.append("")
        graph.scopes.append("")
        return len(graph) - 1

    def _add_parameters(self) -> None:
        def add(number: str, name: str, owner: str, label: str, type_text: str) -> None:
            node = self.parameters[number] = self._add(name, PARAMETER, "Parameter", owner, self.slots(type_text))
            self.labels.setdefault((owner, label), []).append(node)

        for number, name, type_text in self.listing.parameters:
            add(number, "" if _NO_NAME.fullmatch(name) else name, self.listing.entry, name, type_text)
        for subgraph in self.listing.subgraphs:
            types = iter(self.types(subgraph.parameter_types)[0])
            for number, label in subgraph.parameters:
                add(number, f"@{subgraph.name}:{label}", subgraph.name, label, next(types, ""))

    def _add_subgraph(self, subgraph: text.Subgraph) -> None:
        local: dict[str, int] = {}
        for statement in [*subgraph.statements, *filter(None, [subgraph.returns])]:
            try:
                expression = parse_expression("\n".join(statement.text))
            except Unbalanced:
                self.problems.add(f"line {statement.line:,} is broken: {quote(' '.join(statement.text))}")
                expression = Expression(UNREADABLE, [], "{}")
            scope = statement.name.rpartition("/")[0] if statement.name else statement.scope
            if not scope:
                # An indirect call has a number for a name, and takes the scope of the operator that it calls.
                callee = local.get(expression.callee.removeprefix("%"))
                scope = "Default" if callee is None else self.graph.scopes[callee]
            if statement is subgraph.returns:
                node = self._add_function(subgraph)
            else:
                node = self._add_operator(subgraph, statement, expression, scope)
                if local.setdefault(statement.number, node) != node:
                    self.problems.add(f"line {statement.line:,} defines %{statement.number} a second time")
            self.graph.scopes[node] = scope
            stack = self._stack(statement)
            self.graph.stacks[node] = self.stacks.setdefault(stack, stack)
            self.pending.append((node, subgraph, statement, expression, local))
        if not subgraph.returns:
            self._add_function(subgraph)

    def _add_function(self, subgraph: text.Subgraph) -> int:
        if subgraph.name in self.subgraphs:
            self.problems.add(f"line {subgraph.line:,} defines the subgraph {quote(subgraph.name)} a second time")
        node = self._add(f"@{subgraph.name}", SUBGRAPH, "Subgraph", subgraph.name, (TensorType("", ()),))
        self.subgraphs[subgraph.name] = node
        return node

    def _add_operator(
        self, subgraph: text.Subgraph, statement: text.Statement, expression: Expression, scope: str
    ) -> int:
        op_type = CALL if self._is_call(subgraph, expression.callee) else expression.op_type
        name = statement.name
        if not name:
            stem = f"{scope}/{op_type}"
            name = f"{stem}-op{self.made_up[stem]}"
            self.made_up[stem] += 1
        node = self._add(name, OPERATOR, op_type, subgraph.name, self.slots(self.types(statement.types)[1]))
        self.graph.attributes[node] = expression.attributes
        self.labels.setdefault((subgraph.name, statement.label), []).append(node)
        return node

    def _is_call(self, subgraph: text.Subgraph, callee: str) -> bool:
        if callee.startswith(("call @", "%", "$(")) or _SERIAL_LABEL.fullmatch(callee):
            return True
        return self._called_parameter(subgraph, callee) >= 0

    def _called_parameter(self, subgraph: text.Subgraph, label: str) -> int:
        """A parameter that is called is written as its bare label."""
        first = self.labels.get((subgraph.name, label), [-1])[0]
        return first if first >= 0 and self.graph.kinds[first] == PARAMETER else -1

    def _stack(self, statement: text.Statement) -> str:
        way = 1 if self.listing.innermost_first else -1
        return pack_stack(frame for frames in statement.stacks for frame in frames[::way])

    def _link(
        self,
        node: int,
        subgraph: text.Subgraph,
        statement: text.Statement,
        expression: Expression,
        local: dict[str, int],
    ) -> None:
        def resolve(argument: str, type_text: str) -> int:
            found = self._resolve(argument, type_text, local)
            if found < 0:
                self.problems.add(f"line {statement.line:,} reads {quote(argument)}, which the file does not define")
            return found

        inputs = []
        if self.graph.op_types[node] == CALL:
            callee = expression.callee.removeprefix("call ")
            inputs.append(resolve(callee, "") if callee[:1] in "@%$" else self._called_parameter(subgraph, callee))
            if inputs[0] < 0 and callee[:1] not in "@%$":
                self.unknown_callees.setdefault(callee, []).append(node)
        types = iter(self.types(statement.types)[0])
        inputs += [resolve(argument, next(types, "")) for argument in expression.arguments]
        self.graph.inputs[node] = tuple(inputs)

    def _link_unknown_callees(self) -> None:
        """The header doesn't give the labels of the entry graph's parameters. One that is only called is left over."""
        graph = self.graph
        used = set(chain.from_iterable(graph.inputs)) if self.unknown_callees else set(self.parameters.values())
        left = [node for node in self.parameters.values() if node not in used and not graph.owners[node]]
        left = [node for node in left if not any(each.dtype for each in graph.outputs[node])]
        if len(left) == len(self.unknown_callees) == 1:
            ((label, calls),) = self.unknown_callees.items()
            graph.names[left[0]] = graph.names[left[0]] or label
            for node in calls:
                graph.inputs[node] = (left[0], *graph.inputs[node][1:])

    def _resolve(self, argument: str, type_text: str, local: dict[str, int]) -> int:
        if match := _LOCAL.fullmatch(argument):
            return local.get(match[1], -1)
        if argument.startswith("@"):
            return self.subgraphs.get(argument[1:], -1)
        if argument.startswith("$(@") and argument.endswith(")"):
            owner, _, label = argument[3:-1].rpartition(":")
            argument = f"%{label}"
            if not text.PARAMETER.match(argument):
                return self._captured(owner, label, type_text)
        if match := text.PARAMETER.match(argument):
            return self._parameter(match[1], match[2], type_text)
        return -1 if argument.startswith(("%", "$(")) else self._constant(argument, type_text)

    def _captured(self, owner: str, label: str, type_text: str) -> int:
        """Labels are not unique. Of the last few that fit, the last of the right type is taken."""
        nodes = self.labels.get((owner, label), [-1])[-32:]
        return next((each for each in reversed(nodes) if self.graph.outputs[each] == self.slots(type_text)), nodes[-1])

    def _parameter(self, number: str, label: str, type_text: str) -> int:
        """Where it is declared, a parameter can lack the name and the type that its uses give."""
        node = self.parameters.get(number, -1)
        if node >= 0:
            self.graph.names[node] = self.graph.names[node] or label
            self.graph.outputs[node] = self.graph.outputs[node] or self.slots(type_text)
        return node

    def _constant(self, literal: str, type_text: str) -> int:
        if (literal, type_text) not in self.constants:
            node = self._add(f"cst{len(self.constants) + 1}", CONSTANT, "Const", "", self.slots(type_text))
            self.graph.attributes[node] = json.dumps({"value": value_of(literal)})
            self.constants[literal, type_text] = node
        return self.constants[literal, type_text]


def _constants_first(graph: Graph) -> Graph:
    """Constants are found last, but producers belong before their consumers."""
    order = sorted(range(len(graph)), key=lambda node: graph.kinds[node] not in (PARAMETER, CONSTANT))
    places = {-1: -1} | {node: place for place, node in enumerate(order)}
    graph.inputs = [tuple(map(places.__getitem__, graph.inputs[node])) for node in order]
    graph.results = [places[node] for node in graph.results]
    for name in ("names", "kinds", "op_types", "outputs", "attributes", "stacks", "scopes", "owners", "ids"):
        column = getattr(graph, name)
        setattr(graph, name, [column[node] for node in order])
    return graph
