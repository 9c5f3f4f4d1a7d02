"""A plain folder's facts, all guessed from its files' names. It has no edges."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from dumpline.formats.dumped_calls import begin_graph
from dumpline.formats.follow_graph import Earlier
from dumpline.formats.match_by_value import wire_by_value
from dumpline.formats.name_guesses import facts_by_name
from dumpline.graph.dataflow import Dataflow
from dumpline.graph.facts import Coverage, Facts
from dumpline.graph.step import StepGraph
from dumpline.model.operators import Operator
from dumpline.model.rows import Row
from dumpline.model.spans import describe
from dumpline.model.tensors import Identity

_RELU = re.compile(r"relu|gelu|silu", re.IGNORECASE)
_ROLE_WORDS = re.compile(r"(?<![a-z])(?:grad(?:ient)?s?|weights|params?|parameters?)(?![a-z])")
_WORDS = re.compile(r"[^\W_]+")


def advise_recorder(first: int, last: int) -> str:
    steps = describe("step", [(first, last)])
    return f'Record {steps} with dumpline.Recorder(level="operator"), or with dumpline run --level operator'


COVERAGE = Coverage(advise_recorder)


def facts_of(tensors: Sequence[Identity], graphs: Mapping[str, Dataflow]) -> list[Facts]:
    weights = {_stem(tensor.node): tensor.node for tensor in tensors if tensor.role == "weight"}
    return [_of_file(tensor, weights) for tensor in tensors]


def step_graph(
    rows: Sequence[Row], facts: Sequence[Facts], graphs: Mapping[str, Dataflow], earlier: Earlier
) -> StepGraph:
    step = begin_graph(COVERAGE, rows, facts, graphs)
    wire_by_value(step, step.dumped, earlier.parameters, lambda call, slot: False)
    return step


def _of_file(tensor: Identity, weights: Mapping[tuple[str, ...], str]) -> Facts:
    facts = facts_by_name("file", tensor.node)
    if tensor.role == "gradient":
        return replace(facts, weight=weights.get(_stem(tensor.node), ""))
    if _RELU.search(tensor.node):
        return replace(facts, operator=Operator("relu", frozenset(["relu"])), guessed=True)
    return facts


def _stem(name: str) -> tuple[str, ...]:
    """The same for the file of a weight and for that of its gradient."""
    return tuple(_WORDS.findall(_ROLE_WORDS.sub("", name.lower())))
