"""`dumpline analyze` as a whole command, into an empty store, against the NumPy script and against `cat`."""

import json
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.dumps import link_step, paths_of, write_dump
from benchmarks.measuring import DUMPLINE, Cost, Row, at_least, at_most, cost_of, note

SCRIPT = Path(__file__).with_name("numpy_script.py")
ROUNDS = 3


def run() -> Iterator[Row]:
    for case in (_large_tensors, _small_files, _growth, _one_tensor):
        with tempfile.TemporaryDirectory() as folder:
            yield from case(Path(folder))


def _large_tensors(root: Path) -> Iterator[Row]:
    paths = write_dump(root, range(8), 16, 8 << 20)
    os.sync()
    cat = min(cost_of("cat", *paths, keep_output=False).seconds for _ in range(ROUNDS))
    ours, script = _analyze(root, len(paths)).seconds, _script(root)
    note(f"4 GB: analyze {ours:.2f} s, script {script:.2f} s, cat {cat:.2f} s")
    yield at_least("Speed on 4 GB of 32 MB tensors, against the script", script / ours, 10)
    yield at_most("Time on the same, against cat", ours / cat, 2)


def _small_files(root: Path) -> Iterator[Row]:
    write_dump(root, range(100), 1_000, 224)
    os.sync()
    ours, script = _analyze(root, 100_000).seconds, _script(root)
    note(f"100,000 files: analyze {ours:.2f} s, script {script:.2f} s")
    yield at_least("Speed on 100,000 files of 1 KB, against the script", script / ours, 4)


def _growth(root: Path) -> Iterator[Row]:
    originals, costs = write_dump(root / "originals", range(1), 1_000, 224), []
    for steps in (range(100), range(100, 1_000)):
        for step in steps:
            link_step(root / "dump", 0, step, originals)
        os.sync()
        costs.append(_analyze(root / "dump", steps.stop * 1_000))
        note(f"{steps.stop * 1_000:,} links: {costs[-1].seconds:.2f} s, {costs[-1].peak_bytes / 1e6:.0f} MB")
    yield at_most("Time on 1,000,000 files, against 100,000", costs[1].seconds / costs[0].seconds, 12)


def _one_tensor(root: Path) -> Iterator[Row]:
    piece = np.random.default_rng(0).standard_normal(1 << 20, np.float32)
    with open(paths_of(root, 0, 0, 1)[0], "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (1 << 30,)})
        for _ in range(1 << 10):
            file.write(piece)
    cost = _analyze(root, 1)
    note(f"one 4 GB tensor: {cost.seconds:.2f} s, {cost.peak_bytes / 1e6:.0f} MB")
    yield at_most("Peak memory on one 4 GB tensor, against 400 MB", cost.peak_bytes / 400e6, 1)


def _analyze(root: Path, tensors: int) -> Cost:
    costs = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as store:
            costs.append(cost_of(DUMPLINE, "analyze", root, "--store", store, "--json"))
        if (measured := json.loads(costs[-1].output)["tensors"]) != tensors:
            raise RuntimeError(f"analyze measured {measured:,} of {tensors:,} tensors")
    return min(costs)._replace(peak_bytes=max(each.peak_bytes for each in costs))


def _script(root: Path) -> float:
    return min(cost_of(sys.executable, SCRIPT, root).seconds for _ in range(ROUNDS))
