"""Set MindSpore's own dump marks on cells and primitives."""

import contextlib
import os
import sys
from typing import Any

from dumpline.errors import BadArgument

CONFIG_VARIABLE = "MINDSPORE_DUMP_CONFIG"


def can_mark(target: Any) -> bool:
    mindspore = sys.modules.get("mindspore")
    return mindspore is not None and isinstance(target, (mindspore.nn.Cell, mindspore.ops.Primitive))


def mark(target: Any, enabled: bool) -> str:
    """Returns why the mark cannot take effect, if it cannot."""
    mindspore = sys.modules["mindspore"]
    cells = [cell for _, cell in target.cells_and_names()] if isinstance(target, mindspore.nn.Cell) else []
    for cell in cells:
        cell.add_flags(dump=enabled)
    for primitive in [primitive for cell in cells for primitive in cell._primitives.values()] if cells else [target]:
        primitive.add_prim_attr("dump", "true" if enabled else "false")
    return _obstacle(mindspore, cells)


def _obstacle(mindspore: Any, cells: list[Any]) -> str:
    device, path = mindspore.get_context("device_target"), os.environ.get(CONFIG_VARIABLE)
    if any(cell.compile_cache for cell in cells):
        return "cannot change a graph that is already compiled. Mark the cell before its first call."
    if path and device != "Ascend":
        return (
            f"cannot take effect once {CONFIG_VARIABLE} is set, since MindSpore ignores marks on {device}. "
            "Mark first, and then start dumpline.Dumper, which turns the marks into a selection of kernels."
        )
    if path:
        from dumpline.config.choice import Choice  # both are slow to import
        from dumpline.config.dump import DumpConfig

        with contextlib.suppress(BadArgument):  # MindSpore will say what is wrong with it
            if not Choice(DumpConfig.load(path)).marked_only:
                return f"has no effect unless dump_mode is 2 and op_debug_mode is 0 in {path}."
    return ""
