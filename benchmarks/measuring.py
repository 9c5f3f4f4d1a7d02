"""Timing whole commands, and holding ratios against their targets."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

DUMPLINE = Path(sys.executable).with_name("dumpline")

Row = tuple[str, float, str, bool]
"""What was measured, the ratio, its target, and whether that was met."""


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int
    """Resident, in the largest process."""
    output: bytes


def cost_of(*command: object, env: Mapping[str, str] | None = None, keep_output: bool = True) -> Cost:
    ours = {name: value for name, value in os.environ.items() if name not in ("DUMPLINE_BROKER", "DUMPLINE_STORE")}
    began, sink = time.perf_counter(), subprocess.PIPE if keep_output else subprocess.DEVNULL
    with subprocess.Popen(list(map(str, command)), stdout=sink, env=env or ours) as process:
        output = process.stdout.read() if process.stdout else b""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command[:3]} failed: {output[-2000:]!r}")
    return Cost(time.perf_counter() - began, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), output)


def at_least(what: str, ratio: float, target: float) -> Row:
    return what, ratio, f"at least {target:g}x", ratio >= target


def at_most(what: str, ratio: float, target: float) -> Row:
    return what, ratio, f"at most {target:g}x", ratio <= target


def note(text: str) -> None:
    """A figure behind a ratio."""
    print(f"    ({text})", flush=True)
