"""A loss that is given the wrong kind of value, or shapes that broadcast."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dumpline.diagnosis.reader import Reader, StepView
from dumpline.diagnosis.rows import Operands, Positions, Rows
from dumpline.diagnosis.rule import Candidate, Rule, Step
from dumpline.diagnosis.sightings import Sighting, note_sighting
from dumpline.graph.step import Call
from dumpline.model.observations import MAX_NAMES, LossBroadcast, LossInput
from dumpline.results.records import RankStep

LEAST_STEPS = 2
TOLERANCE = 2e-3

_WANT_LOGITS = (
    *("crossentropy", "crossentropyloss", "logsoftmax", "softmaxcrossentropywithlogits"),
    *("sparsesoftmaxcrossentropywithlogits", "sparsesoftmaxcrossentropywithlogitsv2"),
)
_WANT_LOG_PROBABILITIES = ("nllloss",)
_ELEMENTWISE_LOSSES = ("mseloss", "l1loss", "smoothl1loss", "huberloss")
_ADD_AN_AXIS = ("expanddims", "unsqueeze", "reshape", "view", "getitem", "stridedslice")
_PLAIN = ("square", "pow", "abs", *_ELEMENTWISE_LOSSES)

Seen = LossInput | LossBroadcast


@dataclass(frozen=True, slots=True)
class Suspect:
    step: RankStep
    row: int
    """That of the loss's input, or of the broadcast's output."""


@dataclass
class LossMismatch(Rule[list[int], Suspect, Seen | None]):
    """At 2 steps, a loss that takes logits is given probabilities, or one that takes log-probabilities is given
    probabilities or a layer's raw output. Or `[N, 1]` is broadcast against `[N]`, and the loss is a plain mean or sum
    of the `[N, N]` result.

    **Why it matters.** A second softmax flattens the gradients, and the loss cannot reach zero. After such a broadcast,
    each prediction is held against every target, so the model learns their mean.

    **Stays silent** for `log_softmax` twice, for a value that is only logged, and for pairwise and contrastive losses,
    which add the axis themselves or go on to rank the pairs. In MindSpore and msprobe dumps it needs the operators'
    inputs, and doesn't know a raw output.

    **Try** to give the loss the layer's own output, or its `log_softmax`. Give predictions and targets the same shape.

    **Evidence.** `function` was `given` one kind of value and `wanted` another. A broadcast has its `shapes` and their
    `result`.
    """

    name = "loss_mismatch"
    kinds = ("loss_mismatch",)
    version = 1
    absorbs = ("exploding_values", "spike", "vanishing_gradients")

    sightings: dict[str, Sighting[Seen]] = field(default_factory=dict)
    explained: dict[int, Seen | None] = field(default_factory=dict)
    """By row, in a dump that has no observations."""

    @staticmethod
    def summarize(rows: Rows) -> list[int] | None:
        inputs, (first, second, output) = rows.per_layout(_calls)
        low, high, mean, count = map(rows.numbers, ("min", "max", "mean", "count"))
        bounded = inputs[(low[inputs] >= 0) & (high[inputs] <= 1) & (low[inputs] < high[inputs])].tolist()
        found = [at for at in bounded if any(abs(mean[at] * size - 1) < TOLERANCE for size in rows.shape(at)[1:])]
        grown = np.flatnonzero((count[first] == count[second]) & (count[first] > 1)).tolist()
        found += [int(output[at]) for at in grown if _cross(rows.shape(first[at]), rows.shape(second[at]))]
        return found[:4] or None

    def update(self, step: Step[list[int], Suspect, Seen | None]) -> None:
        found: list[tuple[int, Seen | None]] = [*step.observed(LossInput), *step.observed(LossBroadcast)]
        for rank in () if step.totals else (rank for rank in step.ranks if len(rank.parts) == 1):
            for row in (row for rows in rank.summaries for row in rows):
                if row not in self.explained and len(self.explained) < MAX_NAMES:
                    self.explained[row] = step.explain(Suspect(rank.reference, row))
                found.append((rank.rank, self.explained.get(row)))
        for number, seen in found:
            if seen:
                note_sighting(self.sightings, f"{seen.what} {seen.source or seen.node}", step.number, number, seen)

    @staticmethod
    def explain(suspect: Suspect, reader: Reader) -> Seen | None:
        view = reader.step(suspect.step)
        row = view.rows.dicts[suspect.row]
        call, source = view.graph.call_of(row), view.source(row)
        if not len(view.rows.gradients):
            return None
        if row["side"] == "input":
            wanted: Any = "logits" if call.facts.operator.name in _WANT_LOGITS else "log-probabilities"
            return LossInput(call.op_type, "probabilities", wanted, call.node, source)
        if call.facts.operator.name not in _ELEMENTWISE_LOSSES and not _is_plain_error(call, view):
            return None
        one, other = ((*given["shape"],) for given in [own for own in call.rows if own["side"] == "input"][:2])
        return LossBroadcast(call.op_type, (one, other), np.broadcast_shapes(one, other), call.node, source)

    def findings(self) -> list[Candidate]:
        lasting = (sighting for sighting in self.sightings.values() if sighting.steps >= LEAST_STEPS)
        firsts = {sighting.first.what: sighting for sighting in reversed(list(lasting))}
        return [Candidate(one.finding("loss_mismatch", one.first.node, _summary(one.first))) for one in firsts.values()]


def _calls(rows: Rows) -> tuple[Positions, Operands]:
    inputs, pairs = (
        rows.operands(*_WANT_LOGITS, *_WANT_LOG_PROBABILITIES).first,
        rows.operands("sub", *_ELEMENTWISE_LOSSES),
    )
    is_whole = (pairs.first >= 0) & (pairs.second >= 0) & rows.equals("role", "activation")[pairs.output]
    return inputs[inputs >= 0], Operands(*(positions[is_whole] for positions in pairs))


def _cross(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    vector, column = sorted((one, other), key=len)
    return bool(vector) and vector[0] > 1 and column == (vector[0], 1, *vector[1:])


def _is_plain_error(call: Call, view: StepView) -> bool:
    columns = (given.value.call for given in call.inputs if given.row and 1 in given.row["shape"][1:2])
    if any(maker and maker.facts.operator.name in _ADD_AN_AXIS for maker in columns):
        return False
    readers = [reader for reader in view.graph.readers.get(call, ()) if reader.role == "activation"]
    return bool(readers) and all(reader.facts.operator.name in _PLAIN for reader in readers)


def _summary(seen: Seen) -> str:
    if isinstance(seen, LossBroadcast):
        one, other, result = (list(shape) for shape in (*seen.shapes, seen.result))
        return (
            f"{seen.function} broadcasts {one} against {other} to {result}, so the loss holds each prediction against "
            "every target. Give both the same shape"
        )
    advice = "Take out the softmax or sigmoid before it" if seen.wanted == "logits" else "Give it their log_softmax"
    advice = (
        "Use log_softmax in place of softmax"
        if (seen.given, seen.wanted) == ("probabilities", "log-probabilities")
        else advice
    )
    return f"{seen.function} takes {seen.wanted}, and is given {seen.given}. {advice}"
