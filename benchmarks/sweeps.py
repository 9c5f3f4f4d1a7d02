"""The manual's query for the runs that diverged, on 1,000 runs, and a sweep in one command against a shell loop."""

import os
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import dumpline
from benchmarks.measuring import Row, at_least, at_most, cost_of, note

RUNS, FEW, STEPS, TENSORS, LARGER = 1_000, 20, 20, 20, 100
FAILING = 10
"""One run in so many has a NaN."""
_FROM_TENSORS = "SELECT run, min(step) AS step FROM tensors WHERE has_nan GROUP BY run ORDER BY run"
_COMMAND = (sys.executable, "-m", "dumpline")


def run() -> Iterator[Row]:
    page = (Path(__file__).parents[1] / "docs/sweeps.md").read_text()
    recipe, untagged, *_ = re.findall(r"```sql\n(.*?)```", page, re.DOTALL)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        dumps, store = _write_sweep(folder / "sweep", RUNS, TENSORS), folder / "store"
        began = time.perf_counter()
        dumpline.analyze_all(folder / "sweep", store=store, tags={"lr": 0.01})
        note(f"{RUNS:,} dumps of {STEPS} steps and {TENSORS} tensors: analyzed in {time.perf_counter() - began:.0f} s")
        (seconds, answer), (scanning, scanned) = _timed(recipe, store), _timed(_FROM_TENSORS, store)
        if answer != scanned or answer != [(dump.name, STEPS // 2) for dump in dumps[::FAILING]]:
            raise RuntimeError(f"The query gave {answer[:3]}, and the tensors {scanned[:3]}")
        note(f"the query took {seconds:.2f} s, and a scan of the tensors for NaN {scanning:.2f} s")
        note(f"with the rate from the table steps, it took {_timed(untagged, store)[0]:.2f} s")
        names = [dump.name for dump in dumps]
        part = _timed(recipe, store, names[: RUNS // 10])[0]
        yield at_most(f"The query's time on {RUNS:,} runs, against {RUNS // 10}", seconds / part, 12)

        _write_sweep(folder / "larger", FEW, LARGER * TENSORS)
        dumpline.analyze_all(folder / "larger", store=folder / "other")
        large, small = _timed(recipe, folder / "other")[0], _timed(recipe, store, names[:FEW])[0]
        scanning = _timed(_FROM_TENSORS, folder / "other")[0]
        note(f"{FEW} runs of {LARGER * TENSORS:,} tensors: the query took {large:.2f} s, the scan {scanning:.2f} s")
        yield at_most(f"Its time on {FEW} runs with {LARGER} times the tensors", large / small, 1.5)

        healthy = [dump for number, dump in enumerate(dumps) if number % FAILING][:FEW]
        loop = sum(cost_of(*_COMMAND, "analyze", dump, "--store", folder / "loop").seconds for dump in healthy)
        together = cost_of(*_COMMAND, "analyze", *healthy, "--store", folder / "together").seconds
        note(f"{FEW} dumps took {together:.1f} s in one command, and {loop:.1f} s in a loop")
        yield at_least("One analyze of them all, against a shell loop", loop / together, 2)


def _write_sweep(root: Path, runs: int, tensors: int) -> list[Path]:
    """The dumps are hard links to the files of one healthy job and one that fails."""
    random, originals = np.random.default_rng(0), root.with_name(f"{root.name}-originals")
    originals.mkdir()
    for step in range(STEPS):
        arrays = {f"layer_{at}": random.normal(size=16) for at in range(tensors - 2)} | {"lr": np.array(0.01)}
        for kind, loss in (("healthy", 1 / (1 + step)), ("failing", np.nan if step >= STEPS // 2 else 1.0)):
            np.savez(originals / f"{kind}_{step}.npz", allow_pickle=False, loss=loss, **arrays)
    dumps = [root / f"run-{number:04}" for number in range(runs)]
    for number, dump in enumerate(dumps):
        dump.mkdir(parents=True)
        for step in range(STEPS):
            os.link(originals / f"{'healthy' if number % FAILING else 'failing'}_{step}.npz", dump / f"step_{step}.npz")
    return dumps


def _timed(query: str, store: Path, runs: list[str] | None = None) -> tuple[float, list[tuple[str, int]]]:
    """The best of five, with each row's run and step."""
    seconds = []
    for _ in range(5):
        began = time.perf_counter()
        rows = dumpline.sql(query, store=store, runs=runs).to_pylist()
        seconds.append(time.perf_counter() - began)
    return min(seconds), [(row["run"], row["step"]) for row in rows]
