"""The layer and the settings of a compiled operator, from its scope, its attributes and its constant arguments."""

import json
from typing import Any

from dumpline.graph.layers import LayerFacts
from dumpline.graph.step import Call

_ADAM = {"lr": 5, "beta1": 6, "beta2": 7, "eps": 8}
_ARGUMENTS: dict[str, tuple[str, dict[str, int]]] = {
    # The operator's momentum is in PyTorch's sense, though the cell's argument is not.
    "BatchNorm": ("BatchNorm", {"training": 5, "eps": 6, "momentum": 7}),
    "BatchNormExt": ("BatchNorm", {"training": 5, "momentum": 6, "eps": 7}),
    "Dropout": ("Dropout", {"keep_prob": 1}),
    "DropoutExt": ("Dropout", {"p": 1}),
    "GeluExt": ("GELU", {"approximate": 1}),
    "GroupNorm": ("GroupNorm", {"num_groups": 1, "eps": 4}),
    "LayerNorm": ("LayerNorm", {"eps": 5}),
    "LayerNormExt": ("LayerNorm", {"eps": 4}),
    "RmsNorm": ("RMSNorm", {"eps": 2}),
    "Adam": ("", _ADAM),
    "AdamWeightDecay": ("", {"lr": 3, "beta1": 4, "beta2": 5, "eps": 6, "weight_decay": 7}),
    "ApplyMomentum": ("", {"lr": 2, "momentum": 4}),
    "SGD": ("", {"lr": 2, "momentum": 4}),
}
"""For an operator, its kind of layer and the slot of each setting."""
_GELUS = {"GeLU": "tanh", "Erf": "none"}
_ACTIVATIONS = ("GELU", "LeakyReLU", "LogSigmoid", "Mish", "SiLU", "Softmin", "Tanhshrink", "Threshold")
"""These cells can be compiled to several operators, none of which has the cell's name."""
_WINDOWS = {"Conv2D": "Conv", "Conv3D": "Conv", "MaxPool": "MaxPool", "AvgPool": "AvgPool"}


def layer_of(call: Call) -> LayerFacts:
    kind, settings = "", dict[str, Any]()
    if call.op_type in _GELUS:
        kind, settings = "GELU", {"approximate": _GELUS[call.op_type]}
    elif call.op_type in _WINDOWS:
        kind, settings = _WINDOWS[call.op_type], _window(json.loads(call.attributes))
    elif call.op_type in _ARGUMENTS:
        kind, settings = _ARGUMENTS[call.op_type][0], _arguments(call)
    cell = call.node.rpartition("/")[0].rpartition("-")[2]
    dialect, label = "compiled MindSpore" if call.graph_node else "", cell if cell in _ACTIVATIONS else ""
    return LayerFacts(dialect, _path(call.node), True, kind, label, settings=settings)


def _path(node: str) -> str:
    """A scope lists each cell as `attribute-Class`. The wrappers that train a network come first."""
    names = [part.rpartition("-")[0] for part in node.split("/")[1:-1] if "-" in part]
    inner = max((at + 1 for at, name in enumerate(names) if name in ("network", "_backbone")), default=0)
    return ".".join(names[inner:])


def _arguments(call: Call) -> dict[str, Any]:
    found = {name: _number(call, slot) for name, slot in _ARGUMENTS[call.op_type][1].items()}
    settings: dict[str, Any] = {name: value for name, value in found.items() if value is not None}
    if "keep_prob" in settings:
        settings["p"] = round(1 - settings.pop("keep_prob"), 6)
    if "approximate" in settings:
        settings["approximate"] = "tanh" if settings["approximate"] else "none"
    if settings.get("training") is False:
        settings.pop("momentum", None)
    return settings


def _number(call: Call, slot: int) -> float | None:
    if not (given := call.arguments.get((slot, 0))):
        return None
    row = given.row
    value = row["max"] if given.literal is None and row and row["count"] == 1 else given.literal
    return float(f"{value:.7g}") if isinstance(value, float) else value if isinstance(value, int) else None


def _window(stated: dict[str, Any]) -> dict[str, Any]:
    """Strides and the like are listed for the batch and the channels too."""
    if not str(stated.get("format", "NC")).startswith("NC"):
        return {}
    sizes = {name: stated.get(name, stated.get(f"{name}s")) for name in ("kernel_size", "stride", "dilation")}
    settings: dict[str, Any] = {
        name: size[2:] if len(size) > 3 else size for name, size in sizes.items() if isinstance(size, list)
    }
    if (mode := str(stated.get("pad_mode")).lower()) in ("same", "valid"):
        settings["padding"] = mode
    elif isinstance(pads := stated.get("pad_list"), list):
        settings["padding"] = [pads[at : at + 2] for at in range(0, len(pads), 2)]
    return settings | ({"groups": stated["group"]} if "group" in stated else {})
