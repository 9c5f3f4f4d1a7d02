"""What one step shows of a loss scaler, which skips the update when the gradients are not finite."""

import math
import re
from dataclasses import dataclass

from dumpline.diagnosis.flow import Row, details_of, extreme_of, kinds_in
from dumpline.diagnosis.operators import OVERFLOW_CHECKS

_SCALE = re.compile(r"(?:.*[._])?(?:scale_sense|loss_scale|scale_value)")


@dataclass(frozen=True, slots=True)
class Scaling:
    evident: bool
    """Whether the step shows a scaler. Otherwise it only has float16 gradients."""
    skipped: bool
    """Whether the step itself shows that no weight changed. Otherwise only the next one can."""
    scale: float | None
    peak: float | None
    """The largest finite gradient, the loss's own aside."""


def scaling_in(rows: list[Row]) -> Scaling | None:
    """None if nothing suggests that an update may have been skipped."""
    gradients = [row for row in rows if row["role"] == "gradient"]
    sizes = [abs(extreme_of(row)) for row in gradients if row["count"] > 1 and row["max"] is not None]
    peak = max(sizes, default=0) or None
    parameters = [row for row in rows if (row["op_type"], row["side"]) in (("Parameter", "output"), ("", "output"))]
    scale = next((row for row in parameters if row["count"] == 1 and _SCALE.fullmatch(row["node"])), None)
    if "skipped" in (said := details_of(scale)):
        return Scaling(True, True, extreme_of(scale), peak) if said["skipped"] else None
    seed = next(filter(_is_scale, gradients), None)
    half = any(row["dtype"] == "float16" for row in gradients)
    checked = any(OVERFLOW_CHECKS.match(each) for each in {row["op_type"] for row in rows})
    if not (scale or half):
        return None
    weights = [kinds_in(row) for row in parameters if row["role"] == "weight" and row["count"] > 1]
    evident, number = bool(scale or seed or checked), extreme_of(scale or seed) or None
    return Scaling(evident, evident and set(weights) == {0}, number, peak)


def _is_scale(gradient: Row) -> bool:
    """The gradient of a loss is 1, unless it was scaled."""
    size = extreme_of(gradient)
    return bool(gradient["count"] == 1 and size > 1 and math.frexp(size)[0] == 0.5)
