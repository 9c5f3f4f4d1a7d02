"""Following non-finite values through one step: where each began, and what became of it."""

from collections.abc import Collection

from dumpline.diagnosis.rules.non_finite.origins import How, Origin
from dumpline.graph.masks import is_mask, width_of
from dumpline.graph.step import Call, StepGraph, Value
from dumpline.model.rows import non_finite_in
from dumpline.model.tensors import NAN, NEG_INF, STATE_ROLES, is_float

MAX_ORIGINS = 8
"""Of one value. The earliest are kept."""


def trace(graph: StepGraph, standing: Collection[str]) -> list[Origin]:
    """In the order in which they appear. `standing` names the nodes that were non-finite at the last dumped step."""
    return _Trace(graph, standing).run()


class _Trace:
    def __init__(self, graph: StepGraph, standing: Collection[str]) -> None:
        self._graph, self._standing = graph, standing
        self._origins: list[Origin] = []
        self._carried: dict[Value, list[Origin]] = {}
        self._steered: dict[Value, Origin] = {}
        """Finite values that depend on integers or truth values made of non-finite ones."""
        self._last: list[Origin] = []
        """Of the latest non-finite value that is not known to be absorbed."""
        self._unread: list[Value] = []
        """Non-finite values whose readers the dump doesn't show."""
        unwired = (value for call in graph.calls if not call.wired for value in (*call.read, *call.outputs))
        self._mask_widths = {width_of(value) for value in (*graph.sources, *unwired) if is_mask(value)} - {0}

    def run(self) -> list[Origin]:
        sources = self._graph.sources
        for value in sorted((value for value in sources if value.fate == "unseen" and value.non_finite), key=_strength):
            self._last = self._read(value, None)
            self._unread.append(value)
        for call in self._graph.calls:
            self._call(call)
        for value in sources:
            self._read(value, None)
        self._blame_integers()
        handed_on = {value.follows for value in sources}
        for value, origins in self._carried.items():
            if not (value in handed_on and value.non_finite == NEG_INF and value.fate != "spared"):
                _settle(value, origins)
        for origin in self._origins:
            if (origin.harm, origin.non_finite, origin.worsened) == ("unseen", NEG_INF, False) and self._looks_meant(
                origin
            ):
                origin.harm, origin.taken_for_mask = "", True
        return [origin for origin in self._origins if not (origin.follows and origin.follows.harm)]

    def _blame_integers(self) -> None:
        """Where a step of training shows all that its loss depends on, other integers are metrics or actions."""
        graph = self._graph
        trains = graph.coverage.whole_step and any(call.role == "gradient" for call in graph.calls)
        used = {origin for value, origin in self._steered.items() if value.fate}
        for origin in self._origins:
            if origin.made_integers and (origin in used or not trains):
                origin.harm = origin.harm or "integers"

    def _call(self, call: Call) -> None:
        incoming = self._incoming(call)
        guessed = not incoming and call.blind
        if guessed and any(value.non_finite for value in call.outputs):
            incoming = self._last
        elif guessed and call.outputs:
            self._absorb_unread(call)
        masks_only = all(
            origin.non_finite == NEG_INF and (not origin.worsened or (origin.is_filled and not guessed))
            for origin in incoming
        )
        gave_birth = self._outputs(call, incoming, masks_only, guessed)
        self._steer(call, incoming)
        self._settle_incoming(call, incoming, masks_only, guessed, gave_birth)

    def _settle_incoming(
        self, call: Call, incoming: list[Origin], masks_only: bool, guessed: bool, gave_birth: bool
    ) -> None:
        """What a call doesn't pass on, it absorbs, or takes where the dump cannot follow."""
        ends_here = not call.wired and not call.outputs and not self._is_dropped(call, incoming, masks_only)
        if not (guessed or ends_here or any(self._carried.get(value) is incoming for value in call.outputs)):
            self._absorb(call, incoming, gave_birth)
        if "sends" in call.traits or (ends_here and not any(value.fate == "spared" for value in call.read)):
            for origin in incoming:
                origin.harm = origin.harm or "unseen"

    def _outputs(self, call: Call, incoming: list[Origin], masks_only: bool, guessed: bool) -> bool:
        """Gives each output its origins. Returns True if one began here."""
        own: list[Origin] = []
        for value in call.outputs:
            if value.non_finite is None and not (masks_only and "softmax" in call.traits):
                carried = incoming
            elif not value.non_finite or (not incoming and "oversized" in call.traits):
                carried = []
            elif incoming and not (masks_only and self._misuses_mask(call, value, incoming, guessed)):
                carried = incoming
            elif repeated := self._repeated(call, value):
                carried = repeated
            elif own and "state" in (value.fate, own[0].value.fate):
                carried = own  # an update's outputs and the weights that it wrote are one event
            else:
                is_cited = not guessed or "probabilities" in call.traits
                carried = own = [self._birth(call, value, incoming if is_cited else [])]
            if carried:
                self._carry(value, carried, call)
        return bool(own)

    def _repeated(self, call: Call, value: Value) -> list[Origin]:
        """A checkpoint's recomputation fails as the forward call did, which is no second fault."""
        first = (output for output in (call.original.outputs if call.original else ()) if output.slot == value.slot)
        return next((self._carried.get(output, []) for output in first if output.non_finite), [])

    def _absorb(self, call: Call, incoming: list[Origin], gave_birth: bool) -> None:
        for origin in incoming:
            if not origin.absorbed_by or (_absorbs(call) and not _absorbs(origin.absorbed_by)):
                origin.absorbed_by = call
            if origin.non_finite & NAN and "to_integers" in call.traits:
                origin.made_integers = True
        if not gave_birth and _absorbs(call) and incoming == self._last:
            self._last = []

    def _incoming(self, call: Call) -> list[Origin]:
        """Of the origins that reach a call, those whose values are the most telling: NaN, then +Inf, then -Inf."""
        strengths: dict[Origin, int] = {}
        for value in call.read:
            for origin in self._read(value, call):
                strengths[origin] = max(strengths.get(origin, 0), _strength(value) or origin.non_finite.bit_length())
        if call.role == "gradient" and any(value.non_finite for value in call.outputs):
            strengths = self._in_backward(call, strengths)
        strongest = max(strengths.values(), default=0)
        kept = [origin for origin, strength in strengths.items() if strength == strongest][:MAX_ORIGINS]
        for origin in strengths:
            origin.overtaken |= origin not in kept
        return kept

    def _in_backward(self, call: Call, strengths: dict[Origin, int]) -> dict[Origin, int]:
        """For a backward call whose output is not finite."""
        if call.kind == "module" or not any((value.non_finite or 0) & NAN for value in call.outputs):
            # It is meant to read its forward pass's masks.
            strengths = {origin: strength for origin, strength in strengths.items() if not self._is_sure_mask(origin)}
        # A gradient is computed afresh from its forward call's inputs, and fails as that did.
        for value in call.forward.outputs if call.forward and not strengths else ():
            strengths |= {origin: 1 for origin in self._carried.get(value, ()) if not self._is_sure_mask(origin)}
        for origin in strengths:
            dropper = origin.absorbed_by
            origin.came_back |= bool(dropper and dropper.role == "activation" and not _only_tests(dropper))
        return strengths

    def _steer(self, call: Call, incoming: list[Origin]) -> None:
        steering = next((self._steered[value] for value in call.read if value in self._steered), None)
        for value in call.outputs:
            decided = incoming and value.row and not is_float(value.row["dtype"]) and incoming[0].non_finite != NEG_INF
            if origin := steering or (incoming[0] if decided else None):
                self._steered[value] = origin

    def _is_dropped(self, call: Call, incoming: list[Origin], masks_only: bool) -> bool:
        """For a call whose outputs were not dumped."""
        if masks_only and "softmax" in call.traits:
            return True
        spared = any(value.fate == "spared" for value in call.read)
        return "drops" in call.traits and (spared or self._were_standing(incoming))

    def _were_standing(self, origins: list[Origin]) -> bool:
        return all(origin.value.name in self._standing for origin in origins)

    def _carry(self, value: Value, origins: list[Origin], call: Call) -> None:
        self._carried[value] = origins
        if not value.non_finite:
            return
        self._last = origins
        if value.fate in ("unseen", "spared"):
            self._unread.append(value)
        is_loss = value.role == "activation" and (
            call.facts.loss or (value.fate and value.row and value.row["count"] == 1)
        )
        for origin in origins:
            origin.worsened |= value.non_finite != NEG_INF
            origin.reached_loss |= bool(is_loss)
            if call.kind != "parameter":
                origin.calls.add(call)

    def _absorb_unread(self, call: Call) -> None:
        """With neither edges nor inputs, a finite softmax or select is taken to have read what came just before it."""
        if not self._unread or not _may_have_absorbed(call, self._unread[-1]):
            return
        of_mask = self._unread[-1].non_finite == NEG_INF and "drops" not in call.traits
        origins = self._carried[self._unread[-1]]
        for value in self._unread:
            if self._carried[value] == origins:
                value.fate = ""
        self._unread = [value for value in self._unread if value.fate]
        for origin in origins:
            origin.absorbed_by = origin.absorbed_by or call
        # What a select drops can still reach the gradients, unless it was there at the last step and didn't.
        if origins == self._last and (of_mask or self._were_standing(origins)):
            self._last = self._carried[self._unread[-1]] if self._unread else []

    def _birth(self, call: Call, value: Value, masks: list[Origin]) -> Origin:
        unknown = [read for read in call.read if read.non_finite is None]
        if not masks and call.role == "activation" and (weight := _weight_to_blame(unknown)):
            return self._add(Origin("state", weight, call, certain=False))
        how: How = "received" if call.kind == "collective" or "collective" in call.traits else "born"
        if call.facts.is_tensor and value.fate == "state":
            how = "state"
        for mask in masks:
            mask.misused = True
        origin = Origin("masked" if masks else how, value, call, not (call.blind or unknown), next(iter(masks), None))
        origin.follows = next((self._steered[read] for read in call.read if read in self._steered), None)
        return self._add(origin)

    def _read(self, value: Value, reader: Call | None) -> list[Origin]:
        if value.computed or value in self._carried or value.non_finite == 0:
            return self._carried.get(value, [])
        if value.follows in self._carried:
            self._carried[value] = self._carried[value.follows]
        elif value.non_finite:
            how, is_unwired = _how_given(value), bool(reader and not reader.wired)
            # With no graph, an input that matches no output comes from an operator that was not dumped.
            may_follow = is_unwired and how != "input" and value.non_finite != NEG_INF
            if may_follow and any(origin.worsened or not self._is_known_mask(origin) for origin in self._last):
                self._carried[value] = self._last
                for origin in self._last:
                    origin.worsened = True
            else:
                self._carried[value] = [self._add(Origin(how, value, reader))]
                self._last = self._carried[value] if is_unwired else self._last
        return self._carried.get(value, [])

    def _add(self, origin: Origin) -> Origin:
        self._origins.append(origin)
        return origin

    def _misuses_mask(self, call: Call, value: Value, masks: list[Origin], guessed: bool) -> bool:
        """True if the -Inf that a call read was meant, so that what the call made of it is the call's own doing."""
        if any(mask.how == "masked" for mask in masks):
            return False
        if "probabilities" in call.traits:
            return True
        if guessed and value.non_finite != NEG_INF:
            return all(map(self._is_known_mask, masks))
        if guessed:
            # -Inf that follows a mask is that mask's, unless it is a scalar or, among files, of another width.
            doubtful = call.kind == "file" or bool(value.row and value.row["count"] == 1)
            return doubtful and width_of(value) not in self._mask_widths and all(map(self._looks_meant, masks))
        return bool((value.non_finite or 0) & NAN) and self._is_meant_to_read(call, masks)

    def _is_meant_to_read(self, call: Call, masks: list[Origin]) -> bool:
        subtracts = call.facts.operator.name == "sub"
        if "softmax" in call.traits or all(mask.is_filled or (mask.how != "born" and subtracts) for mask in masks):
            return True
        return call.kind == "module" and all(map(self._is_known_mask, masks))

    def _is_sure_mask(self, origin: Origin) -> bool:
        of_pole = origin.how == "born" and origin.call and "pole" in origin.call.traits
        return not of_pole and not origin.worsened and origin.value.role != "gradient" and self._is_known_mask(origin)

    def _is_known_mask(self, origin: Origin) -> bool:
        is_shown = origin.absorbed_by is not None or origin.value.name in self._standing
        return origin.non_finite == NEG_INF and (is_shown or self._looks_meant(origin))

    def _looks_meant(self, origin: Origin) -> bool:
        """True for a mask, and for a matrix as wide as one."""
        of_pole = origin.call and "pole" in origin.call.traits
        return (
            origin.is_filled or is_mask(origin.value) or (not of_pole and width_of(origin.value) in self._mask_widths)
        )


def _settle(value: Value, origins: list[Origin]) -> None:
    """Tells the origins how a value that they reached left the step."""
    fate = value.fate
    if (fate == "state" and is_mask(value)) or (fate == "result" and _is_masked_matrix(value, origins)):
        fate = "unseen"
    for origin in origins if fate else ():
        if fate == "spared":
            origin.spared = True
            continue
        origin.returned |= (value.fate, fate) == ("result", "unseen")
        if origin.harm in ("", "unseen") or fate == "state":
            origin.harm = fate
        if fate == "state" and value.non_finite:
            origin.weights[value.name] = value.role


def _strength(value: Value) -> int:
    return (value.non_finite or 0).bit_length()


def _how_given(value: Value) -> How:
    """For a value that no call of the step produced."""
    if value.role in STATE_ROLES or (value.role == "constant" and value.non_finite_before == 0):
        return "state"  # the second is a buffer, which something has written since it was first read
    return "input" if value.role == "input" else "constant" if value.role == "constant" else "gap"


def _weight_to_blame(unknown: list[Value]) -> Value | None:
    """If only weights were not dumped as they were read, one of them as the step left it, if that is not finite."""
    for weight in unknown if all(value.role == "weight" for value in unknown) else ():
        if weight.final_row and non_finite_in(weight.final_row):
            left = Value(weight.name, weight.role, 0, weight.call, non_finite_before=weight.non_finite_before)
            return left.show(weight.final_row)
    return None


def _absorbs(call: Call) -> bool:
    return call.facts.operator.name == "exp" or "softmax" in call.traits or "drops" in call.traits


def _only_tests(call: Call) -> bool:
    """True for a call such as `isinf`, which gives no numbers and so drops none."""
    return bool(call.outputs) and all(value.row and not is_float(value.row["dtype"]) for value in call.outputs)


def _may_have_absorbed(call: Call, value: Value) -> bool:
    output = call.outputs[0]
    fits = bool(value.row and output.row and value.row["count"] == output.row["count"])
    if value.non_finite == NEG_INF and "drops" not in call.traits:
        return _absorbs(call) and (fits or "softmax" in call.traits)
    return fits and "drops" in call.traits


def _is_masked_matrix(value: Value, origins: list[Origin]) -> bool:
    """True for an activation matrix with only -Inf or, if it was not dumped, one that comes of adding a mask."""
    if value.role != "activation" or value.non_finite is not None:
        return value.role == "activation" and value.non_finite == NEG_INF and width_of(value) > 0
    readers = [origin.call if is_mask(origin.value) else None for origin in origins]
    return all(reader and value in reader.outputs and reader.facts.operator.name == "add" for reader in readers)
