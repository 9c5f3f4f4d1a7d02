"""Read the settings of torch.nn's layers."""

from typing import Any

from dumpline.capture.layer_settings import as_settings, held_by
from dumpline.capture.pytorch.module_tree import ModuleEntry
from dumpline.capture.step_record import RecordedNode
from dumpline.model.layers import SETTINGS, gelu_settings, kind_of_layer


def note_settings(call: RecordedNode, entry: ModuleEntry | None) -> None:
    """They are read at each call, since a job can change them, and the mode, as it goes."""
    if entry and entry.builtin and (kind := kind_of_layer(entry.builtin)) in SETTINGS:
        module = entry.module
        held = held_by(module, kind)
        if kind == "BatchNorm" and not module.track_running_stats:
            held["momentum"] = None
        call.attributes["settings"] = as_settings(kind, held, training=module.training)


def note_gelu(call: RecordedNode, approximate: Any) -> None:
    """The function has no module to read, so its argument comes from the call or from its autograd node."""
    if isinstance(approximate, str) and "settings" not in call.attributes:
        call.attributes = call.attributes | {"settings": gelu_settings(approximate)}
