"""The few numbers that sum up one rank's step."""

import math
from dataclasses import dataclass
from typing import Literal

from pydantic import FiniteFloat

from dumpline.model.observations import Observations

Number = FiniteFloat | Literal["NaN", "Infinity", "-Infinity"]
"""One that is not finite is spelt `NaN`, `Infinity` or `-Infinity`, since JSON has no such numbers."""


@dataclass(frozen=True, slots=True)
class Totals:
    seconds: FiniteFloat
    """From the end of the step before, by the host's clock. So are its phases."""
    forward: FiniteFloat = 0.0
    backward: FiniteFloat = 0.0
    update: FiniteFloat = 0.0
    loss: Number | None = None
    """The sum of what `backward` was called on, unscaled."""
    grad_norm: Number | None = None
    """Of the weights that this rank holds whole, as the last backward pass left it, unscaled."""
    shard_norm: Number | None = None
    """Of the other weights, weighted so that the squares of all ranks' add up to the square of their whole norm."""
    lr: FiniteFloat | None = None
    """That of the first group of the optimizer that ended the step."""
    losses: tuple[Number, ...] = ()
    """In a step with several backward passes, those of the first few."""
    gradient_norms: tuple[Number, ...] = ()
    """At the light level, this rank's norm for each group of blocks."""
    weight_norms: tuple[Number, ...] = ()
    """The same for the trainable weights, as any step left them."""
    observations: Observations = ()
    loading: FiniteFloat = 0.0
    waiting: FiniteFloat = 0.0
    """For other ranks, in whichever phase."""


def spelt(number: float, digits: int = 17) -> Number:
    if math.isfinite(number):
        return float(f"{number:.{digits}g}")
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"
