"""Nodes' tensors over a run's steps."""

import itertools
from collections.abc import Iterator, Sequence

import pyarrow as pa

from dumpline.errors import BadArgument, NodeNotFound
from dumpline.model.names import choose, choose_one
from dumpline.model.spans import describe, to_spans
from dumpline.query import rollup as rollups
from dumpline.query.lanes import Lanes, gathered
from dumpline.query.marks import marked_by_key
from dumpline.query.patterns import within
from dumpline.query.rows import in_order, public
from dumpline.query.thinning import thinned
from dumpline.results.snapshot import Snapshot

MAX_NODES = 1_000
LOSS = "loss"
MAX_SEARCHED, MAX_LOSS_STEPS = 65_536, 64


def history_of(
    snapshot: Snapshot,
    wanted: str | Sequence[str],
    rank: int | None,
    scope: bool = False,
    rollup: bool = False,
    points: int | None = None,
) -> pa.Table:
    """By step, rank and execution order. It follows a node through a recompile that renumbers it."""
    wanted = [wanted] if isinstance(wanted, str) else list(wanted)
    if not 0 < len(wanted) <= MAX_NODES:
        raise BadArgument(f"Name from 1 to {MAX_NODES:,} nodes, not {len(wanted):,}.")
    if rollup and rank is not None:
        raise BadArgument("A rollup is of all ranks, so it takes no rank.")
    lanes = Lanes(snapshot, "rows", rank)
    if rollup:
        table = _rollup(snapshot, lanes, wanted, scope)
        return (table if points is None else thinned(table, points)).drop_columns("key")
    names = lanes.names(() if scope else wanted)
    if not names.num_rows and rank is not None and (ranks := snapshot.ranks):
        raise NodeNotFound(f"Rank {rank} has no tensors. The run has {describe('rank', to_spans(ranks))}.")
    keys = _keys(snapshot, names, wanted, scope)
    table = in_order(gathered("rows", lanes.rows(keys)))
    if not table.num_rows:  # a tile still has the names of its stale cells
        raise NodeNotFound(f"No node matches {wanted[0]!r}.")
    return marked_by_key(snapshot, public(table if points is None else thinned(table, points)), keys, rank)


def _rollup(snapshot: Snapshot, lanes: Lanes, wanted: list[str], scope: bool) -> pa.Table:
    """A run with one block of ranks stores none, since the block's own tiles are read as quickly."""
    stored = Lanes(snapshot, "rollup")
    if not stored.stored:
        return rollups.rollup_of(lanes.rows(_keys(snapshot, lanes.names(), wanted, scope)))
    keys = _keys(snapshot, (lanes if stored.loose else stored).names(), wanted, scope)

    def tables() -> Iterator[pa.Table]:
        yield from stored.tiled(keys)
        if stored.loose:
            yield rollups.rollup_of(lanes.rows(keys, pa.array([cell.step for cell in stored.loose])))

    return rollups.in_order(gathered("rollup", tables()))


def _keys(snapshot: Snapshot, names: pa.Table, wanted: list[str], scope: bool) -> pa.Array:
    if scope:
        found = [names.filter(within(names["node"], each))["key"] for each in wanted]
        if missed := [name for name, keys in zip(wanted, found, strict=True) if not len(keys)]:
            raise NodeNotFound(f"No tensor lies in the scope {missed[0]!r}. Give its name from the start.")
        return pa.chunked_array([chunk for each in found for chunk in each.chunks]).unique()
    # A name that two compilations give to different nodes means the earlier's.
    keys = dict(zip(*(names[name].to_pylist()[::-1] for name in ("node", "key")), strict=True))
    keys = dict(reversed(keys.items()))

    def keys_of(name: str) -> set[str]:
        is_loss = name.strip().lower() == LOSS and not any(node.rpartition("/")[2] == name for node in keys)
        if is_loss and (losses := _loss_keys(snapshot).intersection(names["key"].to_pylist())):
            return losses
        fitting = {keys[each] for each in choose(name, keys)}
        return fitting if len(fitting) == 1 else {keys[choose_one(name, keys)]}

    return pa.array(set[str]().union(*map(keys_of, wanted)))


def _loss_keys(snapshot: Snapshot) -> set[str]:
    """As the first steps have them. In a pipeline only the last ranks have a loss."""
    points = (entry.loss_point for entry in itertools.islice(snapshot.rank_steps(), MAX_SEARCHED))
    return {key for point in itertools.islice(filter(None, points), MAX_LOSS_STEPS) for key in point.loss_keys}
