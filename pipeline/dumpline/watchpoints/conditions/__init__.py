"""Every condition, by its id."""

from collections.abc import Mapping

from dumpline.watchpoints.conditions import change, history, overflow, ranks, stored, values
from dumpline.watchpoints.watchpoint import REGISTRY, Watchpoint

CONDITIONS: Mapping[str, type[Watchpoint]] = REGISTRY

__all__ = ["CONDITIONS", "change", "history", "overflow", "ranks", "stored", "values"]
