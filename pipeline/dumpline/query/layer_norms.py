"""The norms of one rank's layers over some steps. However long the run is, it reads a bounded sample."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Literal, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dumpline.model.tensors import is_float
from dumpline.query.cache import Cache
from dumpline.query.objects import read_flows, read_rows
from dumpline.query.parallel import in_parallel
from dumpline.results import sheets
from dumpline.results.records import RankStep
from dumpline.results.segments import FLAGS
from dumpline.results.snapshot import Snapshot

MAX_PAGES, MAX_MEASURED_STEPS = 40, 160
Measure = Literal["activations", "gradients", "weights"]
T = TypeVar("T")

_ROLES: dict[Measure, str] = {"activations": "activation", "gradients": "gradient", "weights": "weight"}
_COLUMNS = ["graph", "node", "op_type", "side", "role", "dtype", "l2", "min", "max"]
_LAYERS = pa.schema([*((name, pa.string()) for name in ("measure", "layer", "node")), ("norm", pa.float64())])
_KEPT: Cache[pa.Table] = Cache(64 << 20, lambda table: 4_096 + table.get_total_buffer_size())


class Norms(NamedTuple):
    measure: Measure
    layers: list[str]
    steps: list[int]
    values: NDArray[np.float64]
    """A row for each step. It is NaN where the step has none, and Inf where the layer was not finite."""
    nodes: NDArray[np.object_] | None = None
    """The tensor that gave each value, if it came from one."""
    order: NDArray[np.int64] | None = None
    """Where in its step each value came."""


class _OfPage(NamedTuple):
    light: pa.Table
    measured: list[RankStep]


def layer_norms(snapshot: Snapshot, rank: int, first: int, last: int) -> tuple[list[Norms], bool]:
    """Also whether steps were left out. Light steps give those of blocks, and other steps those of every layer."""
    pages = snapshot.pages
    numbers = pages.numbers_of(first, last)
    chosen = _spaced(numbers, MAX_PAGES, int)
    is_sampled = len(chosen) < len(numbers)

    def read(number: int) -> _OfPage:
        ref = pages[number]
        light = _KEPT.get((snapshot.blobs, ref.sheet, rank), partial(_light_rows, snapshot, ref.sheet, rank))
        light = sheets.between(light, first, last)
        if not ref.tally.parts or (is_sampled and light.num_rows):
            return _OfPage(light[:1] if is_sampled else light, [])
        steps = sorted(snapshot.page(number).steps.items())
        entries = [ranks[rank] for step, ranks in steps if first <= step <= last and rank in ranks]
        return _OfPage(light, [entry for entry in entries if entry.measured][: 1 if is_sampled else None])

    # A live run keeps replacing its last pages, so they are read while this revision is fresh.
    found = list(in_parallel(read, reversed(chosen)))[::-1]
    light = pa.concat_tables([sheets.BLOCKS.empty_table(), *(page.light for page in found)])
    measured = [entry for page in found for entry in page.measured]
    if light.num_rows:
        return _of_blocks(light, measured), is_sampled
    entries = _spaced(measured, MAX_MEASURED_STEPS, lambda entry: entry.step)
    return _of_tensors(snapshot, entries), is_sampled or len(entries) < len(measured)


def _spaced(items: Sequence[T], most: int, number_of: Callable[[T], int]) -> list[T]:
    """One from each stretch of a power of two, so that a run that grows keeps its sample, and the last."""
    stretch = 1
    while len(kept := {number_of(item) // stretch: item for item in reversed(items)}) >= most:
        stretch *= 2
    return [*reversed(kept.values()), *(item for item in items[-1:] if item not in kept.values())]


def _light_rows(snapshot: Snapshot, sheet: str, rank: int) -> pa.Table:
    rows = sheets.read_sheet(snapshot.blobs, sheet, sheets.BLOCKS)
    return rows.take(np.flatnonzero(rows["rank"].to_numpy() == rank))


def _of_blocks(light: pa.Table, measured: list[RankStep]) -> list[Norms]:
    spelt = light["blocks"][-1].as_py()
    names, light = json.loads(spelt), light.filter(np.asarray(light["blocks"].to_numpy() == spelt))
    totals = {entry.step: own.totals for entry in measured for own in entry.summaries if own.totals}
    found = []
    for measure, column in ("gradients", "gradient_norms"), ("weights", "weight_norms"):
        by_step = dict(zip(light["step"].to_pylist(), light[column].to_pylist(), strict=True))
        by_step |= {step: list(map(float, getattr(own, column))) for step, own in totals.items()}
        if steps := sorted(step for step, norms in by_step.items() if len(norms) == len(names) > 0):
            values = np.nan_to_num(np.array([by_step[step] for step in steps]), nan=np.inf, posinf=np.inf)
            used = np.flatnonzero(values.any(axis=0))
            found.append(Norms(measure, [names[at] for at in used], steps, values[:, used]))  # type: ignore[arg-type]
    return [norms for norms in found if norms.layers]


def _of_tensors(snapshot: Snapshot, entries: list[RankStep]) -> list[Norms]:
    def read(entry: RankStep) -> pa.Table:
        key = snapshot.blobs, snapshot.keys, entry.attempt, entry.step, entry.identity
        return _KEPT.get(key, partial(_largest_of_layers, snapshot, entry))

    tables, found = list(in_parallel(read, entries)), []
    for measure in _ROLES:
        own = {
            entry.step: rows.to_pydict()
            for entry, table in zip(entries, tables, strict=True)
            if (rows := table.filter(np.asarray(table["measure"].to_numpy() == measure))).num_rows
        }
        if layers := {
            name: at for at, name in enumerate(dict.fromkeys(n for rows in own.values() for n in rows["layer"]))
        }:
            shape = len(own), len(layers)
            values, nodes, order = np.full(shape, np.nan), np.full(shape, None), np.zeros(shape, np.int64)
            for at, rows in enumerate(own.values()):
                places = [layers[name] for name in rows["layer"]]
                values[at, places], nodes[at, places], order[at, places] = (
                    rows["norm"],
                    rows["node"],
                    range(len(places)),
                )
            found.append(Norms(measure, list(layers), list(own), values, nodes, order))
    return found


def _largest_of_layers(snapshot: Snapshot, entry: RankStep) -> pa.Table:
    """Each layer's tensor with the largest norm, or its first that is not finite, in the order of execution."""
    rows = read_rows(snapshot.blobs, snapshot.keys, entry, [*_COLUMNS, *FLAGS]).to_pylist()
    flows = read_flows(snapshot.blobs, snapshot.keys, entry.graphs).items()
    scopes = {name: dict(zip(flow.graph.names, flow.graph.scope_names, strict=True)) for name, flow in flows}
    floats = [row for row in rows if is_float(row["dtype"])]
    has_own = any(row["role"] == "weight" and row["op_type"] == "Parameter" for row in floats)
    largest = []
    for measure, role in _ROLES.items():
        layers: dict[str, tuple[float, int, str]] = {}
        for row in (row for row in floats if row["role"] == role):
            is_own = row["op_type"] == "Parameter"
            is_wanted = is_own == has_own if role == "weight" else row["side"] == "output"
            if is_wanted and (norm := _norm_of(row)) is not None:
                layer = _layer_of(row["node"], {} if is_own else scopes.get(row["graph"], {}))
                if norm > layers.get(layer, (-1.0,))[0]:
                    layers[layer] = norm, row["order"], row["node"]
        ordered = sorted(layers.items(), key=lambda pair: pair[1][1])
        largest += [(measure, layer, node, norm) for layer, (norm, _, node) in ordered]
    return pa.Table.from_pylist([dict(zip(_LAYERS.names, row, strict=True)) for row in largest], _LAYERS)


def _norm_of(row: Mapping[str, float | None]) -> float | None:
    """-Inf in an activation is most often a mask. A dump of statistics may have no norm."""
    if row["has_nan"] or row["has_pos_inf"] or (row["has_neg_inf"] and str(row["role"]) != "activation"):
        return np.inf
    extremes = [abs(value) for value in (row["min"], row["max"]) if value is not None]
    return max(extremes, default=None) if row["l2"] is None else row["l2"]


def _layer_of(node: str, scopes: Mapping[str, str]) -> str:
    scope = scopes.get(node) or node.rpartition("/" if "/" in node else ".")[0] or node
    return scope.removeprefix("Gradients/").partition("/Grad_")[0]
