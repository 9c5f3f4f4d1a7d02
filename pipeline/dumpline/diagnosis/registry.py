"""Every rule."""

import pkgutil
from typing import Any

from dumpline.diagnosis.rule import Rule

_RULES = (
    "non_finite.rule:NonFinite",
    "device_overflow:DeviceOverflow",
    "divergence.rule:Divergence",
    "exploding_values:ExplodingValues",
    "dead_activation:DeadActivation",
    "vanishing_gradients:VanishingGradients",
    "gradient_underflow:GradientUnderflow",
    "frozen_weight:FrozenWeight",
    "sample_mixing:SampleMixing",
    "wrong_backward:WrongBackward",
    "optimizer_only:OptimizerOnly",
)

RULES: list[type[Rule[Any, Any, Any]]] = [pkgutil.resolve_name(f"dumpline.diagnosis.rules.{name}") for name in _RULES]
"""A cause comes before the rules that it absorbs."""
