"""A run's curves, its layers' norms and histograms, and its findings, for TensorBoard."""

import contextlib
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from dumpline.blobs.contract import Blobs
from dumpline.blobs.whole_files import whole_file
from dumpline.errors import BadArgument
from dumpline.model.tags import values_of
from dumpline.model.tensors import is_float
from dumpline.query.curves import joined_curves
from dumpline.query.event_files import EventWriter
from dumpline.query.export import Target, in_order
from dumpline.query.narrowing import Request
from dumpline.query.tables import SCHEMAS
from dumpline.results import sheets
from dumpline.results.layout import Keys
from dumpline.results.manifest import Manifest
from dumpline.results.segments import FLAGS
from dumpline.results.snapshot import Snapshot, consistently

FILE_NAME = "events.out.tfevents.dumpline"
"""TensorBoard reads the files that have `tfevents` in their names."""

_CURVES = ("loss", "grad_norm", "lr", "seconds")
_COLUMNS = ("step", "node", "slot", "role", "dtype", "count", "min", "max", "mean", "std", "l2", "histogram")


def export_events(blobs: Blobs, keys: Keys, target: Target, attempt: int | None) -> int:
    """Returns the number of values that were written."""

    def read(whole: Snapshot) -> tuple[Manifest, pa.Table, list[pa.Table]]:
        snapshot = whole.of_attempt(attempt)
        return snapshot.manifest, joined_curves(snapshot), _block_norms(snapshot)

    manifest, curves, blocks = consistently(blobs, keys, read)
    with _opened(target) as file:
        events = EventWriter(file, manifest.updated)
        for row in _dicts(curves.select(["step", *_CURVES])):
            for name in (name for name in _CURVES if row[name] is not None):
                events.scalar(name, row["step"], row[name])
        for row in (row for table in blocks for row in _dicts(table)):
            for role in ("gradient", "weight"):
                for block, norm in zip(json.loads(row["blocks"]), row[f"{role}_norms"], strict=False):
                    events.scalar(f"block_{role}_norm/{block}", row["step"], norm)
        _write_tensors(events, blobs, keys, attempt)
        _write_texts(events, manifest)
        events.flush()
    return events.count


def _opened(target: Target) -> contextlib.AbstractContextManager[BinaryIO]:
    if not isinstance(target, str | os.PathLike):
        return contextlib.nullcontext(target)
    path = Path(target).expanduser()
    if "tfevents" in path.name and not path.is_dir():
        return whole_file(path)
    if path.exists() and not path.is_dir():
        raise BadArgument(f"{path} is a file. For TensorBoard, name a folder, or a file with tfevents in its name.")
    path.mkdir(parents=True, exist_ok=True)
    return whole_file(path / FILE_NAME)


def _dicts(table: pa.Table) -> Iterator[dict[str, Any]]:
    return (row for batch in table.to_batches(4_096) for row in batch.to_pylist())


def _block_norms(snapshot: Snapshot) -> list[pa.Table]:
    """Those of the light steps, each from its lowest rank. A live run soon replaces its last pages."""
    refs = reversed([ref for _, ref in snapshot.pages.where() if ref.sheet])
    return [sheets.joined([sheets.read_sheet(snapshot.blobs, ref.sheet, sheets.BLOCKS)], ["step"]) for ref in refs][
        ::-1
    ]


def _write_tensors(events: EventWriter, blobs: Blobs, keys: Keys, attempt: int | None) -> None:
    """A tensor comes from the lowest rank that has it, since the stages of a pipeline hold different layers."""
    wanted = pc.field("role").isin(["weight", "gradient", "activation"]) & (pc.field("side") == "output")
    request = Request(SCHEMAS["tensors"], (*_COLUMNS, *FLAGS), wanted & (pc.field("count") > 0))
    step, written = None, set[str]()
    for row in (row for table in in_order(blobs, keys, "tensors", request, attempt) for row in _dicts(table)):
        if row["step"] != step:
            step, written = row["step"], set()
        name = f"{row['node']}:{row['slot']}" if row["slot"] else row["node"]
        if (tag := f"{row['role']}/{name}") in written or not is_float(row["dtype"]):
            continue
        written.add(tag)
        norm = math.nan if row["has_nan"] else math.inf if row["has_pos_inf"] or row["has_neg_inf"] else row["l2"]
        if norm is not None:
            events.scalar(f"{row['role']}_norm/{name}", row["step"], norm)
        if row["histogram"] and row["count"] > 1:
            events.histogram(tag, row["step"], **_histogram(row))


def _histogram(row: dict[str, Any]) -> dict[str, object]:
    """A bucket reaches from the limit before it to its own, so a gap between two bins needs an empty one."""
    limits, counts = list[float](), list[int]()
    for low, high, count in ((one["low"], one["high"], one["count"]) for one in row["histogram"]):
        if limits and limits[-1] < low:
            limits, counts = [*limits, low], [*counts, 0]
        limits.append(min(high, row["max"]))
        counts.append(count)
    total, mean, deviation = sum(counts), row["mean"], row["std"]
    sums = {"num": total, "sum": total * mean, "sum_squares": total * (mean * mean + deviation * deviation)}
    return {"min": row["min"], "max": row["max"], "bucket_limit": limits, "bucket": counts, **sums}


def _write_texts(events: EventWriter, manifest: Manifest) -> None:
    for position, finding in enumerate(manifest.findings):
        title = f"{finding.severity.capitalize()} at rank {finding.rank}, step {finding.step}: {finding.summary}"
        facts = {"node": finding.node, "source": finding.source, "try": finding.evidence.get("advice")}
        lines = [title, *(f"{name}: {fact}" for name, fact in facts.items() if fact)]
        events.text(f"findings/{position}_{finding.kind}", finding.step, lines)
    if manifest.tags:
        events.text("tags", 0, [f"{key}={value}" for key, value in values_of(manifest.tags).items()])
