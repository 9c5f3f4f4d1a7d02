"""Lookups on 10 million rows in MinIO on loopback, with a million beside them to show growth."""

import contextlib
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import pyarrow.compute as pc

import dumpline
from benchmarks.large_run import TENSORS, node_name, write_run
from benchmarks.measuring import Row, at_least, at_most, cost_of, note
from dumpline.api.stores import open_store
from dumpline.blobs.s3 import S3Blobs
from dumpline.query.objects import read_rows
from dumpline.query.parallel import in_parallel
from dumpline.results.layout import Keys
from dumpline.results.snapshot import Snapshot
from tests.servers import S3Server

RANKS, STEPS, ROUNDS = 16, {"small": 13, "large": 125}, 7
NODE = node_name(TENSORS // 3)
Query = Callable[[dumpline.Run], Any]
HISTORIES: dict[str, Query] = {
    "History on one rank": lambda run: run.history(NODE, rank=3),
    "History on all ranks": lambda run: run.history(NODE),
}
LOOKUPS: dict[str, tuple[Query, int]] = {
    "One rank's step": (lambda run: run.tensors(step=7, rank=3), 1),
    "First non-finite": (lambda run: run.tensors(non_finite=True, limit=1), 2),
    "Top 10": (lambda run: run.tensors(sort="l2", limit=10), 11),
}


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, S3Server(Path(folder) / "s3") as s3:
        others = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "DUMPLINE_"))}
        with mock.patch.dict(os.environ, others | s3.env, clear=True):
            url = f"{s3.url}/store"
            for name, steps in STEPS.items():
                write_run(url, name, RANKS, steps)
                cost = cost_of(sys.executable, "-m", "benchmarks.large_run", url, name)
                note(f"{name}: closed and compacted in {cost.seconds:.0f} s and {cost.peak_bytes / 1e6:.0f} MB")
            yield at_most("Peak memory of compaction, against 1 GB", cost.peak_bytes / 1e9, 1)
            yield from _sizes(s3, open_store(url).find("large").id)
            yield from _lookups(url)


def _sizes(s3: S3Server, run_id: str) -> Iterator[Row]:
    def per_row(folder: str) -> float:
        pages = s3.client().get_paginator("list_objects_v2")
        listed = pages.paginate(Bucket=s3.url.removeprefix("s3://"), Prefix=f"store/data/{run_id}/{folder}/")
        return sum(each["Size"] for page in listed for each in page["Contents"]) / (RANKS * STEPS["large"] * TENSORS)

    note(f"bytes a row: {per_row('tiles'):.0f} in tiles, {per_row('segments'):.0f} in segments")
    yield at_most("Bytes a row in tiles, against 100", per_row("tiles") / 100, 1)


def _lookups(url: str) -> Iterator[Row]:
    for (what, query), rank in zip(HISTORIES.items(), (3, None), strict=True):
        with _counted() as requests:
            rows = query(dumpline.open_run("large", store=url)).num_rows
        small, large = (_seconds(url, name, query, cold=True) for name in STEPS)
        scan = _scan(url, rank, rows)
        note(f"{what}: {len(requests)} GETs, {large * 1e3:.0f} ms; {small * 1e3:.0f} ms on a tenth; scan {scan:.1f} s")
        yield at_most(f"{what}: requests when cold, against 10", len(requests) / 10, 1)
        yield at_least(f"{what}: speed against reading the segments", scan / large, 100)
        yield at_most(f"{what}: time at ten times the rows", large / small, 2)
    for what, (query, most) in LOOKUPS.items():
        opened = dumpline.open_run("large", store=url)
        query(opened)
        with _counted() as requests:
            query(opened)
        gets = [each for each in requests if not each.endswith("manifest.json")]
        small, large = (_seconds(url, name, query, cold=False) for name in STEPS)
        note(f"{what}: {len(gets)} GETs and the manifest, {large * 1e3:.0f} ms; {small * 1e3:.0f} ms on a tenth")
        yield at_most(f"{what}: GETs besides the manifest, against {most}", len(gets) / most, 1)
        yield at_most(f"{what}: time at ten times the rows", large / small, 2)
    with _counted() as requests:
        status = dumpline.open_run("large", store=url).verdict.status
    note(f"diagnose: {status}, in {len(requests)} requests")
    yield at_most("diagnose: requests, against 5", len(requests) / 5, 1)


def _seconds(url: str, name: str, query: Query, *, cold: bool) -> float:
    """A run that is opened again shares no cache with the last."""
    times, opened = [], dumpline.open_run(name, store=url)
    for _ in range(ROUNDS):
        opened = dumpline.open_run(name, store=url) if cold else opened
        began = time.perf_counter()
        query(opened)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def _scan(url: str, rank: int | None, expected: int) -> float:
    """The same history from the segments, eight at a time."""
    store = open_store(url)
    began, snapshot = time.perf_counter(), Snapshot(store.blobs, Keys(store.find("large").id))
    tables = in_parallel(lambda entry: read_rows(store.blobs, snapshot.keys, entry), snapshot.rank_steps(rank))
    if sum(table.filter(pc.equal(table["node"], NODE)).num_rows for table in tables) != expected:
        raise RuntimeError("the tiles and the segments disagree")
    return time.perf_counter() - began


@contextlib.contextmanager
def _counted() -> Iterator[list[str]]:
    """The key of each read and listing."""
    requests: list[str] = []

    def counting(method: Callable[..., Any]) -> Callable[..., Any]:
        return lambda blobs, key, *rest: requests.append(key) or method(blobs, key, *rest)

    with mock.patch.multiple(
        S3Blobs, **{name: counting(getattr(S3Blobs, name)) for name in ("get", "get_range", "keys")}
    ):
        yield requests
