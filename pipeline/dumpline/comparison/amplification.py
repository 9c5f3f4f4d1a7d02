"""Adam divides a gradient by its own size, so where that is only rounding error, it takes a whole step at random.

Every attention layer with a bias on its keys has such elements, since the softmax cancels that bias.
"""

from dumpline.comparison.explanation import Meeting
from dumpline.comparison.judging import Judge, Pair

AMPLIFIED = 1e-4
"""The rounding error to reckon with once such steps have reached a weight."""
_SPREAD = 4
"""An element whose sign flips is off by twice its size, and as many again lie just above the bound."""


def excuse_noisy_weights(judge: Judge, meeting: Meeting, read: list[tuple[str, Pair]]) -> None:
    """Marks as noise the updates that rounding accounts for, and their weights from then on.

    `read` holds the pairs of parameters and inputs, each with the name of what it shows.
    """
    call, drift = meeting.call, judge.drift
    written = {
        call.arguments[slot, 0].name for side, slot in call.results if side == "input" and (slot, 0) in call.arguments
    }
    errors = [pair.error for pair in meeting.outputs if pair.agreement == "different" and not pair.distance.mismatch]
    if call.role == "optimizer" and errors and written - {""}:
        share = max((_noise_in(judge, pair) for _, pair in read if pair.a["role"] == "gradient"), default=0.0)
        if share and min(errors) * (1 - share) <= _SPREAD * share:
            drift.noisy |= written - {""}
            drift.rounding = max(drift.rounding, AMPLIFIED)
    results = meeting.outputs if call.node in drift.noisy or not written.isdisjoint(drift.noisy) else []
    for pair in (*results, *(pair for name, pair in read if name in drift.noisy)):
        if pair.agreement == "different" and not pair.distance.mismatch:
            pair.agreement = "noise"


def _noise_in(judge: Judge, gradient: Pair) -> float:
    """The share of its elements that are too small to be more than rounding error."""
    if gradient.agreement != "close":
        return float(gradient.agreement == "noise")
    sides = (judge.ours, gradient.a), (judge.theirs, gradient.b)
    return max(side.share_below(row, (row["abs_mean"] or 0.0) * judge.drift.rounding) for side, row in sides)
