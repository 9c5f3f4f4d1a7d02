"""Going through one rank's step in execution order, to the first call whose inputs agree and whose outputs don't."""

import math
from collections.abc import Iterator

from dumpline.comparison.alignment import Partners, maker
from dumpline.comparison.amplification import excuse_noisy_weights
from dumpline.comparison.answer import Departure
from dumpline.comparison.explanation import Explainer, Meeting, Reading
from dumpline.comparison.judging import Judge, Pair
from dumpline.comparison.tolerances import JUMP, rounding_of
from dumpline.graph.step import Call, Input
from dumpline.model.rows import Row
from dumpline.model.tensors import is_float

When = tuple[int, float]
"""A step, and how far through it. Ranks can run different numbers of operators."""

_OUTSIDE = ("input", "weight", "constant")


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
        self._hoisted: set[object] = set()
        """What differs among the inputs and constants of `first`, if that is a backward call."""
        # A cast that only one run has can round a tensor that both then read at full precision.
        self._casts = [self._lone_roundings(side.calls) for side in (judge.ours, judge.theirs)]

        calls = judge.ours.calls
        self._regrouped: dict[Call | None, tuple[When, Departure]] = {}
        self._read = {each.origin for call in calls for each in call.arguments.values() if each.origin}
        for call in sorted(calls, key=self._phase):
            if call in partners and call not in self._met:
                self._meet(call, partners[call])

    def _phase(self, call: Call) -> int:
        """A parameter that shows what was read is met with its first reader, so that the answer names an operator."""
        if call in self._read:
            return call.as_read
        return -call.given

    def unmatched(self, number: int) -> Iterator[tuple[Row, bool]]:
        """One side's tensors that had no partner, and whether each was recomputed."""
        for call in (self._judge.ours, self._judge.theirs)[number].calls:
            for row in call.rows:
                if row["order"] not in self._listed[number]:
                    yield row, call.original is not None and call not in self._partners

    def _lone_roundings(self, calls: list[Call]) -> dict[float, int]:
        """The first position at which each type appears in a call with no partner."""
        lone = [call for call in reversed(calls) if call not in self._partners and not call.original]
        return {rounding_of(row["dtype"]): call.position for call in lone for row in call.results.values()}

    def _meet(self, call: Call, other: Call) -> None:
        judge, drift = self._judge, self._drift
        self._met.add(call)
        for casts, each in zip(self._casts, (call, other), strict=True) if not call.is_parameter else ():
            drift.rounding = max([drift.rounding, *(size for size, at in casts.items() if at < each.position)])

        readings, givens = [], []
        for slot, ours, theirs in self._arguments(call, other):
            given = all(each.origin.given if each.origin else each.role == "constant" for each in (ours, theirs))
            pair = judge.pair(ours.row, theirs.row, given) if ours.row and theirs.row else None
            readings.append(Reading(slot, ours, theirs, pair))
            if (source := ours.origin) and source.as_read and source in self._partners and source not in self._met:
                self._met.add(source)
                givens += self._outputs(source, self._partners[source])
        meeting = Meeting(call, other, readings, self._outputs(call, other))
        read = [(each.ours.name, each.pair) for each in readings if each.pair]
        excuse_noisy_weights(judge, meeting, read + [(pair.a["node"], pair) for pair in givens])
        self._excuse(meeting)

        if self._searching and not self.first:
            self._search(meeting, givens)
            self._hoisted = self._changes(meeting) if self.first and call.role == "gradient" else set()
        elif self.first and self._hoisted and call.role == "activation":
            self._prefer_forward(meeting)
        for pair in givens:
            self._note(pair)
        for reading in readings:
            if reading.pair:
                self._note(reading.pair, _is_own(reading.ours), _is_own(reading.theirs))
        for pair in meeting.outputs:
            self._note(pair)

    def _arguments(self, call: Call, other: Call) -> Iterator[tuple[int, Input, Input]]:
        """By slot. Where one has more, which shifts the slots, those that come from partners go together first."""
        places: dict[tuple[int, int], tuple[int, int]] = {}
        if call.arguments.keys() != other.arguments.keys():
            theirs: dict[Call | None, list[tuple[int, int]]] = {}
            for slot, read in sorted(other.arguments.items()):
                theirs.setdefault(maker(read), []).append(slot)
            for slot, read in sorted(call.arguments.items()):
                if (source := maker(read)) in self._partners and source and theirs.get(self._partners[source]):
                    places[slot] = theirs[self._partners[source]].pop(0)
        free = other.arguments.keys() - places.values()
        places = {slot: slot for slot in call.arguments.keys() & free} | places
        return ((slot[0], call.arguments[slot], other.arguments[places[slot]]) for slot in sorted(places))

    def _outputs(self, call: Call, other: Call) -> list[Pair]:
        pairs = []
        for slot, row in call.results.items():
            if slot in other.results:
                pairs.append(self._judge.pair(row, other.results[slot], call.given))
                if (call.is_uninitialised(slot) or other.is_uninitialised(slot)) and pairs[-1].agreement != "identical":
                    pairs[-1].agreement = "skipped"
        return pairs

    def _excuse(self, meeting: Meeting) -> None:
        """Where the results agree, inputs may differ: a type's code, swapped operands, a transposed copy."""
        results = {pair.agreement for pair in meeting.outputs} - {"skipped"}
        for reading in meeting.readings if results and "different" not in results else ():
            source = reading.ours.origin
            itself = source and source.is_parameter and self._partners.get(source, False) is reading.theirs.origin
            if (pair := reading.pair) and pair.agreement == "different" and not itself:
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
        if differing and self._defers(meeting, differing, when):
            return
        if differing is None and self._explainer.changed_literal(meeting):
            self.first = when, self._explainer.explain(meeting, inexact[-1])
        elif differing is None:
            largest = max(inexact, key=lambda pair: pair.error)
            if not drift.onset or largest.error > JUMP * drift.worst:
                drift.onset = when, self._explainer.onset(meeting, largest)
        elif drift.onset and self._has_grown(meeting, differing, inputs):
            self.first = drift.onset[0], self._explainer.drifted(drift.onset[1], differing)
        else:
            self.first = when, self._explainer.explain(meeting, differing)

    def _changes(self, meeting: Meeting) -> set[object]:
        """The names of the inputs, weights and constants that a call reads and that differ, or else their numbers."""
        differing = (each.ours for each in meeting.readings if each.pair and each.pair.agreement == "different")
        found: set[object] = {each.name for each in differing if each.name and each.role in _OUTSIDE}
        if literal := self._explainer.changed_literal(meeting):
            found.add((literal.ours.literal, literal.theirs.literal))
        return found

    def _prefer_forward(self, meeting: Meeting) -> None:
        """A compiler runs a backward call early if it can. The forward reader is the one that the user wrote."""
        differing = next((pair for pair in meeting.outputs if pair.agreement == "different"), None)
        if self.first and differing and self._hoisted & self._changes(meeting):
            self.first, self._hoisted = (self.first[0], self._explainer.explain(meeting, differing)), set()

    def _defers(self, meeting: Meeting, differing: Pair, when: When) -> bool:
        """Runs can add up a gradient's shares in other groups. That is a difference only if the total shows it."""
        call = meeting.call
        unequal = [each for each in meeting.readings if each.pair and each.pair.agreement == "different"]
        cause = next(filter(None, (self._regrouped.get(each.ours.origin) for each in unequal)), None)
        if not cause and call.role == "gradient" and self._explainer.rewired(meeting):
            cause = when, self._explainer.explain(meeting, differing)
        if cause and call.role == "gradient" and call in self._read:
            self._regrouped[call] = cause
            for pair in (*(each.pair for each in unequal), *meeting.outputs):
                if pair and pair.agreement == "different":
                    pair.agreement = "skipped"
        else:
            self.first = cause
        return cause is not None

    def _has_grown(self, meeting: Meeting, pair: Pair, inputs: list[Pair]) -> bool:
        """Whether errors that were within the tolerance can account for one that is not."""
        if pair.given or pair.distance.mismatch or self._explainer.has_reason(meeting):
            return False
        if any(each.agreement == "noise" for each in inputs):
            return True
        if inputs and all(each.pair and each.pair.agreement == "identical" for each in meeting.readings):
            return False
        size = max(pair.error, pair.distance.worst / JUMP)
        stepwise = "stepwise" in meeting.call.traits or not is_float(pair.a["dtype"])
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
    return bool(read.row and read.row["side"] == "input") or bool(read.origin and read.origin.is_parameter)
