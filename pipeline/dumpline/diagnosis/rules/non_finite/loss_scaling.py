"""What one step shows of a loss scaler, which skips the update when the gradients are not finite."""

import math
from dataclasses import dataclass

from dumpline.graph.step import StepGraph, details_of
from dumpline.model.rows import Row, extreme_of, non_finite_in


@dataclass(frozen=True, slots=True)
class Scaling:
    evident: bool
    """True if the step shows a scaler. Otherwise it only has float16 gradients."""
    skipped: bool
    """True if the step itself shows that no weight changed. Otherwise only the next one can."""
    scale: float | None
    peak: float | None
    """The largest finite gradient, the loss's own aside."""


def scaling_in(graph: StepGraph) -> Scaling | None:
    """None if nothing suggests that an update may have been skipped."""
    gradients = [row for call in graph.dumped for row in call.rows if row["role"] == "gradient"]
    peak, scale = _peak(gradients), _scale(graph)
    if "skipped" in (said := details_of(scale)):
        return Scaling(True, True, extreme_of(scale), peak) if said["skipped"] else None
    if not scale and all(row["dtype"] != "float16" for row in gradients):
        return None
    scale = scale or next(filter(_is_scaled_seed, gradients), None)
    evident = bool(scale) or any("overflow_check" in call.traits for call in graph.dumped)
    return Scaling(evident, evident and _has_finite_weights(graph), extreme_of(scale) or None, peak)


def _peak(gradients: list[Row]) -> float | None:
    return max((abs(extreme_of(row)) for row in gradients if row["count"] > 1), default=0) or None


def _scale(graph: StepGraph) -> Row | None:
    rows = (row for call in graph.dumped if call.facts.loss_scale for row in call.rows)
    return next((row for row in rows if (row["side"], row["count"]) == ("output", 1)), None)


def _has_finite_weights(graph: StepGraph) -> bool:
    rows = (row for call in graph.dumped if call.facts.is_tensor for row in call.rows if row["side"] == "output")
    return {non_finite_in(row) for row in rows if row["role"] == "weight" and row["count"] > 1} == {0}


def _is_scaled_seed(gradient: Row) -> bool:
    """The gradient of a loss is 1, unless it was scaled."""
    size = extreme_of(gradient)
    return bool(gradient["count"] == 1 and size > 1 and math.frexp(size)[0] == 0.5)
