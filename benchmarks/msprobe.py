"""`dumpline analyze` into an empty store against `msprobe overflow_check`, on one step of 32 ranks."""

import json
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import DUMPLINE, Cost, Row, at_least, at_most, cost_of, note

JOB = Path(__file__).with_name("msprobe_job.py")
RANKS, BAD_RANK, BLOCKS, ROUNDS = 32, 17, 98, 2
CULPRIT = f"Torch.log.{BLOCKS - 1}.forward"

_STATISTIC = re.compile(r'("(?:Max|Min|Mean|Norm)": )(-?\d+\.\d+(?:e[-+]\d+)?)')


def run() -> Iterator[Row]:
    msprobe = shutil.which("msprobe", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    if not msprobe:
        sys.exit("This benchmark needs msprobe: pip install torch==2.13.0 mindstudio-probe==26.2.0")
    with tempfile.TemporaryDirectory() as folder:
        step = write_step(Path(folder), Path(msprobe).with_name("python"))
        ours, theirs = [], []
        for _ in range(ROUNDS):
            ours.append(_analyze(step))
            theirs.append(_timed(msprobe, "overflow_check", "-i", step, "-o", f"{folder}/answers"))
        blamed = json.loads(next(Path(folder, "answers").iterdir()).read_text())
    (our_cpu, our_cost), (their_cpu, their_cost) = min(ours), min(theirs)
    for who, cpu, cost in (("analyze", our_cpu, our_cost), ("overflow_check", their_cpu, their_cost)):
        note(f"{who}: {cpu:.2f} CPU s, {cost.seconds:.2f} s, {cost.peak_bytes / 1e6:.0f} MB")
    names = sorted({each["op_name"] for nodes in blamed.values() for each in nodes})
    note(f"analyze blames {CULPRIT} on rank {BAD_RANK}; overflow_check {', '.join(names)} on {len(blamed)} ranks")
    yield at_least("Speed on 32 ranks x 5,000 records, against overflow_check, in CPU time", their_cpu / our_cpu, 8)
    yield at_most("Peak memory on the same, against overflow_check", our_cost.peak_bytes / their_cost.peak_bytes, 1)


def write_step(folder: Path, python: Path) -> Path:
    """Real records of one process, whose statistics are scaled for each rank so that no two files are alike."""
    # Without -P, this file would hide the package of the same name.
    subprocess.run([python, "-P", JOB, folder, str(BLOCKS)], check=True, capture_output=True)
    healthy, faulty = (next((folder / "made" / name).iterdir()) for name in ("step0", "step1"))
    for rank in range(RANKS):
        own = shutil.copytree(faulty if rank == BAD_RANK else healthy, folder / "dump/step0" / f"rank{rank}")
        dump, scale = own / "dump.json", 1 + rank / 1000
        dump.write_text(_STATISTIC.sub(lambda found, by=scale: f"{found[1]}{float(found[2]) * by}", dump.read_text()))
    return folder / "dump/step0"


def _analyze(step: Path) -> tuple[float, Cost]:
    """In one process, as `overflow_check` runs. Finding the fault is status 1."""
    with tempfile.TemporaryDirectory() as store:
        command = (DUMPLINE, "analyze", step, "--store", store, "--concurrency", 1, "--json")
        cpu, cost = _timed("sh", "-c", '"$@"; test $? -eq 1', "sh", *command)
    verdict = json.loads(cost.output)
    faults = [(each["rank"], each["node"]) for each in verdict["findings"] if each["severity"] == "fault"]
    if faults != [(BAD_RANK, CULPRIT)] or verdict["problems"] or len(verdict["ranks"]) != RANKS:
        raise RuntimeError(f"analyze found {faults}, with the problems {verdict['problems']}")
    return cpu, cost


def _timed(*command: object) -> tuple[float, Cost]:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    cost = cost_of(*command)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, cost
