"""Dumpline finds the operator, rank and step at which a training job first went wrong."""

import importlib
from typing import TYPE_CHECKING

from dumpline.errors import (
    BadArgument,
    CannotReplay,
    DumplineError,
    DumpNotFound,
    NodeNotFound,
    RunNotFound,
    StoppedOnFault,
    StoreError,
    Unavailable,
    UnsupportedDtype,
    ValuesUnavailable,
)

if TYPE_CHECKING:
    from dumpline.api.analysis import Analysis, analyze, analyze_all
    from dumpline.api.checking import check
    from dumpline.api.comparing import Comparison, compare
    from dumpline.api.housekeeping import delete, verify
    from dumpline.api.pushing import Delivery, finish, push
    from dumpline.api.querying import sql
    from dumpline.api.run import Run, open_run, runs
    from dumpline.api.watching import watch
    from dumpline.capture.dumper import Dumper
    from dumpline.capture.marks import set_dump
    from dumpline.capture.recorder import Recorder
    from dumpline.config.dump import DumpConfig
    from dumpline.kernel.summary import Stats, stats
    from dumpline.model.verdict import Finding, Problem, Verdict
    from dumpline.query.values import Value
    from dumpline.replay.answer import Replay

__version__ = "0.2.0"

__all__ = [
    "Analysis",
    "BadArgument",
    "CannotReplay",
    "Comparison",
    "Delivery",
    "DumpConfig",
    "DumpNotFound",
    "Dumper",
    "DumplineError",
    "Finding",
    "NodeNotFound",
    "Problem",
    "Recorder",
    "Replay",
    "Run",
    "RunNotFound",
    "Stats",
    "StoppedOnFault",
    "StoreError",
    "Unavailable",
    "UnsupportedDtype",
    "Value",
    "ValuesUnavailable",
    "Verdict",
    "analyze",
    "analyze_all",
    "check",
    "compare",
    "delete",
    "finish",
    "open_run",
    "push",
    "runs",
    "set_dump",
    "sql",
    "stats",
    "verify",
    "watch",
]

# Loaded on first use, so that a training job pays only for what it calls.
_HOMES = {
    "api.analysis": ("Analysis", "analyze", "analyze_all"),
    "api.checking": ("check",),
    "api.comparing": ("Comparison", "compare"),
    "api.pushing": ("Delivery", "finish", "push"),
    "api.housekeeping": ("delete", "verify"),
    "api.querying": ("sql",),
    "api.watching": ("watch",),
    "api.run": ("Run", "open_run", "runs"),
    "capture.dumper": ("Dumper",),
    "capture.marks": ("set_dump",),
    "capture.recorder": ("Recorder",),
    "config.dump": ("DumpConfig",),
    "kernel.summary": ("Stats", "stats"),
    "model.verdict": ("Finding", "Problem", "Verdict"),
    "query.values": ("Value",),
    "replay.answer": ("Replay",),
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"dumpline.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'dumpline' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
