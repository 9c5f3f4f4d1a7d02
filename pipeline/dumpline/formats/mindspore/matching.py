"""From an operator's name in a file to its node in the graph."""

from collections.abc import Callable
from functools import lru_cache

from dumpline.formats.mindspore.entries import PARAMETER
from dumpline.formats.mindspore.plan import Operator, numbered
from dumpline.formats.npy import NARROWER
from dumpline.graph.dataflow import Dataflow
from dumpline.graph.model import OPERATOR
from dumpline.model.names import flatten

Shapes = Callable[[], list[tuple[bool, int, tuple[int, ...]]]]
"""Gives the side, slot and shape of each of an operator's tensors. It reads files, so it is called only in doubt."""


class Matcher:
    def __init__(self, flow: Dataflow) -> None:
        self._flow = flow
        self._values: dict[str, int] = {}
        self._exact: dict[str, int] = {}
        self._groups: dict[str, list[int]] = {}
        self._short: dict[str, list[int]] = {}
        self._numbers: dict[str, list[int]] = {}
        for node, name in enumerate(flow.graph.names):
            flat = flatten(name)
            if flow.graph.kinds[node] != OPERATOR:
                self._values[name] = node
                self._values.setdefault(flat, node)
                if flow.roles[node] == "constant":
                    self._values.setdefault(name[name.rfind("data-") :], node)
                continue
            base, number = numbered(flat)
            self._numbers.setdefault(base, []).append(number)
            self._exact[flat] = node
            self._groups.setdefault(base, []).append(node)
            self._short.setdefault(flatten(name.rpartition("/")[2]), []).append(node)
        self._numbers = {base: sorted(each) for base, each in self._numbers.items()}
        numbers = [number for each in self._numbers.values() for number in each]
        # Older releases number operators across the whole process, and never change the numbers.
        self._stable = len(self._groups) > 1 and len(set(numbers)) == len(numbers)

    def find(self, operator: Operator, shapes: Shapes) -> tuple[int | None, bool]:
        """The node, if any fits, and whether another fits as well."""
        graph, op_type, name, place, dumped = operator
        flat = flatten(name)
        if op_type == PARAMETER or flat in self._values:
            return self._values.get(name, self._values.get(flat)), False
        base, number = numbered(flat)
        group = self._groups.get(base, [])
        complete = len(group) == dumped
        # A small graph of a new release can have distinct numbers by chance, but then the files' numbers are shifted.
        if self._stable and flat in self._exact and not (complete and self._numbers[base][place] != number):
            return self._exact[flat], False
        if complete:
            # Operators are renumbered after the graph is saved, but they keep their order.
            return group[place], False
        candidates = group or self._short.get(flat, [])
        if len(candidates) > 1:
            seen = shapes()
            candidates = [node for node in candidates if all(self._fits(node, *each) for each in seen)]
        if len(candidates) < 2 or not group:
            return (candidates[0] if len(candidates) == 1 else None), len(candidates) > 1
        # Each scope's count begins at 0 in the first graph, and carries on in later ones.
        counted = group[number] if graph == "0" and 0 <= number < len(group) else None
        return next((node for node in (counted, self._exact.get(flat)) if node in candidates), None), True

    def may_be_empty(self, node: int, output: bool, slot: int) -> bool:
        """An empty tensor gets no file, so one whose size is only known at run time can come and go."""
        return any(size <= 0 for size in self._shape(node, output, slot) or ())

    def ran_narrower(self, node: int, output: bool, slot: int) -> bool:
        """Whether a tensor comes from an operator that had an input cast from 64 bits to 32."""
        flow, graph = self._flow, self._flow.graph
        producers = [node] if output else [source for at, (source, _) in flow.feeds(node) if at == slot]
        return any(
            NARROWER.get(before.dtype) == after.dtype
            for producer in producers
            if graph.op_types[producer] != "Cast"
            for _, (cast, _) in flow.feeds(producer)
            if graph.op_types[cast] == "Cast"
            for at, (source, number) in flow.feeds(cast)
            if at == 0
            for before, after in zip(graph.outputs[source][number:], graph.outputs[cast], strict=False)
        )

    def _fits(self, node: int, output: bool, slot: int, shape: tuple[int, ...]) -> bool:
        expected = self._shape(node, output, slot)
        if not expected or min(expected) < 0:
            return True
        return expected == shape

    def _shape(self, node: int, output: bool, slot: int) -> tuple[int, ...] | None:
        graph = self._flow.graph
        if not output:
            sources = self._flow.sources(graph.inputs[node][slot]) if slot < len(graph.inputs[node]) else []
            if len(sources) != 1:
                return None
            node, slot = sources[0]
        return graph.outputs[node][slot].shape if slot < len(graph.outputs[node]) else None


@lru_cache(maxsize=16)
def matcher_for(flow: Dataflow) -> Matcher:
    return Matcher(flow)
