"""The layer and the settings that the recorder wrote down for a call."""

import json
from typing import Any

from dumpline.formats.recorded.layout import SETTINGS
from dumpline.graph.layers import LayerFacts
from dumpline.graph.step import Call
from dumpline.model.layers import kind_of_layer

_MINDSPORE = "mindspore."
_GELUS = {"mindspore.GeLU": "tanh", "mindspore.Erf": "none"}
"""MindSpore's function runs one of these operators, and leaves no other trace of its argument."""


def layer_of(call: Call) -> LayerFacts:
    if call.kind == "update":
        return LayerFacts(settings={name: call.details[name] for name in SETTINGS if name in call.details})
    stated = json.loads(call.attributes)
    inside = stated.get("operators")
    listed = (stated.get("builtin"), stated.get("operator"), *(inside if isinstance(inside, list) else ()))
    names = [name for name in listed if isinstance(name, str)]
    dialect = "MindSpore" if any(name.startswith(_MINDSPORE) for name in names) else "PyTorch" if names else ""
    settings = _settings(stated.get("settings"))
    if not settings and (gelu := next((_GELUS[name] for name in names if name in _GELUS), None)):
        settings = {"layer": "GELU", "approximate": gelu}
    kind = str(settings.pop("layer", "")) or kind_of_layer(str(stated.get("builtin", "")))
    glue = call.kind == "module" and call.op_type in ("Functional", "Loss") and "builtin" not in stated
    return LayerFacts(dialect, call.node.rpartition("/")[0], kind=kind, glue=glue, settings=settings)


def _settings(pairs: object) -> dict[str, Any]:
    listed = pairs if isinstance(pairs, list) else []
    return {str(pair[0]): pair[1] for pair in listed if isinstance(pair, list) and len(pair) == 2}
