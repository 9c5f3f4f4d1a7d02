"""Every rule."""

import pkgutil
from typing import Any

from dumpline.diagnosis.rule import Rule

_RULES = (
    "non_finite.rule:NonFinite",
    "device_overflow:DeviceOverflow",
    "kernel_error:KernelError",
    "crash:Crash",
    "dead_rank:DeadRank",
    "hang:Hang",
    "corrupt_transfer:CorruptTransfer",
    "divergence.rule:Divergence",
    "bad_resume:BadResume",
    "not_optimized:NotOptimized",
    "no_gradient:NoGradient",
    "stale_weights:StaleWeights",
    "stale_gradient:StaleGradient",
    "wrong_mode:WrongMode",
    "gradient_scaling:GradientScaling",
    "loss_mismatch:LossMismatch",
    "recompute_mismatch:RecomputeMismatch",
    "uneven_weighting:UnevenWeighting",
    "duplicate_data:DuplicateData",
    "exploding_values:ExplodingValues",
    "attention_growth:AttentionGrowth",
    "spike.rule:Spike",
    "router_collapse:RouterCollapse",
    "dead_activation:DeadActivation",
    "vanishing_gradients:VanishingGradients",
    "gradient_underflow:GradientUnderflow",
    "stalled_average:StalledAverage",
    "lost_updates:LostUpdates",
    "frozen_weight:FrozenWeight",
    "sample_mixing:SampleMixing",
    "wrong_backward:WrongBackward",
    "straggler:Straggler",
    "optimizer_only:OptimizerOnly",
)

RULES: list[type[Rule[Any, Any, Any]]] = [pkgutil.resolve_name(f"dumpline.diagnosis.rules.{name}") for name in _RULES]
"""A cause comes before the rules that it absorbs."""
