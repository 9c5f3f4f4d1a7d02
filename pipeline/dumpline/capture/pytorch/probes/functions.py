"""What the probes know of PyTorch's functions, by their names."""

from typing import Any

import torch

from dumpline.capture.pytorch.observers.observer import FunctionCall, plain
from dumpline.model.probe_results import Cause

FUSED_ATTENTION, ATTENTION_LAYER = "scaled_dot_product_attention", "multi_head_attention_forward"
ATTENTION = {FUSED_ATTENTION, ATTENTION_LAYER}
RECURRENCES = {"lstm", "gru", "rnn_tanh", "rnn_relu"}
PRODUCTS = {"matmul", "__matmul__", "bmm", "einsum"}
SOFTMAXES = {"softmax", "log_softmax", "softmin", "special_softmax", "special_log_softmax"}
NORMS = {
    *("normalize", "layer_norm", "rms_norm", "group_norm", "instance_norm"),
    *("norm", "linalg_norm", "linalg_vector_norm"),
}
RESHAPES = {"view", "reshape", "view_as", "reshape_as"}
WEIGHTED_SUMS = {"linear", "conv1d", "conv2d", "conv3d"}
CHOICES = {"topk", "sort", "argsort", "argmax", "max", "amax", "aminmax"}
"""A router chooses its tokens with these, and a quantizer its scale."""
GAUSSIAN_DRAWS = {"randn", "randn_like", "normal", "normal_", "gumbel_softmax"}
SUMS = {"add", "add_", "__add__", "__iadd__", "__radd__"}
CLASS_LOSSES = ("cross_entropy", "nll_loss")
INSPECTED = ATTENTION | RECURRENCES | PRODUCTS | SOFTMAXES | NORMS | RESHAPES | SUMS

_CAUSES: tuple[tuple[set[str], Cause], ...] = (
    (ATTENTION | PRODUCTS, "attention"),
    (RECURRENCES, "recurrence"),
    (SOFTMAXES, "softmax"),
    (NORMS, "normalization"),
    (RESHAPES, "reshape"),
)
_MASKS = {
    FUSED_ATTENTION: (3, "attn_mask"),
    ATTENTION_LAYER: (16, "attn_mask"),
    "masked_fill": (1, "mask"),
    "masked_fill_": (1, "mask"),
}
_HIDDEN = -1e3
"""An additive mask hides a key with a number below this."""


def cause_of(function: str) -> Cause:
    return next((cause for names, cause in _CAUSES if function in names), "other")


def is_loss(function: str) -> bool:
    return function.endswith("_loss") or "cross_entropy" in function


def is_draw(function: str) -> bool:
    return function.startswith(("rand", "normal_", "uniform", "bernoulli", "multinomial")) or function in GAUSSIAN_DRAWS


def may_spread_rounding(function: str) -> bool:
    """True if its rounding may depend on elements that its exact result doesn't, as a fast convolution's does."""
    return function.startswith(("fft", "conv")) or function in (*CHOICES, "cumsum")


def causal_length(call: FunctionCall) -> int:
    """Return the length of the sequence if the call hides each position's future from it, or else 0."""
    if call.name == FUSED_ATTENTION and call.argument(5, "is_causal"):
        return int(call.argument(0, "query").shape[-2])
    mask: Any = plain(call.argument(*_MASKS[call.name])) if call.name in _MASKS else None
    if mask is None or mask.ndim < 2 or not 2 < mask.shape[-1] == mask.shape[-2]:
        return 0
    first = mask[(0,) * (mask.ndim - 2)]
    hidden = first < _HIDDEN if first.is_floating_point() else first.bool() ^ (call.name == FUSED_ATTENTION)
    return len(hidden) if torch.equal(hidden, torch.ones_like(hidden).triu(1)) else 0
