"""A run's segments and graphs, read from its store."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from dumpline.blobs.contract import Blobs
from dumpline.errors import MissingObject
from dumpline.graph.dataflow import Dataflow
from dumpline.query.cache import Cache
from dumpline.results.checks import Check
from dumpline.results.graphs import decode_graph
from dumpline.results.layout import Keys
from dumpline.results.parquet import from_parquet
from dumpline.results.records import RankStep
from dumpline.results.segments import SCHEMA, BatchSegment

_BATCHES: Cache[BatchSegment] = Cache(64 << 20, lambda segment: segment.table.get_total_buffer_size())


def read_rows(blobs: Blobs, keys: Keys, entry: RankStep, columns: Sequence[str] | None = None) -> pa.Table:
    """The measured tensors of one rank's step, with each one's place in execution order as `order`."""
    tables = []
    for part in entry.parts:
        if part.summary and part.summary.rows:
            key = keys.segment(entry.step, entry.rank, part)
            if part.summary.in_batch:
                rows = _rows_in_batch(blobs, key, entry, part.summary.rows)
                tables.append(rows if columns is None else rows.select(columns))
            else:
                tables.append(from_parquet(blobs.get(key), key, columns))
    table = pa.concat_tables(tables) if tables else SCHEMA.empty_table().select(columns or SCHEMA.names)
    return table.append_column("order", pa.array(np.arange(table.num_rows)))


def _rows_in_batch(blobs: Blobs, key: str, entry: RankStep, count: int) -> pa.Table:
    def read() -> BatchSegment:
        return BatchSegment(from_parquet(blobs.get(key), key))

    rows = _BATCHES.get((blobs, key), read).rows(entry.step, entry.rank)
    # A job that ran again can have added rows.
    return rows if rows.num_rows >= count else read().rows(entry.step, entry.rank)


def read_hits(blobs: Blobs, keys: Keys, check: Check) -> pa.Table:
    key = keys.hits(check)
    return from_parquet(blobs.get(key), key)


@lru_cache(maxsize=64)
def read_flow(blobs: Blobs, keys: Keys, content_hash: str) -> Dataflow:
    """Raises MissingObject if the graph's file could not be read. One that could not be parsed has no nodes."""
    key = keys.graph(content_hash)
    return Dataflow(decode_graph(blobs.get(key), key))


def read_flows(blobs: Blobs, keys: Keys, hashes: Mapping[str, str]) -> dict[str, Dataflow]:
    """Those of the named graphs that the store has."""
    flows = {}
    for name, content_hash in hashes.items():
        try:
            flows[name] = read_flow(blobs, keys, content_hash)
        except MissingObject:
            continue
    return flows
