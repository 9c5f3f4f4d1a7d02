"""A recorded training step against a plain one, beside msprobe."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import Row, at_most, note

JOB = Path(__file__).with_name("recorder_job.py")
MODES = {
    "module": ("Module statistics", 1.15),
    "operator": ("Operator statistics", 1.6),
    "tensors": ("Full module tensors", 2.5),
    "unselected": ("A step that isn't selected", 1.02),
}


def run() -> Iterator[Row]:
    msprobe = shutil.which("msprobe", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    if not msprobe:
        note("msprobe is not on PATH, and is left out: pip install torch==2.13.0 mindstudio-probe==26.2.0")
    light = _ratios(sys.executable, "light")
    yield at_most("The light level, over 1,000 steps", light["light"], 1.03)
    note(f"A light step takes {light['bytes']:,.0f} bytes")
    yield at_most(
        "Its peak memory after 100,000 steps, against 10,000", _ratios(sys.executable, "long")["memory"], 1.02
    )
    note(f"detect_anomaly costs {_ratios(sys.executable, 'anomaly')['anomaly']:.2f}x")
    ours = _ratios(sys.executable, "dumpline", *MODES)
    for mode, (what, target) in MODES.items():
        if msprobe and mode != "unselected":
            what += f" (msprobe: {_ratios(Path(msprobe).with_name('python'), 'msprobe', mode)[mode]:.2f}x)"
        yield at_most(what, ours[mode], target)


def _ratios(python: object, tool: str, *modes: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        command = map(str, (python, "-P", JOB, f"{folder}/dump", tool, *modes))
        output = subprocess.run([*command], check=True, stdout=subprocess.PIPE, text=True).stdout
    found = json.loads(next(line for line in reversed(output.splitlines()) if line.startswith("{")))
    if tool == "dumpline":
        note(f"{found['parameters']:,} parameters; a plain step takes {found['plain'] * 1e3:.0f} ms")
    return found["ratios"]
