"""What the tensors of one rank's step say of each node and scope of a graph."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dumpline.graph.dataflow import Dataflow
from dumpline.graph.index import GraphIndex
from dumpline.graph.model import PARAMETER
from dumpline.query import weight_versions
from dumpline.query.marks import marked
from dumpline.query.objects import read_rows
from dumpline.results.records import RankStep
from dumpline.results.segments import FLAGS, VALUES
from dumpline.results.snapshot import Snapshot
from dumpline.results.tiles import non_finite

_COLUMNS = ["rank", "step", *weight_versions.COLUMNS, "count", "zero_count", *VALUES, *FLAGS]
_COUNTS = 4


@dataclass(frozen=True, slots=True)
class BoxStatistics:
    """Of a node's outputs, or its inputs where only those were dumped. A scope has those of all nodes below it.

    A weight counts as the step read it.
    """

    tensors: int
    non_finite: int
    """Tensors that hold NaN or Inf."""
    hits: int
    """Tensors that hit a watchpoint, on either side."""
    non_finite_after_update: int
    """Weights and optimizer state that the step left with NaN or Inf, and is not known to have read so."""
    min: float | None
    """The lowest of any tensor. The others are the highest."""
    max: float | None
    abs_mean: float | None
    std: float | None
    l2: float | None
    zero_percentage: float | None


def figures_of(
    snapshot: Snapshot, entry: RankStep, index: GraphIndex, flows: Mapping[str, Dataflow]
) -> NDArray[np.float64]:
    """A row for each box, numbered as in `graph.links`. The minimum is negated, so that all join alike."""
    graph, tree = index.graph, index.tree
    stored = read_rows(snapshot.blobs, snapshot.keys, entry, _COLUMNS)
    rows = marked(snapshot, stored)

    def node_of(graph_name: str, name: str, occurrence: int) -> int:
        node = graph.locate(name, occurrence)[0]
        # Operators of two graphs can share a name. A weight is the same in all.
        return node if node is not None and (graph_name == index.name or graph.kinds[node] == PARAMETER) else -1

    nodes = np.fromiter(map(node_of, *(rows[name].to_pylist() for name in ("graph", "node", "occurrence"))), np.int64)
    outputs = _floats(pc.equal(rows["side"], "output")) > 0
    shown = (nodes >= 0) & (outputs | ~np.isin(nodes, nodes[outputs]))
    hit = (nodes >= 0) & (_floats(pc.list_value_length(rows["hits"])) > 0)

    extended, versions = weight_versions.weight_versions(snapshot, entry, stored, flows)
    is_non_finite, after_update = _floats(non_finite(extended)) > 0, np.zeros(len(nodes), bool)
    places = np.arange(len(nodes))
    for weight in versions.values():
        if weight.read is None:
            shown[weight.updated] = False
        else:
            places[weight.updated] = weight.read
        after_update[weight.updated] = is_non_finite[weight.updated] & (
            weight.read is None or not is_non_finite[weight.read]
        )
    read = extended.take(places)
    with np.errstate(invalid="ignore"):
        zeros = 100 * _floats(read["zero_count"]) / _floats(read["count"])
    peaks = [-_floats(read["min"]), *(_floats(read[name]) for name in ("max", "abs_mean", "std", "l2")), zeros]
    own = np.column_stack([shown, shown & is_non_finite[places], hit, after_update, *np.where(shown, peaks, np.nan)])

    figures = np.full((len(graph) + len(tree.names), own.shape[1]), np.nan)
    figures[:, :_COUNTS] = 0
    own, nodes = own[nodes >= 0], nodes[nodes >= 0]
    _join(figures, nodes, own)
    parents = np.array([tree.spans[tree.hierarchy.parents.get(name, "")][0] for name in tree.names])
    scopes = tree.homes[nodes]
    while len(scopes):
        _join(figures, scopes + len(graph), own)
        own, scopes = own[scopes > 0], parents[scopes[scopes > 0]]
    return figures


def statistics_of(figures: NDArray[np.float64]) -> BoxStatistics | None:
    """From one box's row. None if nothing in it was dumped."""
    tensors, non_finite_count, hits, after_update = map(int, figures[:_COUNTS])
    negated, *peaks = figures[_COUNTS:].tolist()
    low, high, abs_mean, std, l2, zeros = (None if each != each else each for each in (-negated, *peaks))
    found = BoxStatistics(tensors, non_finite_count, hits, after_update, low, high, abs_mean, std, l2, zeros)
    return found if tensors or after_update else None


def statistics_of_all(figures: NDArray[np.float64]) -> BoxStatistics | None:
    """From the rows of several boxes."""
    return statistics_of(np.concatenate([figures[:, :_COUNTS].sum(axis=0), np.fmax.reduce(figures[:, _COUNTS:])]))


def _join(figures: NDArray[np.float64], boxes: NDArray[np.int64], own: NDArray[np.float64]) -> None:
    for column in range(own.shape[1]):
        (np.add if column < _COUNTS else np.fmax).at(figures[:, column], boxes, own[:, column])


def _floats(column: pa.ChunkedArray) -> NDArray[np.float64]:
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy())
