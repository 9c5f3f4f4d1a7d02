"""MindSpore's own dump marks, on cells and primitives."""

import sys
from typing import Any


def can_mark(target: Any) -> bool:
    mindspore = sys.modules.get("mindspore")
    return mindspore is not None and isinstance(target, mindspore.nn.Cell | mindspore.ops.Primitive)


def mark(target: Any, enabled: bool) -> str:
    """Returns why the mark cannot take effect, if it cannot."""
    mindspore = sys.modules["mindspore"]
    cells = [cell for _, cell in target.cells_and_names()] if isinstance(target, mindspore.nn.Cell) else []
    for cell in cells:
        cell.add_flags(dump=enabled)
    for primitive in [each for cell in cells for each in cell._primitives.values()] if cells else [target]:
        primitive.add_prim_attr("dump", "true" if enabled else "false")
    return ""
