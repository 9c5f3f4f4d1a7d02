"""The statistics of one rank's step, or of a part of it, in columns and with the facts of each row."""

import re
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dumpline.graph.facts import Facts
from dumpline.model.codec import digest
from dumpline.model.operators import Trait
from dumpline.model.rows import Row
from dumpline.model.tensors import is_float
from dumpline.query.step_facts import StepFacts
from dumpline.results.segments import layout_digest, non_finite_kinds

T = TypeVar("T")
Positions = NDArray[np.intp]
"""Numbers of rows, in execution order."""
Flags = NDArray[np.bool_]
Numbers = NDArray[np.float64]

MAX_LAYOUTS = 32
_by_layout: dict[Hashable, dict[Hashable, Any]] = {}


class Operands(NamedTuple):
    """For each of some calls, the rows of its first two inputs and its first output. A missing one is -1."""

    first: Positions
    second: Positions
    output: Positions


class Rows:
    """In a column of numbers, NaN stands for what the dump doesn't give."""

    def __init__(self, table: pa.Table, source: StepFacts) -> None:
        """`table` has rows."""
        self.table, self.source = table.combine_chunks(), source
        self.layout = layout_digest(self.table)
        key = source.key, digest(self.layout, self.table["dtype"].chunk(0).buffers()[2].to_pybytes())
        if (shared := _by_layout.get(key)) is None:
            if len(_by_layout) >= MAX_LAYOUTS:
                _by_layout.clear()
            shared = _by_layout[key] = {}
        self._shared = shared
        self._numbers: dict[str, Numbers] = {}

    def per_layout(self, work_out: Callable[["Rows"], T]) -> T:
        """What depends only on names, types and facts is worked out once for all steps with the same tensors."""
        if work_out not in self._shared:
            self._shared[work_out] = work_out(self)
        result: T = self._shared[work_out]
        return result

    @property
    def facts(self) -> Sequence[Facts]:
        return self.per_layout(_facts)

    @property
    def weights(self) -> Positions:
        """Each weight's own row."""
        return self.per_layout(_weights)

    @property
    def activations(self) -> Positions:
        return self.per_layout(_activations)

    @property
    def gradients(self) -> Positions:
        return self.per_layout(_gradients)

    @property
    def backward_pass(self) -> Positions:
        """The gradients that the first micro-batch computes, from the loss towards the input."""
        return self.per_layout(_backward_pass)

    @cached_property
    def non_finite(self) -> NDArray[np.int8]:
        """The kinds of non-finite value that each is known to hold, as bits."""
        return non_finite_kinds(self.table)

    @cached_property
    def largest(self) -> Numbers:
        """The magnitude of each one's finite value that is furthest from zero."""
        return np.maximum(-self.numbers("min"), self.numbers("max"))

    @cached_property
    def norm(self) -> Numbers:
        """The L2 norm or, where the dump has none, `largest`."""
        return np.where(np.isnan(self.numbers("l2")), self.largest, self.numbers("l2"))

    @cached_property
    def dicts(self) -> list[Row]:
        """Too slow for `summarize`."""
        rows: list[Row] = self.table.drop_columns(["histogram_bins", "histogram_counts"]).to_pylist()
        return rows

    def numbers(self, column: str) -> Numbers:
        if column not in self._numbers:
            self._numbers[column] = self.table[column].to_numpy()
        return self._numbers[column]

    def equals(self, column: str, value: object) -> Flags:
        equal: Flags = self.table[column].to_numpy() == value
        return equal

    def where(self, holds: Callable[[Facts], bool]) -> Flags:
        return np.fromiter(map(holds, self.facts), bool, self.table.num_rows)

    def operands(self, *names: str) -> Operands:
        """Of the calls of these operators that have an output. It is too slow for use outside `per_layout`."""
        calls: dict[tuple[object, ...], dict[tuple[str, int], int]] = {}
        chosen = np.flatnonzero(self.where(lambda facts: facts.operator.name in names and not facts.detail))
        columns = self.table.select(["graph", "node", "occurrence", "side", "slot"]).take(chosen).to_pydict()
        for at, (*call, side, slot) in zip(chosen.tolist(), zip(*columns.values(), strict=True), strict=True):
            calls.setdefault((*call,), {})[side, slot] = at
        places = (("input", 0), ("input", 1), ("output", 0))
        found = [[rows.get(place, -1) for place in places] for rows in calls.values() if places[2] in rows]
        return Operands(*np.array(found, np.intp).reshape(-1, 3).T)

    def shape(self, at: int) -> tuple[int, ...]:
        return tuple(self.table["shape"][at].as_py() or ())

    def having(self, *traits: Trait) -> Flags:
        """Those whose operator has any of the traits."""
        return self.where(lambda facts: not facts.operator.traits.isdisjoint(traits))


def _facts(rows: Rows) -> list[Facts]:
    return rows.source.facts(rows.table)


def _computed_floats(rows: Rows) -> Flags:
    """Without uninitialised memory, running statistics, and what only repeats the step's work in more detail."""
    floats: Flags = np.fromiter(map(is_float, rows.table["dtype"].to_pylist()), bool, rows.table.num_rows)
    apart = rows.where(lambda facts: bool(facts.detail) or (facts.running_statistic and not facts.is_tensor))
    return floats & ~rows.having("allocates") & ~apart


def _weights(rows: Rows) -> Positions:
    own = rows.where(lambda facts: facts.is_tensor and not facts.loss_scale) & rows.equals("occurrence", 0)
    return np.flatnonzero(rows.per_layout(_computed_floats) & rows.equals("role", "weight") & own)


def _activations(rows: Rows) -> Positions:
    return np.flatnonzero(rows.per_layout(_computed_floats) & rows.equals("role", "activation"))


def _gradients(rows: Rows) -> Positions:
    gradients = rows.per_layout(_computed_floats) & rows.equals("role", "gradient")
    outputs = gradients & rows.equals("side", "output")
    return np.flatnonzero(outputs if outputs.any() else gradients)


def _backward_pass(rows: Rows) -> Positions:
    computed = rows.equals("occurrence", 0) & ~rows.having("copies")
    positions: Positions = rows.gradients[computed[rows.gradients]]
    if all(facts.kind == "file" for facts in rows.facts):  # their numbers are the only order that they have
        names = rows.table["node"].to_pylist()
        return np.array(sorted(positions, key=lambda at: _in_natural_order(names[at]), reverse=True), np.intp)
    return positions


def _in_natural_order(name: str) -> list[str]:
    return [piece.zfill(20) if piece.isdigit() else piece for piece in re.split(r"(\d+)", name)]
