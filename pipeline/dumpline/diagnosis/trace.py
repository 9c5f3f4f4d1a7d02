"""Following non-finite values through one step: where each began, and what became of it."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

from dumpline.diagnosis.flow import Call, Flow, Value, kinds_in
from dumpline.diagnosis.operators import (
    COLLECTIVE,
    DROPS,
    FILLS,
    OVERSIZED,
    POLES,
    PROBABILITIES,
    SENDS,
    SOFTMAX,
    TO_INTEGERS,
    plain_name,
)
from dumpline.model.tensors import NAN, NEG_INF, STATE_ROLES, is_float

How = Literal["born", "masked", "received", "input", "constant", "state", "gap"]

MAX_ORIGINS = 8
"""Of one value. The earliest are kept."""


@dataclass(eq=False, slots=True)
class Origin:
    how: How
    value: Value
    call: Call | None
    """What produced the value or, for one that came from elsewhere, what first read it."""
    certain: bool = True
    """Whether everything that the call read is known to have been finite."""
    mask: "Origin | None" = None
    harm: str = ""
    """How it left the step, as in `Value.end`, or `integers`. Empty if it didn't."""
    absorbed_by: Call | None = None
    overtaken: bool = False
    """Whether it met a more telling origin, which then answers for both."""
    worsened: bool = False
    """Whether it is seen to have led to NaN or +Inf."""
    spoilt: bool = False
    """Whether it is a mask that an operator turned into an origin of its own."""
    presumed: bool = False
    """Whether it is harmless only in that it has the look of a mask."""
    spared: bool = False
    """Whether it is harmless only in that the gradients stayed finite."""
    returned: bool = False
    """Whether it is a mask that the graph returns, as in masked logits."""
    through_gradient: bool = False
    """Whether the forward pass dropped it, and the backward pass brought it back."""
    made_integers: bool = False
    """Whether its NaN was turned into integers, which hide it."""
    follows: "Origin | None" = None
    """One that decided, through a comparison or an index, what the call was given."""
    operators: set[Call] = field(default_factory=set)
    weights: dict[str, str] = field(default_factory=dict)
    """The state that it reached, in order, with the role of each."""

    @property
    def kinds(self) -> int:
        return self.value.kinds or 0


def trace(flow: Flow, standing: Collection[str]) -> list[Origin]:
    """In the order in which they appear. `standing` names the nodes that were non-finite at the last dumped step."""
    return _Trace(flow, standing).origins


class _Trace:
    def __init__(self, flow: Flow, standing: Collection[str]) -> None:
        self.origins: list[Origin] = []
        self._standing = standing
        self._carried: dict[Value, list[Origin]] = {}
        self._steered: dict[Value, Origin] = {}
        """Finite values that depend on integers or truth values made of non-finite ones."""
        self._last: list[Origin] = []
        """Of the latest non-finite value that is not known to be absorbed."""
        self._unread: list[Value] = []
        """Non-finite values whose readers the dump doesn't show."""
        values = [*flow.sources, *(each for call in flow.calls if not call.wired for each in _values_of(call))]
        self._mask_widths = {_width(value) for value in values if _is_mask(value)}
        for value in sorted((each for each in flow.sources if each.end == "unseen" and each.kinds), key=_strength):
            self._last = self._read(value, None)
            self._unread.append(value)
        for call in flow.calls:
            self._call(call)
        for value in flow.sources:
            self._read(value, None)
        self._blame_integers(flow)
        self._settle({value.follows for value in flow.sources})

    def _blame_integers(self, flow: Flow) -> None:
        """A recorded step of training shows all that its loss depends on. Other integers are metrics or actions."""
        trains = flow.maker == "recorder" and any(call.role == "gradient" for call in flow.calls)
        used = {origin for value, origin in self._steered.items() if value.end}
        for origin in self.origins:
            if origin.made_integers and (origin in used or not trains):
                origin.harm = origin.harm or "integers"

    def _settle(self, handed: set[Value | None]) -> None:
        for value, origins in self._carried.items():
            if value.end == "spared":
                for origin in origins:
                    origin.spared = True
            elif value.end and not (value in handed and value.kinds == NEG_INF):
                end = "unseen" if value.end == "state" and _is_mask(value) else value.end
                if end == "result" and value.role == "activation" and _is_masked_matrix(value, origins):
                    end = "unseen"
                for origin in origins:
                    origin.returned |= (value.end, end) == ("result", "unseen")
                    origin.harm = end if origin.harm in ("", "unseen") or end == "state" else origin.harm
                    if end == "state" and value.kinds:
                        origin.weights[value.name] = value.role
        for origin in self.origins:
            if (
                origin.harm == "unseen"
                and origin.kinds == NEG_INF
                and not origin.worsened
                and self._looks_meant(origin)
            ):
                origin.harm, origin.presumed = "", True
        self.origins = [each for each in self.origins if not (each.follows and each.follows.harm)]

    def _call(self, call: Call) -> None:
        incoming = self._incoming(call)
        guessed = not incoming and call.blind
        if guessed and any(value.kinds for value in call.outputs):
            incoming = self._last
        elif guessed and call.outputs:
            self._absorb_unread(call)
        masks_only = all(
            each.kinds == NEG_INF and (not each.worsened or (_is_filled(each) and not guessed)) for each in incoming
        )

        own: list[Origin] = []
        for value in call.outputs:
            if value.kinds is None and not (masks_only and SOFTMAX.match(call.op_type)):
                carried = incoming
            elif not value.kinds or (not incoming and OVERSIZED.match(call.op_type)):
                carried = []
            elif incoming and not (masks_only and self._spoils_mask(call, value, incoming, guessed)):
                carried = incoming
            elif own and (value.end == "state" or own[0].value.end == "state"):
                carried = own  # an update's outputs and the weights that it wrote are one event
            else:
                cited = not guessed or PROBABILITIES.match(call.op_type)
                carried = own = [self._birth(call, value, incoming if cited else [])]
            if carried:
                self._carry(value, carried, call)

        self._steer(call, incoming)
        passed = any(self._carried.get(value) is incoming for value in call.outputs)
        ends_here = not call.wired and not call.outputs and not self._is_dropped(call, incoming, masks_only)
        for each in () if passed or guessed or ends_here else incoming:
            if not each.absorbed_by or (_absorbs(call) and not _absorbs(each.absorbed_by)):
                each.absorbed_by = call
            if each.kinds & NAN and TO_INTEGERS.match(call.op_type):
                each.made_integers = True
        if not (passed or guessed or ends_here or own) and _absorbs(call) and incoming == self._last:
            self._last = []
        if SENDS.match(call.op_type) or (ends_here and not any(value.end == "spared" for _, value in call.inputs)):
            for each in incoming:
                each.harm = each.harm or "unseen"

    def _incoming(self, call: Call) -> list[Origin]:
        """Of the origins that reach a call, those whose values are the most telling: NaN, then +Inf, then -Inf."""
        strengths: dict[Origin, int] = {}
        for _, value in call.inputs:
            for each in self._read(value, call):
                strengths[each] = max(strengths.get(each, 0), _strength(value) or each.kinds.bit_length())
        if call.role == "gradient" and (bad := [value.kinds for value in call.outputs if value.kinds]):
            if call.is_module or not any(kinds & NAN for kinds in bad):  # it is meant to read its forward pass's masks
                strengths = {each: at for each, at in strengths.items() if not self._is_sure_mask(each)}
            # A gradient is computed afresh from its forward call's inputs, and fails as that did.
            for value in call.forward.outputs if call.forward and not strengths else ():
                strengths |= {each: 1 for each in self._carried.get(value, ()) if not self._is_sure_mask(each)}
            for each in strengths:
                each.through_gradient |= each.absorbed_by is not None and each.absorbed_by.role == "activation"
        strongest = max(strengths.values(), default=0)
        kept = [each for each, strength in strengths.items() if strength == strongest][:MAX_ORIGINS]
        for each in strengths:
            each.overtaken |= each not in kept
        return kept

    def _steer(self, call: Call, incoming: list[Origin]) -> None:
        steering = next((self._steered[value] for _, value in call.inputs if value in self._steered), None)
        for value in call.outputs:
            decided = incoming and value.row and not is_float(value.row["dtype"]) and incoming[0].kinds != NEG_INF
            if origin := steering or (incoming[0] if decided else None):
                self._steered[value] = origin

    def _is_dropped(self, call: Call, incoming: list[Origin], masks_only: bool) -> bool:
        """For a call whose outputs were not dumped."""
        if masks_only and SOFTMAX.match(call.op_type):
            return True
        spared = any(value.end == "spared" for _, value in call.inputs)
        return DROPS.match(call.op_type) and (spared or all(each.value.name in self._standing for each in incoming))

    def _carry(self, value: Value, origins: list[Origin], call: Call) -> None:
        self._carried[value] = origins
        if not value.kinds:
            return
        self._last = origins
        self._unread += [value] * (value.end in ("unseen", "spared"))
        for each in origins:
            each.worsened |= value.kinds != NEG_INF
            each.operators.update([call] * (call.op_type != "Parameter"))

    def _absorb_unread(self, call: Call) -> None:
        """With neither edges nor inputs, a finite softmax or select is taken to have read what came just before it."""
        if not self._unread or not _absorbs(call):
            return
        latest, output = self._unread[-1], call.outputs[0]
        fits = bool(latest.row and output.row and latest.row["count"] == output.row["count"])
        of_mask = latest.kinds == NEG_INF and not DROPS.match(call.op_type)
        if not ((fits or SOFTMAX.match(call.op_type)) if of_mask else (fits and DROPS.match(call.op_type))):
            return
        origins = self._carried[latest]
        for value in self._unread:
            if self._carried[value] == origins:
                value.end = ""
        self._unread = [value for value in self._unread if value.end]
        for each in origins:
            each.absorbed_by = each.absorbed_by or call
        # What a select drops can still reach the gradients, unless it was there at the last step and didn't.
        if origins == self._last and (of_mask or all(each.value.name in self._standing for each in origins)):
            self._last = self._carried[self._unread[-1]] if self._unread else []

    def _birth(self, call: Call, value: Value, masks: list[Origin]) -> Origin:
        how: How = "received" if COLLECTIVE.match(call.op_type) else "born"
        if call.op_type in ("Parameter", "") and value.end == "state":
            how = "state"
        certain = not call.blind and all(each.kinds is not None for _, each in call.inputs)
        for each in masks:
            each.spoilt = True
        unknown = [each for _, each in call.inputs if each.kinds is None]
        if not masks and call.role == "activation" and unknown and all(each.role == "weight" for each in unknown):
            for weight in (each for each in unknown if each.later and kinds_in(each.later)):
                return self._add(Origin("state", _as_left(weight), call, certain=False))
        origin = Origin("masked" if masks else how, value, call, certain, masks[0] if masks else None)
        origin.follows = next((self._steered[each] for _, each in call.inputs if each in self._steered), None)
        return self._add(origin)

    def _read(self, value: Value, reader: Call | None) -> list[Origin]:
        if value.produced or value in self._carried or value.kinds == 0:
            return self._carried.get(value, [])
        if value.follows in self._carried:
            self._carried[value] = self._carried[value.follows]
        elif value.kinds:
            how: How = "state" if value.role in STATE_ROLES else "gap"
            if value.role == "constant" and value.earlier == 0:
                how = "state"  # a buffer, which something has written since it was first read
            elif value.role in ("input", "constant"):
                how = "input" if value.role == "input" else "constant"
            # With no graph, an input that matches no output comes from an operator that was not dumped.
            explained = how != "input" and reader and not reader.wired and value.kinds != NEG_INF
            if explained and any(each.worsened or not self._is_known_mask(each) for each in self._last):
                self._carried[value] = self._last
                for each in self._last:
                    each.worsened = True
            else:
                self._carried[value] = [self._add(Origin(how, value, reader))]
                if reader and not reader.wired:
                    self._last = self._carried[value]
        return self._carried.get(value, [])

    def _add(self, origin: Origin) -> Origin:
        self.origins.append(origin)
        return origin

    def _spoils_mask(self, call: Call, value: Value, masks: list[Origin], guessed: bool) -> bool:
        """Whether the -Inf that a call read was meant, so that what the call made of it is the call's own doing."""
        if any(each.how == "masked" for each in masks):
            return False
        if PROBABILITIES.match(call.op_type):
            return True
        if guessed:
            if value.kinds != NEG_INF:
                return all(map(self._is_known_mask, masks))
            # -Inf that follows a mask is that mask's, unless it is a scalar or, in a plain folder, of another width.
            doubtful = not call.op_type or bool(value.row and value.row["count"] == 1)
            return doubtful and _width(value) not in self._mask_widths - {0} and all(map(self._looks_meant, masks))
        if not (value.kinds or 0) & NAN:
            return False
        meant = all(_is_filled(each) or (each.how != "born" and plain_name(call.op_type) == "sub") for each in masks)
        return meant or SOFTMAX.match(call.op_type) or (call.is_module and all(map(self._is_known_mask, masks)))

    def _is_sure_mask(self, origin: Origin) -> bool:
        of_pole = origin.how == "born" and origin.call and POLES.match(origin.call.op_type)
        return not of_pole and not origin.worsened and origin.value.role != "gradient" and self._is_known_mask(origin)

    def _is_known_mask(self, origin: Origin) -> bool:
        shown = origin.absorbed_by is not None or origin.value.name in self._standing
        return origin.kinds == NEG_INF and (shown or self._looks_meant(origin))

    def _looks_meant(self, origin: Origin) -> bool:
        """Whether it is a mask, or a matrix as wide as one."""
        width = 0 if origin.call and POLES.match(origin.call.op_type) else _width(origin.value)
        return _is_filled(origin) or _is_mask(origin.value) or (width > 0 and width in self._mask_widths)


def _values_of(call: Call) -> list[Value]:
    return [*(value for _, value in call.inputs), *call.outputs]


def _strength(value: Value) -> int:
    return (value.kinds or 0).bit_length()


def _as_left(weight: Value) -> Value:
    assert weight.later
    left = Value(weight.name, weight.role, earlier=weight.earlier)
    left.show(weight.later)
    return left


def _absorbs(call: Call) -> bool:
    return plain_name(call.op_type) == "exp" or bool(SOFTMAX.match(call.op_type) or DROPS.match(call.op_type))


def _is_filled(origin: Origin) -> bool:
    if origin.how not in ("born", "gap") or not (call := origin.call):
        return origin.how == "constant"
    if call.operators:
        return any(map(FILLS.match, call.operators)) and not any(map(POLES.match, call.operators))
    # MindSpore dumps a constant only as an input.
    unseen = call.blind or any(value.kinds is None and value.role == "constant" for _, value in call.inputs)
    adds_mask = unseen and plain_name(call.op_type) == "add" and origin.kinds == NEG_INF and _width(origin.value) > 0
    return adds_mask or FILLS.match(call.op_type)


def _is_mask(value: Value) -> bool:
    """Whether it holds -Inf and is named so, or is a matrix of nothing else but zeros."""
    if value.kinds != NEG_INF or value.row is None:
        return False
    name = value.name.lower()
    named = "mask" in name.replace("unmask", "") and "loss" not in name.rpartition("/")[2]
    # A dump with no counts gives -Inf for the minimum, which is then null.
    return named or (_width(value) > 0 and value.row["max"] == 0 and not value.row["min"])


def _is_masked_matrix(value: Value, origins: list[Origin]) -> bool:
    """Whether it is a matrix with only -Inf or, if it was not dumped, comes straight from adding a mask."""
    if value.kinds is not None:
        return value.kinds == NEG_INF and _width(value) > 0
    readers = [each.call if _is_mask(each.value) else None for each in origins]
    return all(each and value in each.outputs and plain_name(each.op_type) == "add" for each in readers)


def _width(value: Value) -> int:
    shape = value.row["shape"] if value.row else []
    return int(shape[-1]) if len(shape) > 1 else 0
