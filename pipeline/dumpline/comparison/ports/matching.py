"""Whether a model's tensor and its port's hold the same values, in whatever layout."""

from collections.abc import Iterable
from dataclasses import replace

from dumpline.comparison.distance import by_statistics
from dumpline.comparison.judging import Judge, Pair
from dumpline.comparison.tolerances import JUMP, LOOSER, PRINTED
from dumpline.model.rows import Row

GROSS = 0.01
"""A larger error is no rounding error, however many steps it has had to grow."""
_SHUFFLED = 0.05
"""Elements that are in another order differ by more than this."""


class Matcher:
    """For one rank's step."""

    def __init__(self, judge: Judge) -> None:
        self.judge = judge
        self.is_automatic = judge.options.tolerance is None
        self.grown = JUMP * judge.drift.worst * self.is_automatic
        """What the errors of earlier steps can have grown to."""
        self.reordered: set[tuple[int, int]] = set()
        """The pairs, by their rows' orders, whose elements are alike but lie in another order."""

    def pair(self, a: Row, b: Row, *, given: bool = False, allowed: float = 0.0) -> Pair:
        """An error up to `allowed` is noise, unless the user has set the tolerance."""
        judge = self.judge
        pair = judge.pair(a, b, given)
        if pair.agreement != "different" or pair.distance.mismatch:
            return pair
        allowed = 0.0 if given else max(allowed * self.is_automatic, min(self.grown, GROSS))
        if pair.error <= allowed and pair.distance.worst <= allowed * LOOSER**2:
            pair.agreement, pair.tolerance = "noise", max(pair.tolerance, allowed)
        elif pair.error > _SHUFFLED and pair.distance.basis == "values" and pair.tolerance:
            unordered = by_statistics(a, b, False)
            if unordered.basis and (unordered.error or 0.0) <= max(pair.tolerance, allowed):
                self.reordered.add((a["order"], b["order"]))
                return replace(pair, distance=replace(unordered, identical=False), agreement="close")
        return pair

    def is_reordered(self, pair: Pair) -> bool:
        """A weight that was copied has the same fingerprint, unless it was transposed on the way."""
        a, b = pair.a, pair.b
        if (a["order"], b["order"]) in self.reordered:
            return True
        hashed = a["dtype"] == b["dtype"] and a["fingerprint"] and b["fingerprint"] and a["measured"] and b["measured"]
        is_copy = pair.given and (a["min"], a["max"]) == (b["min"], b["max"]) and pair.error < 1e-9
        return bool(is_copy and hashed and a["fingerprint"] != b["fingerprint"] and pair.distance.basis == "statistics")

    def find(self, rows: Iterable[tuple[Row | None, Row | None]], allowed: float = 0.0) -> Pair | None:
        """The first of these pairs that agrees. No file is read for one whose statistics are far apart."""
        bound = max(
            _SHUFFLED, allowed, LOOSER * max(self.judge.drift.rounding, self.judge.options.tolerance or PRINTED)
        )
        alike = ((a, b) for a, b in rows if a and b and a["count"] == b["count"])
        pairs = (self.pair(a, b, allowed=allowed) for a, b in alike if (by_statistics(a, b, False).error or 0) <= bound)
        return next((pair for pair in pairs if pair.agreement not in ("different", "skipped")), None)
