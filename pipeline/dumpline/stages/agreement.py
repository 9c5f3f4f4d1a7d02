"""Comparing one step's tensors across ranks."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dumpline.blobs.contract import Blobs
from dumpline.model.codec import digest
from dumpline.query.objects import read_rows, read_together
from dumpline.query.parallel import in_parallel
from dumpline.results.layout import Keys
from dumpline.results.records import RankStep
from dumpline.results.segments import TENSOR_ID, signatures_of, tensor_ids

_VALUES = ["fingerprint", "min", "max", "mean", "l2"]
_DESCRIBING = ["op_type", "side", "role", "dtype", "count"]


def compare_ranks(blobs: Blobs, keys: Keys, entries: list[RankStep]) -> tuple[dict[str, Any], str]:
    """The columns of the step's agreement, and its pattern."""
    places: dict[str, int] = {}
    layouts: dict[tuple[str, ...], NDArray[np.int64]] = {}
    described: list[pa.Table] = []
    ranks: list[tuple[NDArray[np.int64], NDArray[np.uint64]]] = []
    firsts: dict[tuple[str, ...], RankStep] = {}
    for entry in entries:
        firsts.setdefault(_layout(entry), entry)
    wanted = [*{*TENSOR_ID, *_DESCRIBING}, *_VALUES, "details"]
    tables = in_parallel(lambda entry: read_rows(blobs, keys, entry, wanted), firsts.values())
    for layout, table in zip(firsts, tables, strict=True):
        known = len(places)
        layouts[layout] = np.array([places.setdefault(each, len(places)) for each in tensor_ids(table)], np.int64)
        described.append(table.filter(layouts[layout] >= known).select([*_DESCRIBING, "min", "max", "details"]))
    for group, table in read_together(blobs, keys, entries, _VALUES):
        starts = np.flatnonzero(table["order"].to_numpy() == 0)[1:]
        ranks += zip((layouts[_layout(entry)] for entry in group), np.split(signatures_of(table), starts), strict=True)

    signatures = np.zeros((len(places), len(entries)), np.uint64)
    for column, (rows, values) in enumerate(ranks):
        signatures[rows, column] = values
    first = signatures[np.arange(len(places)), (signatures != 0).argmax(axis=1)]
    groups = [""] * len(places)
    spelled: dict[bytes, str] = {}
    unequal = np.flatnonzero((signatures != first[:, None]).any(axis=1))
    for row, numbers in zip(unequal.tolist(), _leaders(signatures[unequal]), strict=True):
        groups[row] = spelled.get(numbers.tobytes()) or spelled.setdefault(
            numbers.tobytes(), ",".join(map(str, numbers))
        )

    table = pa.concat_tables(described)
    flat = table["min"].to_numpy() == table["max"].to_numpy()  # a null becomes NaN, which equals nothing
    columns = {name: table[name] for name in _DESCRIBING}
    columns |= {"tensor": list(places), "signature": first, "groups": groups, "flat": flat}
    columns["zero"] = flat & (table["max"].to_numpy() == 0)
    details = table["details"].to_pylist()
    sharded = {each: "sharded" in each and json.loads(each).get("sharded") is True for each in set(details) if each}
    columns["sharded"] = [sharded.get(each, False) for each in details]
    differing = [f"{name}={digest(each)}" for name, each in zip(places, groups, strict=True) if each]
    return columns, digest(*differing) if differing else ""


def _layout(entry: RankStep) -> tuple[str, ...]:
    return tuple(summary.layout for summary in entry.summaries)


def _leaders(signatures: NDArray[np.uint64]) -> NDArray[np.int64]:
    """For each cell, the first column of its row that equals it, or -1 where it is unknown."""
    order = np.argsort(signatures, axis=1, kind="stable")
    ordered = np.take_along_axis(signatures, order, axis=1)
    starts = np.where(ordered != np.roll(ordered, 1, axis=1), np.arange(signatures.shape[1]), 0)
    leaders = np.empty_like(order)
    np.put_along_axis(leaders, order, np.take_along_axis(order, np.maximum.accumulate(starts, axis=1), axis=1), axis=1)
    return np.where(signatures == 0, -1, leaders)
