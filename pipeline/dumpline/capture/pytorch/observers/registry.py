"""Every observer that is always on."""

import pkgutil

from dumpline.capture.pytorch.observers.observer import Observer

_OBSERVERS = (
    "reused_gradients:ReusedGradients",
    "reused_gradients:ClearedGradients",
    "unheld_weights:UnheldWeightsObserver",
    "cut_gradients:CutGradients",
    "modes:Modes",
    "modes:Dropouts",
    "cached_casts:CachedCasts",
    "averages:Averages",
    "loss_inputs:LossInputs",
    "loss_inputs:LossBroadcasts",
    "label_counts:LabelCountsObserver",
    "gradient_factors:GradientFactors",
    "loader_workers:LoaderWorkers",
    "resumed_state:TrainableBlocks",
    "resumed_state:OptimizerStates",
    "recomputation:Recomputation",
    "transfers:Transfers",
    "attention_logits:AttentionLogits",
    "routers:Routers",
    "surprises:Surprises",
    "moving_targets:MovingTargets",
    "other_work:OtherWorkObserver",
)

OBSERVERS: list[type[Observer]] = [pkgutil.resolve_name(f"{__package__}.{name}") for name in _OBSERVERS]
