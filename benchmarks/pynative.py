"""A recorded MindSpore step in PyNative mode against a plain one, beside msprobe."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import Row, at_most, note

JOB = Path(__file__).with_name("pynative_job.py")
MODES = {"module": "Module statistics", "operator": "Operator statistics", "tensors": "Full module tensors"}


def run() -> Iterator[Row]:
    ours = _ratios("dumpline", "light", *MODES)
    note(f"A plain step takes {ours['plain'] * 1e3:.0f} ms, and a light one {ours['light']:.2f}x that")
    for mode, what in MODES.items():
        yield at_most(f"{what}, with msprobe's as the target", ours[mode], round(_ratios("msprobe", mode)[mode], 2))


def _ratios(tool: str, *modes: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        command = map(str, (sys.executable, "-P", JOB, f"{folder}/dump", tool, *modes))
        output = subprocess.run([*command], check=True, stdout=subprocess.PIPE, text=True, cwd=folder).stdout
    ratios: dict[str, float] = json.loads(next(line for line in reversed(output.splitlines()) if line.startswith("{")))
    return ratios
