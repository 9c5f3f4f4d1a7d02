"""Read the settings of MindSpore's layers, under PyTorch's names and in its sense."""

from typing import Any

from mindspore import nn

from dumpline.capture.layer_settings import as_settings, held_by
from dumpline.capture.mindspore.cell_tree import CellEntry
from dumpline.capture.step_record import RecordedNode
from dumpline.model.layers import SETTINGS, kind_of_layer

_OWN_NAMES = {"eps": "epsilon", "groups": "group", "negative_slope": "alpha", "dim": "axis"}


def note_settings(call: RecordedNode, entry: CellEntry | None) -> None:
    """A batch norm already holds its momentum as PyTorch means it, which is 1 minus what it was given."""
    if entry and entry.builtin and (kind := kind_of_layer(entry.builtin)) in SETTINGS:
        cell, own = entry.cell, vars(entry.cell)
        held = held_by(cell, kind)
        held |= {name: own[other] for name, other in _OWN_NAMES.items() if other in own and held.get(name) is None}
        training = cell.training if own.get("use_batch_statistics") is None else cell.use_batch_statistics
        held["training"] = training
        if "pad_mode" in own:
            held |= _window(cell)
        if kind == "Dropout" and held["p"] is None:
            held["p"] = 1 - own.get("keep_prob", 1.0)
        call.attributes["settings"] = as_settings(kind, held, training=training)


def _window(cell: Any) -> dict[str, Any]:
    """`nn`'s convolutions list the padding before and after each dimension, and its pools list one number for both."""
    mode, padding = cell.pad_mode.lower(), vars(cell).get("padding")
    if mode != "pad":
        return {"padding": mode}
    if isinstance(cell, nn.MaxPool1d | nn.MaxPool2d | nn.MaxPool3d | nn.AvgPool1d | nn.AvgPool2d | nn.AvgPool3d):
        return {"padding": padding}
    return {"padding": tuple(zip(padding[::2], padding[1::2], strict=False)) if isinstance(padding, tuple) else padding}
