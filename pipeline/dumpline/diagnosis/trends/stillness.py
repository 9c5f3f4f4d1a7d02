"""Weights that stand still while others change."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from dumpline.diagnosis.evidence import statistics_of
from dumpline.diagnosis.flow import Row, details_of, kinds_in
from dumpline.diagnosis.trends.spells import with_spread
from dumpline.diagnosis.trends.view import View, is_zero
from dumpline.diagnosis.trends.vitals import bits_for, marked
from dumpline.model.verdict import Finding
from dumpline.results.records import RankStep, Vitals

STEPS = 3
ROUNDED_STEPS = 10
"""For updates that are lost to rounding, as the first of a warm-up may well be."""
SURE_BITS = 24
"""A weight is looked at once this many bits of its marks have stayed the same."""
ABRUPT = 1e-6
"""A last change that was relatively smaller had dwindled away, as at the end of a schedule."""
NEGLIGIBLE = 1e-3
"""Of the median gradient. A bias before a normalisation gets only rounding errors."""
_NARROW = ("float16", "bfloat16")


@dataclass(slots=True)
class Stall:
    place: int
    """The weight's, among the marks."""
    finding: Finding
    wait: int = 0


@dataclass(slots=True)
class Track:
    """One part of one rank, over the steps at which any of its weights changed."""

    roster: str
    marks: int
    entries: list[RankStep]
    moves: list[int] = field(default_factory=list)
    """For each of the latest steps, a bit for each weight that changed."""
    judged: int = 0
    stalls: list[Stall] = field(default_factory=list)

    def fold(self, entry: RankStep, vitals: Vitals, judge: Callable[[list[RankStep], int], list[Stall]]) -> None:
        marks, bits, everyone = int(vitals.marks, 16), bits_for(vitals.weights), (1 << vitals.weights) - 1
        moved, changes, self.marks = 0, marks ^ self.marks, marks
        for plane in range(bits):
            moved |= changes >> plane * vitals.weights & everyone
        if not moved:  # evaluation, accumulation, a skipped update or a rate of zero
            return
        window = max(STEPS, -(-SURE_BITS // bits))
        self.moves, self.entries = [*self.moves, moved][-window:], [*self.entries, entry][-window - 2 :]
        if not vitals.spoilt:
            self.stalls = [replace(each, wait=each.wait - 1) for each in self.stalls if not moved >> each.place & 1]
        still = everyone & ~self.judged
        for each in self.moves:
            still &= ~each
        if still and len(self.moves) == window:
            self.judged |= still
            self.stalls += judge(self.entries, still)

    def findings(self) -> list[Finding]:
        last = self.entries[-1]
        return [with_spread(each.finding, [last.rank], last.step) for each in self.stalls if each.wait <= 0]


def stalls(see: Callable[[RankStep], View], whole: View, entries: list[RankStep], still: int) -> list[Stall]:
    """`entries` each have the one part, and end with the step that `whole` shows. `still` has a bit for each weight."""
    now, found = see(entries[-1]), []
    typical = statistics.median([_rms(each) for each in whole.gradients.values()] or [0.0])
    updates = {details.get("weight"): details for details in map(details_of, whole.rows) if "lr" in details}
    for place, at in enumerate(marked(now.selection).tolist()):
        row = now.rows[at]
        name, details = row["node"], details_of(row)
        if not still >> place & 1 or not row["count"] or kinds_in(row) or details.get("frozen"):
            continue
        gradient, update = whole.gradients.get(name), updates.get(name)
        if (whole.gradients and not gradient and not whole.selection.plain) or (update and not update["lr"]):
            continue  # not trained, or not used
        if updates and not update:
            continue  # left out of the optimizer, which is one way to freeze it
        start = next(at for at, each in enumerate(entries) if _is_same(see(each).weights.get(name), row))
        if (length := len(entries) - 1 - start) < STEPS:
            continue
        before = see(entries[start - 1]).weights.get(name) if start else None
        # A weight that is dumped as it is read shows the update of the step before.
        since = entries[start + (row["side"] == "output")].step
        starved = gradient is not None and is_zero(gradient)
        if gradient and not starved and _rms(gradient) < NEGLIGIBLE * typical:
            continue
        evidence = {"tensor": statistics_of(row), "gradient": gradient and statistics_of(gradient)}
        if gradient and not starved and row["dtype"] in _NARROW and (update or before or not whole.selection.plain):
            cause = f"its updates are too small for {row['dtype']}. Keep a float32 copy of the weights"
            summary = f"has not changed since step {since} although it has a gradient: {cause}"
            finding = whole.warning("precision", since, row, summary, evidence | {"lost_share": 1.0})
            found.append(Stall(place, finding, ROUNDED_STEPS - length))
        elif before and (starved or _change(before, row) >= ABRUPT):
            summary = f"stopped changing at step {since}, while other weights go on"
            summary += "; its gradient is all zero" if starved else "; it still has a gradient" if gradient else ""
            found.append(Stall(place, whole.warning("frozen", since, row, summary, evidence)))
    return found


def _is_same(one: Row | None, other: Row) -> bool:
    return one is not None and all(one[name] == other[name] for name in ("fingerprint", "min", "max", "mean", "l2"))


def _rms(row: Row) -> float:
    return float((row["l2"] or 0.0) / math.sqrt(row["count"] or 1))


def _change(before: Row, after: Row) -> float:
    scale = max(abs(after["min"] or 0.0), abs(after["max"] or 0.0)) or 1.0
    return max(abs((before[name] or 0.0) - (after[name] or 0.0)) for name in ("min", "max", "mean")) / scale
