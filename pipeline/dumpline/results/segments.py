"""Segments: the statistics of one part of a rank's step, a row per tensor in execution order."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dumpline import kernel
from dumpline.model.codec import digest
from dumpline.model.tensors import NAN, NEG_INF, POS_INF, Identity, Reported
from dumpline.results.parquet import to_parquet

IDENTITY = Identity._fields
TENSOR_ID = ("key", "side", "slot", "occurrence")
"""The columns by which a tensor is known again on another rank or at another step."""
COUNTS = ("count", "nan_count", "pos_inf_count", "neg_inf_count", "zero_count", "negative_count")
VALUES = ("min", "max", "mean", "abs_mean", "std", "l2")
FLAGS = {"has_nan": NAN, "has_pos_inf": POS_INF, "has_neg_inf": NEG_INF}

SCHEMA = pa.schema(
    [
        ("rank", pa.int32()),
        ("step", pa.int64()),
        *((name, pa.int32() if name in ("slot", "occurrence") else pa.string()) for name in IDENTITY),
        ("dtype", pa.string()),
        ("shape", pa.list_(pa.int64())),
        *((name, pa.int64()) for name in COUNTS),
        *((name, pa.float64()) for name in VALUES),
        ("fingerprint", pa.uint64()),
        *((name, pa.bool_()) for name in FLAGS),
        ("histogram_bins", pa.list_(pa.int16())),
        ("histogram_counts", pa.list_(pa.uint32())),
        ("path", pa.string()),
        ("details", pa.string()),
    ]
)
_REPEATING = ["rank", "step", "graph", "op_type", "side", "slot", "role", "dtype", *COUNTS[:4], "details"]
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_REPORTED = {each.name for each in fields(Reported)}

Row = tuple[Identity, str, str, tuple[int, ...], bytes | Reported, str | None]
"""A tensor's identity, path, dtype and shape, the kernel's measurement or the framework's, and its details."""


class BatchSegment:
    """The segments of a batch's members, one after another."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table
        steps, ranks = table["step"].to_numpy(), table["rank"].to_numpy()
        starts = np.flatnonzero(np.diff(steps, prepend=-1) | np.diff(ranks, prepend=-1))
        places = zip(steps[starts].tolist(), ranks[starts].tolist(), strict=True)
        self._slices = dict(zip(places, itertools.pairwise([*starts.tolist(), len(steps)]), strict=True))

    def rows(self, step: int, rank: int) -> pa.Table:
        """A copy, since a slice would have the buffers of the whole batch, and its digest with them."""
        return self.table.take(np.arange(*self.span(step, rank)))

    def span(self, step: int, rank: int) -> tuple[int, int]:
        return self._slices.get((step, rank), (0, 0))


def build_segment(rank: int, step: int, rows: Sequence[Row]) -> pa.Table:
    identities, paths, dtypes, shapes, results, details = zip(*rows, strict=True)
    columns: dict[str, Any] = dict(zip(IDENTITY, zip(*identities, strict=True), strict=True))
    columns |= {"rank": np.full(len(rows), rank, np.int32), "step": np.full(len(rows), step, np.int64)}
    columns |= {"dtype": dtypes, "shape": shapes, "path": paths, "details": details}
    reported = [each for each in results if type(each) is not bytes]
    if not reported:
        columns |= _measured(results)
    elif len(reported) == len(rows):
        columns |= _reported(reported)
    else:
        measured, told = _measured([each for each in results if type(each) is bytes]), _reported(reported)
        order = np.argsort(np.argsort([type(each) is not bytes for each in results], kind="stable"))
        columns |= {name: pa.concat_arrays([measured[name], told[name]]).take(order) for name in measured}
    return pa.table([pa.array(columns[each.name], each.type) for each in SCHEMA], schema=SCHEMA)


def segment_of_columns(rank: int, step: int, given: Mapping[str, Any]) -> pa.Table:
    size = len(given["node"])
    columns = {**given, "rank": np.full(size, rank, np.int32), "step": np.full(size, step, np.int64)}
    return pa.table(
        [
            pa.array(columns[each.name], each.type) if each.name in columns else pa.nulls(size, each.type)
            for each in SCHEMA
        ],
        schema=SCHEMA,
    )


def encode_segment(table: pa.Table) -> bytes:
    return to_parquet(table, repeating=_REPEATING)


def non_finite_kinds(table: pa.Table) -> NDArray[np.int8]:
    """For each row, the kinds of non-finite value that it is known to hold, as bits."""
    kinds = np.zeros(table.num_rows, np.int8)
    for name, bit in FLAGS.items():
        kinds[table[name].to_numpy().astype(bool)] |= bit
    return kinds


def has_values(table: pa.Table) -> NDArray[np.bool_]:
    """For each row, whether the dump holds its values. Only what the kernel has measured has a histogram."""
    measured, filed = (np.asarray(table[name].is_valid()) for name in ("histogram_bins", "path"))
    kept: NDArray[np.bool_] = measured & filed
    return kept


def tensor_ids(table: pa.Table) -> list[str]:
    """Names that are the same on every rank and step. Two graphs of one launch may share a key, hence the count."""
    seen: Counter[tuple[object, ...]] = Counter()
    ids = []
    for identity in zip(*(table[name].to_pylist() for name in TENSOR_ID), strict=True):
        ids.append("|".join(map(str, (*identity, seen[identity]))))
        seen[identity] += 1
    return ids


def signatures_of(table: pa.Table) -> NDArray[np.uint64]:
    """The fingerprint or, where a row has none, a mix of its statistics. Zero where it has neither."""
    mixed = np.zeros(table.num_rows, np.uint64)
    if table["fingerprint"].null_count:
        for name in ("min", "max", "mean", "l2"):
            bits = (table[name].fill_null(0.0).to_numpy() + 0.0).view(np.uint64)
            mixed = (mixed ^ bits ^ bits >> np.uint64(32)) * _MIXER + table[name].is_valid().to_numpy()
    fingerprints = table["fingerprint"].fill_null(0).to_numpy()
    return np.where(fingerprints == 0, mixed, fingerprints)


def layout_digest(table: pa.Table) -> str:
    pieces = (each for name in IDENTITY for each in table[name].chunk(0).buffers()[1:])
    return digest(table.num_rows, *(each.to_pybytes() for each in pieces))


def _measured(measurements: Sequence[bytes]) -> dict[str, pa.Array]:
    found = kernel.columns(measurements)
    columns = {name: pa.array(found[name]) for name in (*COUNTS, "fingerprint")}
    columns |= {name: pa.array(found[name], mask=~np.isfinite(found[name])) for name in VALUES}
    columns |= {name: pa.array(found[f"{name[4:]}_count"] > 0) for name in FLAGS}
    for name in ("histogram_bins", "histogram_counts"):
        columns[name] = pa.ListArray.from_arrays(found["histogram_offsets"], found[name])
    return columns


def _reported(reported: Sequence[Reported]) -> dict[str, pa.Array]:
    columns = {}
    for name in (*COUNTS, *VALUES, "fingerprint", *FLAGS, "histogram_bins", "histogram_counts"):
        kind = SCHEMA.field(name).type
        told = name in _REPORTED
        columns[name] = (
            pa.array([getattr(each, name) for each in reported], kind) if told else pa.nulls(len(reported), kind)
        )
    return columns
