"""Gradients that shrink on their way back, or are too small for float16."""

from itertools import pairwise

from dumpline.diagnosis.evidence import statistics_of
from dumpline.diagnosis.trends.view import View, is_zero
from dumpline.diagnosis.trends.vitals import FAINT, stretches
from dumpline.kernel.histogram import bins
from dumpline.model.verdict import Finding

FAINT_STEPS = 3
STEEP, SHALLOW = 13, 10
"""Falls of the norm, in powers of two: one that is always a warning, and one that is if most values would be lost."""
FLUSHED = 2.0**-25
"""Float16 rounds to zero whatever is no larger."""


def descent(levels: list[int], least: int) -> tuple[int, int] | None:
    """Where the levels begin and end a fall by `least` that comes in several drops, and not from one small factor."""
    if len(levels) < 4 or max(levels) - min(levels) < least:
        return None
    bottom = len(levels) - 1 - levels[::-1].index(min(levels))
    top = levels.index(max(levels[: bottom + 1]))
    fall, drops = levels[top] - levels[bottom], [one - other for one, other in pairwise(levels[top : bottom + 1])]
    gradual = sum(each > 0 for each in drops) >= 3 and 2 * max(drops) <= fall and -3 * min(drops) <= fall
    return (top, bottom) if fall >= least and gradual else None


def vanishing(view: View, levels: list[int], since: int) -> Finding | None:
    """`levels` are those of the view's parts, end to end."""
    norms, parts = view.sizes.norm, stretches(view.selection, view.sizes)
    if not parts:
        return None
    (_, start), (lower, median) = (pick(parts, key=lambda each: norms[each[1]]) for pick in (max, min))
    end = next(int(at) for at in lower[::-1] if norms[at] <= norms[median])
    row, first, share = view.rows[end], view.rows[start], lost_share(view, end)
    if not descent(levels, STEEP) and (share or 0) < 0.5:
        return None
    summary = f"Gradients shrink layer by layer, from a norm of {norms[start]:.3g} to {norms[end]:.3g} here"
    if share:
        verb = "are zero" if row["dtype"] == "float16" else "would round to zero"
        summary += f", where {_percent(share)} of the values {verb} in float16"
    evidence = {
        "tensor": statistics_of(row),
        "norm": float(norms[end]),
        "start": {"node": first["node"], "norm": float(norms[start])},
        "lost_share": share,
    }
    return view.warning("vanishing", since, row, summary, evidence)


def underflowing(view: View, since: int) -> Finding | None:
    halves = view.selection.halves
    faint = [int(at) for at in halves if view.sizes.largest[at] < FAINT]
    rows = [view.rows[at] for at in faint]
    first = next((row for row in rows if not is_zero(row)), None)
    if first is None:
        return None
    counted = [row for row in rows if row["zero_count"] is not None]
    share = sum(row["zero_count"] for row in counted) / sum(row["count"] for row in counted) if counted else None
    summary = f"{len(rows):,} of {len(halves):,} float16 gradients have no value as large as {FAINT:.1g}"
    summary += f", and {_percent(share)} of their values are zero" if share else ""
    evidence = {"tensor": statistics_of(first), "lost_share": share}
    return view.warning("precision", since, first, f"{summary}. Scale the loss, or use bfloat16", evidence)


def lost_share(view: View, at: int) -> float | None:
    """The share of a tensor's non-zero values that float16 would lose or, if it is float16, the share of zeros."""
    row = view.rows[at]
    if row["dtype"] == "float16":
        return None if row["zero_count"] is None else float(row["zero_count"] / row["count"])
    codes, counts = (view.table[name][at].as_py() for name in ("histogram_bins", "histogram_counts"))
    edges = [(max(-each.low, each.high), each.count) for each in bins(codes or (), counts or ())]
    if total := sum(count for edge, count in edges if edge):
        return sum(count for edge, count in edges if 0 < edge <= FLUSHED) / total
    return 1.0 if view.sizes.largest[at] <= FLUSHED else None


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"
