"""Timing whole commands, and holding ratios against their targets."""

import os
import subprocess
import sys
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


# A process inherits its parent's peak memory, so a small one in between starts the command and measures it.
_LAUNCHER = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - began, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), file=sys.stderr)
sys.exit(bool(status))
"""


def cost_of(*command: object, env: Mapping[str, str] | None = None, keep_output: bool = True) -> Cost:
    done = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)],
        stdout=subprocess.PIPE if keep_output else subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env=env or {name: value for name, value in os.environ.items() if name != "DUMPLINE_BROKER"},
    )
    if done.returncode:
        raise RuntimeError(f"{command[:3]} failed: {done.stdout and done.stdout[-2000:]!r} {done.stderr[-2000:]!r}")
    seconds, peak = done.stderr.split()[-2:]
    return Cost(float(seconds), int(peak), done.stdout)


def at_least(what: str, ratio: float, target: float) -> Row:
    return what, ratio, f"at least {target:g}x", ratio >= target


def at_most(what: str, ratio: float, target: float) -> Row:
    return what, ratio, f"at most {target:g}x", ratio <= target


def note(text: str) -> None:
    """A figure behind a ratio."""
    print(f"    ({text})", flush=True)
