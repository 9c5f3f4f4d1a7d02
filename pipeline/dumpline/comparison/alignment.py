"""Which call of one run is which of the other's. Operators' numbers only break ties."""

import posixpath
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from typing import Literal

from dumpline.graph.stacks import user_frame
from dumpline.graph.step import Call, Input
from dumpline.model.names import flatten
from dumpline.model.rows import content_of

Partners = dict[Call, Call]
"""Has each pair in both directions."""
Key = Callable[[Call], Hashable]
_Keyed = Sequence[tuple[Hashable, Call]]
Rule = Literal["unique", "equal", "ordered"]
"""When calls that share a key pair up: one to one, in order if they are as many, or in order anyway."""

_ORDINAL = re.compile(r"#\d+|\.\d+(?=\.(?:forward|backward)$)|(?<=\.forward)\.\d+|(?<=\.backward)\.\d+")
"""What counts calls in a key. One extra call shifts all the later ones."""
_WRAPPERS = re.compile(r"(?<![^./])(?:module|_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)[./]")


def align(ours: list[Call], theirs: list[Call]) -> Partners:
    names = {call.id: call for call in theirs}
    if len(ours) == len(theirs) and all(call.id in names and _shapes(call) == _shapes(names[call.id]) for call in ours):
        return both_ways((call, names[call.id]) for call in ours)
    alignment = _Alignment(ours, theirs)
    alignment.pair_parameters()
    alignment.pair_operators()
    return alignment.partners


def both_ways(pairs: Iterable[tuple[Call, Call]]) -> Partners:
    partners = dict(pairs)
    return partners | {other: call for call, other in partners.items()}


def maker(read: Input) -> Call | None:
    """The call that computed an input, seen through recomputation and operators that hand it on."""
    call = read.origin
    while call:
        call = call.original or call
        before = call.arguments[0, 0].origin if (0, 0) in call.arguments and "passes_on" in call.traits else None
        if not before or not (before.is_parameter or before.position < call.position):
            break
        call = before
    return call


class _Alignment:
    """Goes from the surest evidence to the weakest."""

    def __init__(self, ours: list[Call], theirs: list[Call]) -> None:
        self._sides = ours, theirs
        self.partners: Partners = {}
        self._near: dict[Call, list[tuple[Hashable, Call]]] = {}
        for call in (*ours, *theirs):
            for slot, read in call.arguments.items() if not call.original else ():
                if (source := maker(read)) and not source.is_parameter:
                    self._near.setdefault(call, []).append((("reads", slot), source))
                    self._near.setdefault(source, []).append((("feeds", slot), call))

    def pair_parameters(self) -> None:
        """And the files of a plain folder, which have only their names. Constants have only their values."""

        def named(call: Call) -> bool:
            return (call.is_parameter or not call.op_type) and call.role != "constant"

        self._round(lambda call: named(call) and call.node, "ordered")
        self._round(lambda call: named(call) and _bare(call.node), "ordered")
        self._round(lambda call: (call.is_parameter or not call.op_type) and _values(call), "unique")
        self._round(lambda call: call.is_parameter and call.role == "constant" and content_of(call.rows[0]), "ordered")

    def pair_operators(self) -> None:
        self._among(lambda call: (values := _values(call)) and (call.op_type, values), "unique")
        self._among(lambda call: (values := _values(call)) and (_place(call), values), "ordered")
        self._among(lambda call: (read := self._weights(call)) and (call.op_type, call.role, read), "unique")
        self._among(lambda call: _line(call.stack) and (_place(call), _line(call.stack), _shapes(call)), "equal")
        self._spread(lambda call: (call.op_type, call.stack, _constants(call)))
        self._spread(lambda call: (call.op_type, _line(call.stack), _constants(call)))
        self._spread(lambda call: (call.op_type, _constants(call) or _line(call.stack)))
        self._spread(lambda call: (_place(call), _line(call.stack)))
        self._among(lambda call: (_place(call), _shapes(call)), "equal")
        self._spread(lambda call: call.op_type)
        self._between(lambda call: (_place(call), _line(call.stack)))
        self._between(lambda call: (_place(call), _shapes(call)))
        self._among(_place, "equal")
        self._between(lambda call: _loosely(call) and (call.op_type, call.role, _shapes(call)))
        self._among(lambda call: _loosely(call) and (call.op_type, call.role, _shapes(call)), "equal")
        self._spread(lambda call: call.op_type)
        # What looks recomputed can be a micro-batch's own work, such as making a mask.
        self._round(lambda call: call.original and (_place(call), _line(call.stack), _shapes(call)), "ordered")

    def _weights(self, call: Call) -> Hashable:
        read = ((slot, maker(each)) for slot, each in call.arguments.items())
        return tuple(
            (slot, _bare(each.node)) for slot, each in read if each and each.is_parameter and each.role == "weight"
        )

    def _among(self, key: Key, rule: Rule) -> None:
        self._round(lambda call: _is_operator(call) and not call.original and key(call), rule)

    def _round(self, key: Key, rule: Rule) -> None:
        ours, theirs = ([(key(call), call) for call in side if call not in self.partners] for side in self._sides)
        self._join(ours, theirs, rule)

    def _between(self, label: Key) -> None:
        """Calls that follow the same pair are paired in order, and then those that lead up to the same pair."""
        for direction in (1, -1):
            anchors: dict[Call, Call | None] = {}
            for number, side in enumerate(self._sides):
                last = None
                for call in side[::direction]:
                    if call in self.partners and not call.is_parameter:
                        last = self.partners[call] if number else call
                    anchors[call] = last
            self._among(lambda call: (found := label(call)) and (found, anchors[call]), "ordered")  # noqa: B023

    def _spread(self, label: Key) -> None:
        """Calls that a pair reads, or that read it, at the same argument are a pair too."""
        pairs = [(call, self.partners[call]) for call in self._sides[0] if call in self.partners]
        for pair in pairs:
            ours, theirs = (
                [((edge, label(each)), each) for edge, each in self._near.get(call, ()) if each not in self.partners]
                for call in pair
            )
            pairs += self._join(ours, theirs, "unique")

    def _join(self, ours: _Keyed, theirs: _Keyed, rule: Rule) -> list[tuple[Call, Call]]:
        pairs, others = [], _grouped(theirs)
        for key, calls in _grouped(ours).items():
            rivals = others.get(key, [])
            if rule == "ordered" or (len(calls) == len(rivals) and (rule == "equal" or len(calls) == 1)):
                for call, other in zip(sorted(calls, key=_turn), sorted(rivals, key=_turn), strict=False):
                    if call not in self.partners and other not in self.partners:
                        self.partners[call], self.partners[other] = other, call
                        pairs.append((call, other))
        return pairs


def _grouped(keyed: _Keyed) -> dict[Hashable, list[Call]]:
    groups: dict[Hashable, list[Call]] = {}
    for key, call in keyed:
        if key:
            groups.setdefault(key, []).append(call)
    return groups


def _is_operator(call: Call) -> bool:
    return bool(call.op_type) and not call.is_parameter


def _loosely(call: Call) -> bool:
    """Whether its type and shape say enough. Every run has casts and reshapes of its own."""
    return "passes_on" not in call.traits


def _turn(call: Call) -> tuple[int, int, int]:
    """Independent operators run in any order, so their order in the graph comes first."""
    ordinal = call.key.rpartition("#")[2]
    return call.occurrence, int(ordinal) if ordinal.isdecimal() and "-op" in call.node else 0, call.position


def _place(call: Call) -> Hashable:
    return call.op_type, call.role == "gradient", _bare(_ORDINAL.sub("", call.key))


@lru_cache(maxsize=1 << 15)
def _bare(name: str) -> str:
    return flatten(_WRAPPERS.sub("", name))


@lru_cache(maxsize=1 << 12)
def _line(stack: str) -> Hashable:
    """By its text if that is known, since edits move lines."""
    frame = user_frame(stack)
    return frame and (frame.code.strip() or (posixpath.basename(frame.file), frame.line))


def _shapes(call: Call) -> Hashable:
    first = call.results.get(("output", 0)) or call.rows[0]
    return first["count"] if "passes_on" in call.traits else tuple(first["shape"] or ())


def _constants(call: Call) -> Hashable:
    constants = (each for each in call.arguments.values() if each.role == "constant" or not each.name)
    known = (each.row["max"] if each.row and each.row["count"] == 1 else each.literal for each in constants)
    return tuple(f"{each:.3g}" for each in known if isinstance(each, int | float))


def _values(call: Call) -> Hashable:
    """Equal for most results that differ only by rounding. None if they are too plain to tell calls apart."""
    row = next((each for slot, each in call.results.items() if not call.is_uninitialised(slot)), None)
    if not row or row["l2"] is None or row["min"] is None or row["max"] is None or row["min"] == row["max"]:
        return None
    return row["count"], f"{row['min']:.3g} {row['max']:.3g} {row['l2']:.4g}"
