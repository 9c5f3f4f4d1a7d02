"""Turn what a layer holds into a node's attribute `settings`."""

from collections.abc import Mapping
from typing import Any

from dumpline.model.layers import SETTINGS, Settings


def held_by(layer: Any, kind: str) -> dict[str, Any]:
    """Read the attributes that PyTorch's layers have, and that MindSpore's `mint` layers share with them."""
    own = vars(layer)
    held = {name: own.get(name) for name in SETTINGS[kind]}
    if kind == "MultiheadAttention":
        held["p"] = own.get("dropout")
    return held


def as_settings(kind: str, held: Mapping[str, Any], *, training: bool) -> Settings:
    """Outside training nothing is dropped, and a momentum has no effect."""
    idle = {} if training else {"p": 0.0, "momentum": None}
    values = ((name, _plain(idle.get(name, held.get(name)))) for name in SETTINGS[kind])
    return ("layer", kind), *((name, value) for name, value in values if value is not None)


def _plain(value: Any) -> Any:
    """An attribute is hashed, and written as JSON. None stands for a value that cannot be."""
    if isinstance(value, list | tuple):
        items = tuple(map(_plain, value))
        return None if None in items else items
    if isinstance(value, float):
        return float(f"{value:.7g}")
    return value if isinstance(value, int | str) else None
