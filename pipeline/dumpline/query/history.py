"""One node's tensors over a run's steps."""

import pyarrow as pa
import pyarrow.compute as pc

from dumpline.errors import NodeNotFound
from dumpline.model.names import choose, choose_one
from dumpline.model.spans import describe, to_spans
from dumpline.query.hits import marked
from dumpline.query.objects import read_rows
from dumpline.query.rows import joined, public
from dumpline.results.records import RankStep
from dumpline.results.snapshot import Snapshot


def history_of(snapshot: Snapshot, node: str, rank: int | None) -> pa.Table:
    """By step, rank and execution order. It follows the node through a recompile that renumbers it."""
    entries = list(snapshot.rank_steps(rank))
    if not entries and rank is not None and (ranks := snapshot.catalog.ranks):
        raise NodeNotFound(f"Rank {rank} has no tensors. The run has {describe('rank', to_spans(ranks))}.")
    key = _key_of(snapshot, entries, node)
    tables = (read_rows(snapshot.blobs, snapshot.keys, entry) for entry in entries)
    return marked(snapshot, public(joined(table.filter(pc.equal(table["key"], key)) for table in tables)))


def _key_of(snapshot: Snapshot, entries: list[RankStep], wanted: str) -> str:
    """A name that two compilations give to different nodes means the earlier's."""
    keys: dict[str, str] = {}
    for entry in {tuple(summary.layout for summary in each.summaries): each for each in entries}.values():
        table = read_rows(snapshot.blobs, snapshot.keys, entry, ["node", "key"])
        keys = dict(zip(table["node"].to_pylist(), table["key"].to_pylist(), strict=True)) | keys
    if len({keys[name] for name in choose(wanted, keys)}) == 1:
        return keys[choose(wanted, keys)[0]]
    return keys[choose_one(wanted, keys)]
