"""Going through one rank's step in execution order, to the first call whose inputs agree and whose outputs don't."""

import math
import re
from collections.abc import Iterator

from dumpline.diagnosis.comparison.alignment import Partners
from dumpline.diagnosis.comparison.answer import Departure
from dumpline.diagnosis.comparison.calls import Call, Input
from dumpline.diagnosis.comparison.explanation import Explainer, Meeting, Reading
from dumpline.diagnosis.comparison.judging import Judge, Pair
from dumpline.diagnosis.comparison.tolerances import JUMP, rounding_of
from dumpline.diagnosis.flow import Row
from dumpline.model.tensors import is_float

When = tuple[int, float]
"""A step, and how far through it. Ranks can run different numbers of operators."""

_STEPWISE = re.compile(
    r"relu|threshold|(?<!soft)max|min|topk|sort|sign|round|floor|ceil|clamp|clip|abs|where|quant", re.IGNORECASE
)
"""Operators that, forward or backward, can turn a rounding error into a whole step."""


class Walk:
    """`pairs` is in the first run's order, and `first` is where the runs part, if they do."""

    def __init__(self, judge: Judge, partners: Partners, searching: bool) -> None:
        self._judge, self._drift, self._partners = judge, judge.drift, partners
        self._explainer = Explainer(judge, partners)
        self.pairs: list[Pair] = []
        self.first: tuple[When, Departure] | None = None
        self._listed: tuple[set[int], set[int]] = set(), set()
        self._searching = searching
        self._met: set[Call] = set()
        # A cast that only one run has can round a tensor that both then read at full precision.
        self._casts = [self._lone_roundings(side.calls) for side in (judge.ours, judge.theirs)]

        calls = judge.ours.calls
        read = {each.origin for call in calls for each in call.inputs.values() if each.origin and each.origin.given}
        for call in sorted(calls, key=lambda call: not (call.given and call not in read)):
            if call in partners and call not in self._met:
                self._meet(call, partners[call])

    def unmatched(self, number: int) -> Iterator[tuple[Row, bool]]:
        """One side's tensors that had no partner, and whether each was recomputed."""
        for call in (self._judge.ours, self._judge.theirs)[number].calls:
            for row in call.rows:
                if row["order"] not in self._listed[number]:
                    yield row, call.original is not None and call not in self._partners

    def _lone_roundings(self, calls: list[Call]) -> dict[float, int]:
        """The first position at which each type appears in a call with no partner."""
        lone = [call for call in reversed(calls) if call not in self._partners and not call.original]
        return {rounding_of(row["dtype"]): call.position for call in lone for row in call.outputs.values()}

    def _meet(self, call: Call, other: Call) -> None:
        judge, drift = self._judge, self._drift
        self._met.add(call)
        for casts, each in zip(self._casts, (call, other), strict=True) if not call.parameter else ():
            drift.rounding = max([drift.rounding, *(size for size, at in casts.items() if at < each.position)])

        readings, givens = [], []
        for slot in sorted(call.inputs.keys() & other.inputs.keys()):
            ours, theirs = call.inputs[slot], other.inputs[slot]
            given = ours.role == theirs.role == "constant" or bool(ours.origin and ours.origin.given)
            given = given and all(each.origin is None or each.origin.parameter for each in (ours, theirs))
            pair = judge.pair(ours.row, theirs.row, given) if ours.row and theirs.row else None
            readings.append(Reading(slot[0], ours, theirs, pair))
            if (source := ours.origin) and source.given and source in self._partners and source not in self._met:
                self._met.add(source)
                givens += self._outputs(source, self._partners[source])
        meeting = Meeting(call, other, readings, self._outputs(call, other))
        self._excuse(meeting)

        if self._searching and not self.first:
            self._search(meeting, givens)
        for pair in givens:
            self._note(pair)
        for reading in readings:
            if reading.pair:
                self._note(reading.pair, _is_own(reading.ours), _is_own(reading.theirs))
        for pair in meeting.outputs:
            self._note(pair)

    def _outputs(self, call: Call, other: Call) -> list[Pair]:
        pairs = []
        for slot, row in call.outputs.items():
            if slot in other.outputs:
                pairs.append(self._judge.pair(row, other.outputs[slot], call.given))
                if (slot in call.leftovers or slot in other.leftovers) and pairs[-1].agreement != "identical":
                    pairs[-1].agreement = "skipped"
        return pairs

    @staticmethod
    def _excuse(meeting: Meeting) -> None:
        """Where the results agree, inputs may differ: a type's code, swapped operands, a transposed weight."""
        results = {pair.agreement for pair in meeting.outputs} - {"skipped"}
        for reading in meeting.readings if results and "different" not in results else ():
            if (pair := reading.pair) and pair.agreement == "different":
                numbers = all(is_float(row["dtype"]) and row["count"] == 1 for row in (pair.a, pair.b))
                if results == {"identical"} or not (numbers and reading.ours.role == reading.theirs.role == "constant"):
                    pair.agreement = "skipped"

    def _search(self, meeting: Meeting, givens: list[Pair]) -> None:
        drift, judge = self._drift, self._judge
        when = (judge.ours.entry.step, meeting.call.position / len(judge.ours.calls))
        inputs = [each.pair for each in meeting.readings if each.pair]
        pairs = [*inputs, *givens, *meeting.outputs]
        inexact = [pair for pair in pairs if pair.agreement in ("close", "different")]
        if not inexact:
            return
        differing = next((pair for pair in inexact if pair.agreement == "different"), None)
        if differing is None and self._explainer.changed_literal(meeting):
            self.first = when, self._explainer.explain(meeting, inexact[-1])
        elif differing is None:
            largest = max(inexact, key=lambda pair: pair.error)
            if not drift.onset or largest.error > JUMP * drift.worst:
                drift.onset = when, self._explainer.onset(meeting, largest)
        elif drift.onset and differing not in givens and self._has_grown(meeting, differing, inputs):
            self.first = drift.onset[0], self._explainer.drifted(drift.onset[1], differing)
        else:
            self.first = when, self._explainer.explain(meeting, differing)

    def _has_grown(self, meeting: Meeting, pair: Pair, inputs: list[Pair]) -> bool:
        """Whether errors that were within the tolerance can account for one that is not."""
        if pair.distance.mismatch or self._explainer.has_reason(meeting):
            return False
        if any(each.agreement == "noise" for each in inputs):
            return True
        if inputs and all(each.pair and each.pair.agreement == "identical" for each in meeting.readings):
            return False
        size = max(pair.error, pair.distance.worst / JUMP)
        stepwise = _STEPWISE.search(meeting.call.op_type) or not is_float(pair.a["dtype"])
        return size <= JUMP * self._drift.worst or bool(stepwise and pair in meeting.outputs and size < 0.1)

    def _note(self, pair: Pair, ours: bool = True, theirs: bool = True) -> None:
        drift = self._drift
        if pair.agreement in ("close", "different", "noise"):
            drift.exact = False
            drift.rounding = max(drift.rounding, rounding_of(pair.a["dtype"], pair.b["dtype"]))
            if pair.agreement != "noise" and math.isfinite(pair.error):
                drift.worst = max(drift.worst, pair.error)
        if ours and pair.a["order"] not in self._listed[0]:
            self.pairs.append(pair)
            self._listed[0].add(pair.a["order"])
        if theirs:
            self._listed[1].add(pair.b["order"])


def _is_own(read: Input) -> bool:
    """Whether its row is listed with its reader. An operator's output is listed with that operator's partner."""
    return bool(read.row and read.row["side"] == "input") or bool(read.origin and read.origin.parameter)
