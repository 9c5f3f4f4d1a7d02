"""The loss, gradient norm and learning rate that the tensors of one part of a step show."""

import logging
import math
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dumpline.diagnosis.losses import candidates
from dumpline.diagnosis.rows import Flags, Numbers, Positions, Rows
from dumpline.graph.dataflow import Value
from dumpline.graph.training import RATE_SLOT, training_of
from dumpline.model.tensors import NAN, NEG_INF, POS_INF
from dumpline.model.totals import Number, spelt
from dumpline.results.records import CurvePoint

MAX_LOSS_KEYS = 16
ALIKE = 1e-4
"""Two losses that differ by less than this share are one, as a module and the function that it calls give it."""

_GUESSED = 3
"""From this sign on, only the last of its rows is the loss."""
_IN_LOSS_CELL = re.compile(r"(?:Loss|WithLogits)[/_][^\W_]+-op\d+$")
_RATE = re.compile(r"(?:.*[./])?(?:lr|learning_rate)", re.IGNORECASE)
_NORM = re.compile(r"(?:.*[./])?grad(?:ient)?_norm", re.IGNORECASE)


class _Places(NamedTuple):
    losses: list[Positions]
    """The rows that may be the loss, from the surest sign to the least sure: the dump's word, the graph's result, a
    loss operator, a loss cell's last number, and the forward pass's last mean."""
    rates: Positions
    norms: Positions
    gradients: Positions
    expected: int
    """How many gradients the whole step has. It is 0 if only the rows tell, and -1 if they don't add up to a norm."""


def point_of(rows: Rows, *, has_totals: bool) -> CurvePoint | None:
    """With the recorder's totals, it only names the loss. No failure here costs the step its statistics."""
    try:
        return _point(rows, has_totals)
    except Exception:
        logging.getLogger(__name__).debug("A step's curves could not be read", exc_info=True)
        return None


def _point(rows: Rows, has_totals: bool) -> CurvePoint | None:
    places, values = rows.per_layout(_places), _values(rows, "max")
    is_number = (rows.numbers("count") == 1) & (~np.isnan(values) | (rows.non_finite > 0))
    found = (positions[is_number[positions]] for positions in places.losses)
    doubt, losses = next(((at, own) for at, own in enumerate(found) if len(own)), (0, np.empty(0, np.intp)))
    loss, keys = _loss(rows, losses[-1:] if doubt >= _GUESSED else losses, values)
    if has_totals:
        return CurvePoint(loss_keys=keys, doubt=doubt) if keys else None
    rate, stated = (next(iter(values[own[is_number[own]]].tolist()), None) for own in (places.rates, places.norms))
    norms = np.abs(_values(rows, "l2")[places.gradients]) if len(places.gradients) else np.empty(0)
    is_known = places.expected >= 0 and (~np.isnan(norms) | (rows.non_finite[places.gradients] > 0)).all()
    norm, count, expected = _norm(norms) if len(norms) else None, len(norms), places.expected if is_known else -1
    if stated is not None and not count:
        norm, count = spelt(stated), 1
    point = CurvePoint(loss, keys, doubt, None if rate is None else spelt(rate), norm, count, expected)
    return None if point == CurvePoint() else point


def _norm(norms: Numbers) -> Number:
    return spelt(math.nan if np.isnan(norms).any() else math.hypot(*norms))


def _values(rows: Rows, column: str) -> Numbers:
    """Statistics leave out what is not finite, and a curve must show it."""
    kinds, values = rows.non_finite, rows.numbers(column)
    if not kinds.any():
        return values
    return np.select([kinds & NAN > 0, kinds & POS_INF > 0, kinds & NEG_INF > 0], [np.nan, np.inf, -np.inf], values)


def _loss(rows: Rows, positions: Positions, values: Numbers) -> tuple[Number | None, tuple[str, ...]]:
    """The mean over micro-batches. Nothing shows how the results of different loss operators were combined."""
    by_type: dict[str, list[int]] = {}
    for at in positions.tolist():
        by_type.setdefault(rows.table["op_type"][at].as_py(), []).append(at)
    means = [sum(values[own].tolist()) / len(own) for own in by_type.values()]
    if not means or not np.allclose(means, means[-1], ALIKE, 0, equal_nan=True):
        return None, ()
    keys = dict.fromkeys(rows.table["key"][at].as_py() for at in [*by_type.values()][-1])
    return spelt(means[-1]), tuple(keys)[:MAX_LOSS_KEYS]


def _places(rows: Rows) -> _Places:
    names, is_output = rows.table["node"].to_pylist(), rows.equals("side", "output")
    is_tensor, slots = rows.where(lambda facts: facts.is_tensor), rows.table["slot"].to_numpy()

    def named(pattern: re.Pattern[str], among: Flags) -> Positions:
        return np.array([at for at in np.flatnonzero(among) if pattern.search(names[at])], np.intp)

    def tensors(pattern: re.Pattern[str]) -> Positions:
        return np.array([at for at in np.flatnonzero(is_tensor) if pattern.fullmatch(names[at])], np.intp)

    stated, computed, reduced = (own[slots[own] == 0] for own in rows.per_layout(candidates))
    rate_slots = np.array([RATE_SLOT.get(facts.operator.name, -1) for facts in rows.facts])
    given_rates, none = np.flatnonzero(~is_output & (slots == rate_slots)), np.empty(0, np.intp)
    means = reduced[np.array([rows.facts[at].operator.name.endswith("mean") for at in reduced], bool)]
    if not rows.source.coverage.compiled_only:
        gradients = np.flatnonzero(rows.where(lambda facts: facts.weight_gradients) & is_output)
        # The norm of several micro-batches' sum doesn't follow from their own.
        repeats = len({(names[at].rpartition(".")[0], slots[at]) for at in gradients}) < len(gradients)
        losses = [stated, none, computed, none, means]
        return _Places(losses, np.append(given_rates, tensors(_RATE)), tensors(_NORM), gradients, -repeats)

    flows, graphs = rows.source.graphs, rows.table["graph"].to_pylist()
    outputs = {(graphs[at], names[at], int(slots[at])): at for at in reversed(np.flatnonzero(is_output).tolist())}

    def rows_of(values: Iterable[tuple[str, Value | None]]) -> Positions:
        keys = ((name, flows[name].graph.row_name(value[0])[0], value[1]) for name, value in values if value)
        return np.array([outputs[key] for key in keys if key in outputs], np.intp)

    trainings = {name: training_of(flow) for name, flow in flows.items()}
    traced = [(name, value) for name, training in trainings.items() for value in training.gradients]
    rates = rows_of((name, training.rate) for name, training in trainings.items())
    if any(training.loss for training in trainings.values()):
        losses = [stated, rows_of((name, training.loss) for name, training in trainings.items())]
    else:
        in_cell = named(_IN_LOSS_CELL, is_output & rows.equals("role", "activation") & (slots == 0))
        losses = [stated, none, computed, np.intersect1d(in_cell, rows.activations), means]
    return _Places(losses, np.concatenate([given_rates, rates, tensors(_RATE)]), none, rows_of(traced), len(traced))
