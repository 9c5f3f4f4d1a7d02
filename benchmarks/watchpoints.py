"""What watchpoints cost: the recommended set within `analyze`, and `check` from stored statistics."""

import json
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import dumpline
from benchmarks.dumps import link_step, paths_of, write_dump
from benchmarks.measuring import DUMPLINE, Row, at_most, cost_of, note
from dumpline.api.stores import open_store
from dumpline.query.objects import read_rows
from dumpline.results.layout import Keys
from dumpline.results.snapshot import Snapshot

ROUNDS = 3
WEIGHTS = 1 / 8
"""About the share of weights among a real training step's tensors."""
STORED = [
    {"condition": "tensor_overflow"},
    {"condition": "tensor_too_large", "max_gt": 1e4, "abs_mean_gt": 1e2},
    {"condition": "tensor_too_small", "abs_mean_lt": 1e-9},
    {"condition": "tensor_all_zero"},
    {"condition": "threshold", "statistic": "l2", "gt": 1e6, "select": {"glob": "*_7-Block*"}},
]


def run() -> Iterator[Row]:
    for what, shape in (("100,000 files of 1 KB", (100, 1_000, 224)), ("4 GB of 32 MB tensors", (8, 16, 8 << 20))):
        with tempfile.TemporaryDirectory() as folder:
            _write_training(Path(folder), *shape)
            yield _recommended(Path(folder), what)
    with tempfile.TemporaryDirectory() as folder:
        yield _check(Path(folder))


def _write_training(root: Path, steps: int, tensors: int, elements: int) -> None:
    """Its weights move by about a percent at each step."""
    values = np.resize(np.random.default_rng(0).standard_normal(1 << 20, np.float32), elements)
    for step in range(steps):
        now = values * np.float32(1 + step / 100)
        for number, path in enumerate(map(Path, paths_of(root, 0, step, tensors))):
            weight = f"Parameter.block{number}_weight.{path.name.split('.', 2)[2]}"
            np.save(path if number < tensors * (1 - WEIGHTS) else path.with_name(weight), now)
    os.sync()


def _recommended(root: Path, what: str) -> Row:
    def seconds(*flags: str) -> float:
        with tempfile.TemporaryDirectory() as store:
            cost = cost_of(DUMPLINE, "analyze", root, "--store", store, "--run", "a", *flags)
            changes = [each for each in dumpline.open_run("a", store=store).watchpoints() if "change" in each.name]
            if flags and not all(each.selected > each.unchecked for each in changes):
                raise RuntimeError("no weight's change was measured")
            return cost.seconds

    pairs = [(seconds(), seconds("--watchpoints", "recommended")) for _ in range(ROUNDS)]
    plain, watched = map(min, zip(*pairs, strict=True))
    note(f"{what}: {plain:.2f} s, and {watched:.2f} s with the recommended set")
    return at_most(f"analyze with the recommended set, on {what}", watched / plain, 1.3)


def _check(root: Path) -> Row:
    originals, file, store = write_dump(root / "originals", range(1), 5_000, 224), root / "watch.json", root / "store"
    for step in range(200):
        link_step(root / "dump", 0, step, originals)
    dumpline.analyze(root / "dump", store=store)
    opened = open_store(store)
    keys, reading, checking = Keys(opened.find("dump").id), [], []
    for attempt in range(ROUNDS):
        began = time.perf_counter()
        rows = sum(len(read_rows(opened.blobs, keys, each)) for each in Snapshot(opened.blobs, keys).rank_steps())
        reading.append(time.perf_counter() - began)
        named = [each | {"name": f"{each['condition']}-{attempt}"} for each in STORED]
        file.write_text(json.dumps({"watchpoints": named}))
        began = time.perf_counter()
        checked = dumpline.check("dump", file, store=store, concurrency=1)
        checking.append(time.perf_counter() - began)
        if max(each.selected for each in checked.watchpoints()) != rows:
            raise RuntimeError("check did not cover every row")
        dumpline.check("dump", remove=[each["name"] for each in named], store=store)
    note(f"{rows:,} rows: read in {min(reading):.2f} s, checked against {len(STORED)} in {min(checking):.2f} s")
    return at_most("check from stored statistics, against reading the rows", min(checking) / min(reading), 3)
