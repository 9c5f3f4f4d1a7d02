"""The kinds of finding that the rules have, for the parts that may not import the registry."""

from typing import Literal

Kind = Literal[
    "attention_growth",
    "bad_resume",
    "corrupt_transfer",
    "crash",
    "dead",
    "dead_rank",
    "divergence",
    "duplicate_data",
    "exploding",
    "frozen",
    "gradient_scaling",
    "hang",
    "kernel_error",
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
    "straggler",
    "uneven_weighting",
    "vanishing",
    "wrong_backward",
    "wrong_mode",
]

STALLS = ("crash", "dead_rank", "hang")
"""They tell how an attempt has stopped, and go if it moves again."""
