"""What the probes have found with their extra passes. These are observations too."""

from dataclasses import dataclass
from typing import Literal

from pydantic import FiniteFloat

Cause = Literal["attention", "recurrence", "softmax", "normalization", "reshape", "other"]


@dataclass(frozen=True, slots=True)
class MixedSamples:
    """A change to some of the model's input has changed outputs that must not depend on it."""

    across: Literal["samples", "time"]
    module: str
    """The innermost one that was running where it begins."""
    function: str
    cause: Cause
    input_shape: tuple[int, ...]
    dimension: int
    """The input's dimension of samples, or of time."""
    share: FiniteFloat
    """Of the outputs that were looked at, those that changed and must not."""
    change: FiniteFloat
    """The largest of those changes, over the root mean square of the output."""
    causal_by: Literal["targets", "mask"] | None
    """Across time, what shows that the model is meant to be causal."""
    source: str | None
    what: Literal["mixed_samples"] = "mixed_samples"


@dataclass(frozen=True, slots=True)
class WrongGradient:
    """A custom `autograd.Function`'s backward and a finite difference give two slopes along one direction."""

    function: str
    input: str
    position: int
    """The input's place among the arguments of `apply`."""
    backward: FiniteFloat
    finite_difference: FiniteFloat
    dtype: str
    """Both were computed in this."""
    module: str
    """The one that called it, or the loss."""
    source: str | None
    """The first line of its `backward`."""
    what: Literal["wrong_gradient"] = "wrong_gradient"
