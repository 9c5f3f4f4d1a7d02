"""Weights and optimizer state as a step read them. Their own rows show them after its update."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from dumpline.graph.dataflow import Dataflow
from dumpline.graph.model import PARAMETER
from dumpline.model.tensors import STATE_ROLES
from dumpline.query.objects import read_rows
from dumpline.results.records import RankStep
from dumpline.results.snapshot import Snapshot
from dumpline.results.tiles import non_finite

_PLACE = ("graph", "node", "side", "slot", "occurrence")
COLUMNS = (*_PLACE, "role")
"""Those that the rows must have, besides the flags for NaN and Inf."""


@dataclass(slots=True)
class Versions:
    """Places in a table of rows."""

    read: int | None = None
    """None if nothing shows what was read, and the step left it non-finite."""
    updated: list[int] = field(default_factory=list)


def weight_versions(
    snapshot: Snapshot, entry: RankStep, rows: pa.Table, flows: Mapping[str, Dataflow]
) -> tuple[pa.Table, dict[str, Versions]]:
    """The step's rows followed by any that are needed of the step before, and the versions of what it updates.

    What was read is the first reader's row for it, else its own row of the step before. With neither, a weight that
    ends the step finite stands for itself.
    """
    versions = _in_step(rows, flows)
    if unseen := [name for name, weight in versions.items() if weight.read is None]:
        before = _left_before(snapshot, entry, unseen, rows)
        for place, name in enumerate(before["node"].to_pylist(), rows.num_rows):
            versions[name].read = place
        rows = pa.concat_tables([rows, before])
    is_non_finite = non_finite(rows).to_numpy()
    for weight in versions.values():
        if weight.read is None and not is_non_finite[weight.updated[0]]:
            weight.read = weight.updated[0]
    return rows, versions


def _in_step(rows: pa.Table, flows: Mapping[str, Dataflow]) -> dict[str, Versions]:
    lasting = pc.indices_nonzero(pc.is_in(rows["role"], pa.array(STATE_ROLES)).combine_chunks())
    written = {name: _written(flow) for name, flow in flows.items()} if len(lasting) else {}
    versions: dict[str, Versions] = {}
    read: dict[str, int] = {}
    columns = (column.to_pylist() for column in rows.select(_PLACE).take(lasting).columns)
    for place, graph_name, name, side, slot, occurrence in zip(lasting.to_pylist(), *columns, strict=True):
        if not (flow := flows.get(graph_name)) or (node := flow.graph.locate(name, occurrence)[0]) is None:
            continue
        graph = flow.graph
        if node in written[graph_name]:
            versions.setdefault(name, Versions()).updated.append(place)
        elif graph.kinds[node] == PARAMETER:  # of a graph that only reads it
            read.setdefault(name, place)
        # An update's inputs are saved after it has run.
        elif side == "input" and slot < len(graph.inputs[node]) and slot not in flow.updates.get(node, ()):
            sources = flow.sources(graph.inputs[node][slot])
            if len(sources) == 1 and graph.kinds[sources[0][0]] == PARAMETER:
                read.setdefault(graph.names[sources[0][0]], place)
    for name, weight in versions.items():
        weight.read = read.get(name)
    return versions


def _written(flow: Dataflow) -> set[int]:
    """A recording measures every weight at the end of the step, even one that no optimizer holds."""
    graph = flow.graph
    updated = {node for slots in flow.updates.values() for node in slots.values() if graph.kinds[node] == PARAMETER}
    return updated | {
        node for node, role in enumerate(graph.roles) if role == "weight" and graph.kinds[node] == PARAMETER
    }


def _left_before(snapshot: Snapshot, entry: RankStep, names: Collection[str], like: pa.Table) -> pa.Table:
    """A restart loads its weights from a checkpoint, so another attempt's step says nothing of them."""
    for before in snapshot.ranks_at(entry.step - 1) if entry.step else ():
        if (before.rank, before.attempt) == (entry.rank, entry.attempt):
            rows = read_rows(
                snapshot.blobs, snapshot.keys, before, [name for name in like.column_names if name != "order"]
            )
            return rows.filter(pc.is_in(rows["node"], pa.array(names, pa.string())))
    return like.slice(0, 0)
