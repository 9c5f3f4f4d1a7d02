"""What to say of the call at which two runs part."""

import json
import math
from dataclasses import dataclass, replace
from typing import Any

from dumpline.comparison.alignment import Partners, maker
from dumpline.comparison.answer import Departure, Kind
from dumpline.comparison.judging import Judge, Pair
from dumpline.comparison.tolerances import rounding_of
from dumpline.diagnosis.evidence import source_of
from dumpline.graph.step import Call, Input
from dumpline.model.rows import Row

_NOUNS = {"weight": "the weight ", "optimizer": "the optimizer's ", "input": "the input "}
_MAX_ATTRIBUTES = 3
_NAMING = (
    "forward",
    "parent",
    "of",
    "original",
    "operators",
    "functions",
    "settings",
    "IsFeatureMapOutput",
    "IsFeatureMapInputList",
)
"""Attributes that say where an operator is, and not what it does."""
_SCALED = 0.9999
"""The cosine above which one tensor is a multiple of the other."""


@dataclass(frozen=True, slots=True)
class Reading:
    """One argument of two calls."""

    slot: int
    ours: Input
    theirs: Input
    pair: Pair | None


@dataclass(frozen=True, slots=True)
class Meeting:
    """Two calls that are partners."""

    call: Call
    other: Call
    readings: list[Reading]
    outputs: list[Pair]


class Explainer:
    def __init__(self, judge: Judge, partners: Partners) -> None:
        self._judge, self._partners = judge, partners
        self._runs = judge.ours.run, judge.theirs.run

    def has_reason(self, meeting: Meeting) -> bool:
        """Whether the programs or their data differ here, so that rounding need not be the cause."""
        differing = [each for each in meeting.readings if each.pair and each.pair.agreement == "different"]
        return any(map(self._stranger, differing)) or self.changed_literal(meeting) is not None

    def rewired(self, meeting: Meeting) -> tuple[int, Call] | None:
        """The side and the operator of an input that only one of the calls has."""
        sides = [[maker(read) for read in call.arguments.values()] for call in (meeting.call, meeting.other)]
        for number, sources in enumerate(sides):
            for source in sources if None not in sides[1 - number] or len(sources) > len(sides[1 - number]) else ():
                if (
                    source
                    and not source.is_parameter
                    and self._partners.get(source) not in {*sides[1 - number]} - {None}
                ):
                    return number, source
        return None

    def changed_literal(self, meeting: Meeting) -> Reading | None:
        """An argument whose number only the graphs state, and differs by more than its rounding."""
        rounding = max((rounding_of(pair.a["dtype"], pair.b["dtype"]) for pair in meeting.outputs), default=0.0)
        rounding = rounding if self._judge.options.tolerance is None else self._judge.options.tolerance
        for reading in meeting.readings:
            ours, theirs = reading.ours.literal, reading.theirs.literal
            numbers = not reading.pair and float in (type(ours), type(theirs))
            numbers = numbers and all(isinstance(each, int | float) and not math.isnan(each) for each in (ours, theirs))
            if numbers and not math.isclose(ours, theirs, rel_tol=rounding) and max(ours, theirs) > -6e4:
                return reading
        return None

    def explain(self, meeting: Meeting, pair: Pair) -> Departure:
        call, name = meeting.call, _title(meeting.call)
        result = next((each for each in meeting.outputs if each.agreement == "different"), pair)
        if call.is_parameter or not call.op_type:
            kind: Kind = "input" if call.as_read or not call.op_type else "operator"
            why = "" if kind == "input" else self._left_by(call)
            return self.at(kind, meeting, pair, f"{_NOUNS.get(call.role, '')}{call.node} {self.how(pair)}{why}")
        differing = [each for each in meeting.readings if each.pair and each.pair.agreement == "different"]
        for reading in differing:
            if stranger := self._stranger(reading):
                return self._only_in_one(stranger, meeting, reading, result)
        if differing:
            return self._reads(meeting, differing[0], result)
        if literal := self.changed_literal(meeting):
            values = self.each(f"{literal.ours.literal:.7g}", f"{literal.theirs.literal:.7g}")
            setting = literal.ours.name if meeting.call.kind == "update" and not literal.ours.value.call else ""
            read = f"'s {setting} is" if setting else " reads a constant that is"
            return self.at("constant", meeting, result, f"{name}{read} {values}")
        if extra := self.rewired(meeting):
            summary = f"{name} also reads {extra[1].node} in {self._runs[extra[0]]}, and its output {self.how(result)}"
            return self.at("structure", meeting, result, summary)
        if weight := self._unseen_weight(meeting, result):
            doubt = f"{weight.a['node']} was not dumped before its update, but at the step's end it {self.how(weight)}"
            return self.at("input", meeting, result, f"{name} probably began with other weights: {doubt}")
        seen = [each.pair.agreement for each in meeting.readings if each.pair]
        inputs = "equal inputs" if set(seen) == {"identical"} else "inputs that agree"
        known = ("constant", "weight") if call.role == "optimizer" else ("constant",)  # its weight has just been used
        if not seen or any(not each.pair and each.ours.role not in known for each in meeting.readings):
            inputs = "inputs that were not all dumped, though every earlier tensor agrees"
        elif any(
            not each.pair and each.ours.role == "constant" and each.ours.literal is None for each in meeting.readings
        ):
            inputs += ", apart from a constant that was not dumped"
        summary = f"{name} has {inputs}, and its output {self.how(result)}{self._attributes(meeting)}"
        return self.at("operator", meeting, result, summary)

    def onset(self, meeting: Meeting, pair: Pair) -> Departure:
        tensor = f"{'' if pair in meeting.outputs else 'an input of '}{_title(meeting.call)}"
        types = "" if pair.a["dtype"] == pair.b["dtype"] else f" ({self.each(pair.a['dtype'], pair.b['dtype'])})"
        summary = f"{tensor} has a relative error of only {pair.error:.2g}{types}{self._attributes(meeting)}"
        return self.at("drift", meeting, pair, summary)

    def drifted(self, onset: Departure, pair: Pair) -> Departure:
        step = self._judge.ours.entry.step
        grown = f"The error grows from there, and passes the tolerance at step {step}, in {pair.a['node']}"
        evidence = onset.evidence | {"exceeds": {"step": step} | pair.to_row()}
        return replace(onset, summary=f"{onset.summary}. {grown}", evidence=evidence)

    def _reads(self, meeting: Meeting, reading: Reading, result: Pair) -> Departure:
        ours, theirs, pair, name = reading.ours, reading.theirs, reading.pair, _title(meeting.call)
        assert pair
        source, other = maker(ours), maker(theirs)
        if source and other and not (source.is_parameter and other.is_parameter):
            summary = (
                f"{name} reads {self.each(source.node, other.node)} as input {reading.slot}, which {self.how(pair)}"
            )
            return self.at("structure", meeting, result, summary)
        lone = not ours.name and not theirs.name and pair.a["count"] == 1
        if "constant" in (ours.role, theirs.role) or lone:
            return self.at("constant", meeting, result, f"{name} reads a constant that {self.how(pair)}")
        ours, source = (ours, source) if ours.name else (theirs, other)
        if source.is_parameter if source else ours.role in ("weight", "input"):
            read = f"{_NOUNS.get((source or ours).role, '')}{source.node if source else ours.name}"
            hint = self._before() if (source or ours).role == "weight" and not (source and source.given) else ""
            return self.at("input", meeting, result, f"{name} reads {read}, which {self.how(pair)}{hint}")
        origin = (
            f"It comes from {ours.name or theirs.name or 'a weight or operator'}, which was not dumped in both runs"
        )
        return self.at("input", meeting, result, f"{name}'s input {reading.slot} {self.how(pair)}. {origin}")

    def _before(self) -> str:
        """Where to look for the cause of a weight that differs as it is read."""
        if self._judge.drift.steps:
            return ". All agreed at the step compared before, so compare what updated it"
        return ". The runs may have parted at an earlier step" if self._judge.ours.entry.step else ""

    def _stranger(self, reading: Reading) -> tuple[int, Call] | None:
        """The side and the earliest of the calls with no partner that lead straight to an input."""
        for number, read in enumerate((reading.ours, reading.theirs)):
            found, waiting, seen = [], [maker(read)], set()
            while waiting:
                call = waiting.pop()
                if call and call not in seen and call not in self._partners and not call.is_parameter:
                    seen.add(call)
                    found += [call] * ("passes_on" not in call.traits)
                    waiting += map(maker, call.arguments.values())
            rival = (reading.theirs, reading.ours)[number]
            # The other dump may merely lack these operators, unless one of them read what the other run goes on with.
            if found and (maker(rival) or any(self._has_read(number, call, rival.row) for call in found)):
                return number, min(found, key=lambda call: call.position)
        return None

    def _has_read(self, number: int, call: Call, rival: Row | None) -> bool:
        rows = ((rival, read.row) if number else (read.row, rival) for read in call.arguments.values())
        return any(a and b and self._judge.pair(a, b).agreement in ("identical", "close") for a, b in rows)

    def _only_in_one(self, stranger: tuple[int, Call], meeting: Meeting, reading: Reading, result: Pair) -> Departure:
        number, call = stranger
        assert reading.pair
        after = f"what {_title(meeting.call)} then reads {self.how(reading.pair)}"
        swapped = maker((reading.theirs, reading.ours)[number])
        rival = swapped if swapped and swapped not in self._partners and not swapped.is_parameter else None
        if rival:
            summary = f"{self._runs[number]} runs {_title(call)} where {self._runs[1 - number]} runs {_title(rival)}"
        else:
            summary = f"Only {self._runs[number]} runs {_title(call)} here"
        nodes = (call.node, rival.node if rival else None)[:: -1 if number else 1]
        departure = self.at("structure", meeting, result, f"{summary}, and {after}")
        return replace(departure, node=nodes[0], other_node=nodes[1], source=source_of(call.stack))

    def _unseen_weight(self, meeting: Meeting, result: Pair) -> Pair | None:
        """A weight that the call may have read, and that ends the step too far apart for one update to explain."""
        updated = {slot for side, slot in meeting.call.results if side == "input"}
        unseen = [maker(each.ours) for each in meeting.readings if not each.pair and each.slot not in updated]
        if not meeting.readings and self._judge.drift.exact:
            unseen = list(self._judge.ours.calls)
        for call in unseen:
            if call and call.is_parameter and call.role == "weight" and call in self._partners:
                pair = self._judge.pair(call.rows[-1], self._partners[call].rows[-1])
                if pair.agreement == "different" and pair.error >= result.error / 3 > 0:
                    return pair
        return None

    def _left_by(self, call: Call) -> str:
        later = any(not each.is_parameter for each in self._judge.ours.calls[: call.position])
        return ", though every operator before it agrees. Compare the optimizers" if later else ""

    def how(self, pair: Pair) -> str:
        distance = pair.distance
        if distance.mismatch:
            return f"has {distance.mismatch}" + f" in {self._runs[1]}" * (" against " in distance.mismatch)
        if pair.a["count"] == 1 and pair.a["max"] is not None and pair.b["max"] is not None:
            return f"is {self.each(*(format(row['max'], '.7g') for row in (pair.a, pair.b)))}"
        if not rounding_of(pair.a["dtype"], pair.b["dtype"]):
            share = f" in {pair.error:.2%} of its elements" if distance.basis == "values" else ""
            return f"differs{share}"
        if pair.error <= pair.tolerance and distance.max_abs_error:
            return f"differs by up to {distance.max_abs_error:.3g} in a few elements"
        how = f"differs by a relative error of {pair.error:.2g}"
        how += " in its statistics" * (distance.basis == "statistics")
        ratio, cosine = distance.ratio or 1.0, distance.cosine or 0.0
        if abs(ratio - 1) > max(pair.tolerance, 1e-3) and abs(cosine) > _SCALED:
            how += f": it is {math.copysign(ratio, cosine):.4g} times as large in {self._runs[1]}"
        return how

    def _attributes(self, meeting: Meeting) -> str:
        ours, theirs = json.loads(meeting.call.attributes), json.loads(meeting.other.attributes)
        changed = [name for name in ours if name not in _NAMING and theirs.get(name, ours[name]) != ours[name]]
        values = {name: self.each(f"{ours[name]!s:.60}", f"{theirs[name]!s:.60}") for name in changed}
        return "".join(f"; its {name} is {values[name]}" for name in changed[:_MAX_ATTRIBUTES])

    def each(self, ours: str, theirs: str) -> str:
        return f"{ours} in {self._runs[0]} and {theirs} in {self._runs[1]}"

    def at(self, kind: Kind, meeting: Meeting, pair: Pair, summary: str) -> Departure:
        entry, call, other = self._judge.ours.entry, meeting.call, meeting.other
        inputs = [
            each.pair.to_row() | {"slot": each.slot, "from": each.ours.name or None}
            for each in meeting.readings
            if each.pair
        ]
        evidence = {"tensor": pair.to_row(), "inputs": inputs, "statistics": [_brief(pair.a), _brief(pair.b)]}
        source = source_of(call.stack) or source_of(other.stack)
        return Departure(kind, entry.rank, entry.step, call.node, other.node, source, summary, evidence)


def _title(call: Call) -> str:
    return call.node if call.is_parameter or not call.op_type else call.op_type


def _brief(row: Row) -> dict[str, Any]:
    return {name: row[name] for name in ("min", "max", "mean", "l2", "nan_count", "has_nan", "path")}
