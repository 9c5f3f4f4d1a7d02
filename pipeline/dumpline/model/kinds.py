"""The kinds of finding that the rules have, for the parts that may not import the registry."""

from typing import Literal

Kind = Literal[
    "attention_growth",
    "bad_resume",
    "corrupt_transfer",
    "dead",
    "divergence",
    "duplicate_data",
    "exploding",
    "frozen",
    "gradient_scaling",
    "loss_mismatch",
    "no_gradient",
    "non_finite",
    "not_optimized",
    "precision",
    "recompute_mismatch",
    "router_collapse",
    "sample_mixing",
    "spike",
    "stale_gradient",
    "stale_weights",
    "uneven_weighting",
    "vanishing",
    "wrong_backward",
    "wrong_mode",
]
