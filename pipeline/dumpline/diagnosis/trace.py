"""Following non-finite values through one step: where each began, and what became of it."""

import re
from dataclasses import dataclass, field
from typing import Literal

from dumpline.diagnosis.flow import Call, Flow, Value
from dumpline.model.tensors import NAN, NEG_INF, STATE_ROLES

How = Literal["born", "masked", "received", "input", "constant", "state", "gap"]

COLLECTIVE = re.compile(r"AllReduce|AllGather|Broadcast$|ReduceScatter|AlltoAll|AllToAll|NeighborExchange|Receive$")
_SOFTMAX = re.compile(r"Softmax|Attention|LogSumExp|CrossEntropy", re.IGNORECASE)
_FILLS = re.compile(r"Fill|Select|Where|Triu|Tril")
_TO_INTEGERS = re.compile(r"Cast$|Arg(?:max|min)|TopK|Multinomial", re.IGNORECASE)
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
    operators: set[Call] = field(default_factory=set)
    weights: dict[str, None] = field(default_factory=dict)
    """The state that it reached, in order."""

    @property
    def kinds(self) -> int:
        return self.value.kinds or 0


def trace(flow: Flow) -> list[Origin]:
    """In the order in which they appear."""
    return _Trace(flow).origins


class _Trace:
    def __init__(self, flow: Flow) -> None:
        self.origins: list[Origin] = []
        self._carried: dict[Value, list[Origin]] = {}
        self._last: list[Origin] = []
        """Of the latest non-finite value that is not known to be absorbed."""
        for call in flow.calls:
            self._call(call)
        for value in flow.sources:
            self._read(value, None)
        handed = {value.follows for value in flow.sources}
        for value, origins in self._carried.items():
            if value.end and not (value in handed and value.kinds == NEG_INF):
                for origin in origins:
                    origin.harm = "state" if value.end == "state" else origin.harm or value.end
                    if value.end == "state" and value.kinds:
                        origin.weights[value.name] = None

    def _call(self, call: Call) -> None:
        incoming = list(dict.fromkeys(each for _, value in call.inputs for each in self._read(value, call)))
        if not incoming and not call.wired and not call.inputs and any(value.kinds for value in call.outputs):
            incoming = self._last
        if incoming:
            strongest = max(each.kinds.bit_length() for each in incoming)
            kept = [each for each in incoming if each.kinds.bit_length() == strongest][:MAX_ORIGINS]
            for each in incoming:
                each.overtaken |= each not in kept
            incoming = kept
        masks_only = all(each.kinds == NEG_INF for each in incoming)

        own: list[Origin] = []
        for value in call.outputs:
            if value.kinds is None and not (masks_only and _SOFTMAX.search(call.op_type)):
                carried = incoming
            elif not value.kinds:
                carried = []
            elif incoming and not (masks_only and value.kinds != NEG_INF and _spoils_mask(call, value, incoming)):
                carried = incoming
            elif own and (value.end == "state" or own[0].value.end == "state"):
                carried = own  # an update's outputs and the weights that it wrote are one event
            else:
                carried = own = [self._birth(call, value, incoming)]
            if carried:
                self._carried[value] = carried
                self._last = carried if value.kinds else self._last
                for each in carried:
                    each.operators.update([call] if value.kinds and call.op_type != "Parameter" else [])

        if incoming and not any(self._carried.get(value) is incoming for value in call.outputs):
            for each in incoming:
                each.absorbed_by = each.absorbed_by or call
                if each.kinds & NAN and _TO_INTEGERS.match(call.op_type):
                    each.harm = each.harm or "integers"
        if call.op_type == "Send" or (not call.wired and not call.outputs):
            for each in incoming:
                each.harm = each.harm or "unseen"

    def _birth(self, call: Call, value: Value, masks: list[Origin]) -> Origin:
        how: How = "received" if COLLECTIVE.match(call.op_type) else "born"
        if not call.wired and value.end == "state":
            how = "state"
        certain = (call.wired or bool(call.inputs)) and all(each.kinds is not None for _, each in call.inputs)
        if masks and (call.wired or call.inputs):
            return self._add(Origin("masked", value, call, certain, masks[0]))
        return self._add(Origin(how, value, call, certain))

    def _read(self, value: Value, reader: Call | None) -> list[Origin]:
        if value.produced or value in self._carried or value.kinds == 0:
            return self._carried.get(value, [])
        if value.follows in self._carried:
            self._carried[value] = self._carried[value.follows]
        elif value.kinds:
            how: How = "state" if value.role in STATE_ROLES else "gap"
            if value.role in ("input", "constant"):
                how = "input" if value.role == "input" else "constant"
            # With no graph, an input that matches no output is most often a weight that its reader has just updated.
            explained = how != "input" and reader and not reader.wired and value.kinds != NEG_INF
            if explained and any(each.kinds != NEG_INF for each in self._last):
                self._carried[value] = self._last
            else:
                self._carried[value] = [self._add(Origin(how, value, reader))]
        return self._carried.get(value, [])

    def _add(self, origin: Origin) -> Origin:
        self.origins.append(origin)
        return origin


def _spoils_mask(call: Call, value: Value, masks: list[Origin]) -> bool:
    """Whether the -Inf that a call read was meant, so that what the call made of it is the call's own doing."""
    if not call.wired and not call.inputs:
        return True
    if not (value.kinds or 0) & NAN:
        return False
    meant = all(
        each.how == "constant"
        or (each.how == "born" and each.call is not None and _FILLS.search(each.call.op_type))
        or (each.how != "born" and call.op_type == "Sub")
        for each in masks
    )
    return meant or bool(_SOFTMAX.search(call.op_type))
