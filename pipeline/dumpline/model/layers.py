"""The kinds of layer whose settings are recorded, and the settings that each has. Names and senses are PyTorch's."""

import re
from functools import lru_cache
from typing import Any

Settings = tuple[tuple[str, Any], ...]
"""Pairs of a name and a value. The first is `layer`, with the kind."""

_WINDOW = ("kernel_size", "stride", "padding", "dilation")
SETTINGS: dict[str, tuple[str, ...]] = {
    "AvgPool": (*_WINDOW, "ceil_mode", "count_include_pad"),
    "BatchNorm": ("eps", "momentum", "training"),
    "Conv": (*_WINDOW, "groups", "padding_mode"),
    "ConvTranspose": (*_WINDOW, "groups", "output_padding"),
    "Dropout": ("p",),
    "ELU": ("alpha",),
    "GELU": ("approximate",),
    "GroupNorm": ("eps", "num_groups"),
    "InstanceNorm": ("eps",),
    "LayerNorm": ("eps",),
    "LeakyReLU": ("negative_slope",),
    "LogSoftmax": ("dim",),
    "MaxPool": (*_WINDOW, "ceil_mode"),
    "MultiheadAttention": ("num_heads", "batch_first", "p"),
    "RMSNorm": ("eps",),
    "Softmax": ("dim",),
    "Upsample": ("mode", "align_corners"),
}
_VARIANT = re.compile(r"[123]d|Ext$|^Sync|^Lazy")
_OTHER_NAMES = {"Dense": "Linear", "SequentialCell": "Sequential", "HSwish": "Hardswish", "HSigmoid": "Hardsigmoid"}


@lru_cache(maxsize=1024)
def kind_of_layer(builtin: str) -> str:
    """One spelling for both frameworks' classes: `Conv2d` is `Conv`, and `mindspore.Dense` is `Linear`."""
    name = _VARIANT.sub("", builtin.rpartition(".")[2])
    return _OTHER_NAMES.get(name, name)


def gelu_settings(approximate: str) -> Settings:
    return ("layer", "GELU"), ("approximate", approximate)
