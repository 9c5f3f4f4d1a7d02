"""A graph of a step's calls. The dump records no edges, so an input is joined to the output that it equals."""

import json
import posixpath
import re
from collections.abc import Callable, Hashable
from itertools import groupby
from typing import Any, TypeVar

from dumpline.blobs.source import Source
from dumpline.errors import BadFile
from dumpline.formats.match_by_value import Producers, view_key
from dumpline.formats.msprobe.documents import CONSTRUCT, DUMP, STACK, calls_in, object_in, read_bytes
from dumpline.formats.msprobe.names import FORWARD, parse_name
from dumpline.formats.msprobe.nesting import OPTIMIZER, Scopes, parents_in, stacks_in
from dumpline.formats.msprobe.records import PARAMETER, Entry, flatten
from dumpline.graph import model
from dumpline.graph.model import Graph, TensorType
from dumpline.model.artifacts import Artifact

T = TypeVar("T")

_IN_OPTIMIZER = re.compile(r"/(?:torch|mindspore/(?:nn|mint))/optim/(?!optimizer\.py|lr_scheduler\.py)")


def read_graph(artifact: Artifact, source: Source) -> Graph:
    """Steps with the same calls share a graph, whose edges come from one of them."""
    files = artifact.files
    places = {posixpath.basename(path): (path, size) for path, size in zip(files.paths, files.sizes, strict=True)}
    graph = Graph("calls")

    def read(name: str, parse: Callable[[dict[str, Any]], dict[str, T]]) -> dict[str, T]:
        try:
            return parse(object_in(read_bytes(source, *places[name]))) if name in places else {}
        except BadFile as error:
            graph.problems.append(f"has beside it a {name} that {error}")
            return {}

    listed, stacks = read(CONSTRUCT, dict), read(STACK, stacks_in)
    try:
        records, parents = calls_in(read_bytes(source, *places[DUMP]))
    except BadFile:  # measuring the step reports it
        records, parents = {}, {}
    builder = _Builder(graph, parents_in(listed) | parents, stacks)
    builder.add_all(flatten(records).entries)
    for name in [*stacks, *(each for each in listed if parse_name(each).forward in stacks)]:
        builder.add_bare(name)
    return graph


class _Builder:
    def __init__(self, graph: Graph, parents: dict[str, str], stacks: dict[str, str]) -> None:
        self._graph, self._parents, self._stacks, self._scopes = graph, parents, stacks, Scopes(parents)
        self._nodes: dict[str, int] = {}
        self._producers: Producers[int] = Producers()

    def add_all(self, entries: list[Entry]) -> None:
        for entry in entries:  # the calls inside a module read its parameters before its own record lists them
            if entry[1] == PARAMETER and entry[0] not in self._nodes:
                node = self._add(entry[0], model.PARAMETER, PARAMETER, [entry], [])
                self._producers.add_parameter(_key(entry), node)
        held: list[int] = []
        for name, grouped in groupby(entries, key=lambda entry: entry[0]):
            own = list(grouped)
            if own[0][1] == PARAMETER:
                held.append(self._nodes[name])
            elif name not in self._nodes:
                self._call(name, own, held)
                held = []

    def add_bare(self, name: str) -> None:
        if name not in self._nodes:
            self._add(name, model.OPERATOR, parse_name(name).op_type, [], [])

    def _call(self, name: str, entries: list[Entry], parameters: list[int]) -> None:
        parsed = parse_name(name)
        slots = {each[3]: self._producers.find(_key(each)) for each in entries if each[2] == "input"}
        makers = map(slots.get, range(max(slots, default=-1) + 1))
        inputs = [-1 if maker is None else maker for maker in makers]
        outputs = [each for each in entries if each[2] == "output"]
        node = self._add(name, model.OPERATOR, parsed.op_type, outputs, [*inputs, *parameters])
        self._graph.inferred.update((node, position) for position, each in enumerate(inputs) if each >= 0)
        for output in outputs:
            self._producers.add_output(_key(output), node, of_module=parsed.path is not None)

    def _add(self, name: str, kind: str, op_type: str, outputs: list[Entry], inputs: list[int]) -> int:
        graph, parsed = self._graph, parse_name(name)
        attributes, role, scope = {}, "weight", ""
        if kind == model.OPERATOR:
            scope, role = self._scopes.of_call(name), "activation" if parsed.direction == FORWARD else "gradient"
            if parsed.direction != FORWARD:
                attributes["forward"] = parsed.forward
            elif name in self._parents:
                attributes["parent"] = self._parents[name]
            if self._parents.get(name) == OPTIMIZER or _IN_OPTIMIZER.search(self._stacks.get(name, "")):
                role = "optimizer"
        self._nodes[name] = len(graph)
        graph.names.append(name)
        graph.kinds.append(kind)
        graph.op_types.append(op_type)
        graph.inputs.append(tuple(inputs))
        graph.outputs.append(tuple(TensorType(each[6].dtype, each[6].shape) for each in outputs))
        graph.attributes.append(json.dumps(attributes))
        graph.stacks.append(self._stacks.get(parsed.forward, ""))
        graph.scopes.append(scope)
        graph.roles.append(role)
        return self._nodes[name]


def _key(entry: Entry) -> Hashable:
    return view_key(entry[6].size, *map(entry[-1].get, ("Min", "Max", "Norm")))
