"""A run's segments and graphs, read from its store."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from dumpline.blobs.contract import Blobs
from dumpline.errors import MissingObject
from dumpline.graph.dataflow import Dataflow
from dumpline.query.cache import Cache
from dumpline.query.parallel import in_parallel
from dumpline.results.checks import Check
from dumpline.results.graphs import decode_graph
from dumpline.results.layout import Keys
from dumpline.results.parquet import from_parquet
from dumpline.results.records import RankStep
from dumpline.results.segments import SCHEMA, BatchSegment

_STORED: Cache[bytes] = Cache(24 << 20, len)
_DECODED: Cache[BatchSegment] = Cache(40 << 20, lambda segment: segment.table.get_total_buffer_size())


def read_rows(blobs: Blobs, keys: Keys, entry: RankStep, columns: Sequence[str] | None = None) -> pa.Table:
    """The measured tensors of one rank's step, with each one's place in execution order as `order`."""
    tables = []
    for part in entry.parts:
        if part.summary and part.summary.rows:
            key = keys.segment(entry.step, entry.rank, part)
            if part.summary.in_batch:
                rows = _batch(blobs, key, columns, [(entry, part.summary.rows)]).rows(entry.step, entry.rank)
                tables.append(rows.select(columns or SCHEMA.names))
            else:
                tables.append(from_parquet(blobs.get(key), key, columns))
    table = pa.concat_tables(tables) if tables else SCHEMA.empty_table().select(columns or SCHEMA.names)
    return table.append_column("order", pa.array(np.arange(table.num_rows)))


def read_together(
    blobs: Blobs, keys: Keys, entries: Iterable[RankStep], columns: Sequence[str] | None = None
) -> Iterator[tuple[list[RankStep], pa.Table]]:
    """As `read_rows`, in order and several at a time. Neighbours from one batch come in one table."""

    def batch_of(entry: RankStep) -> object:
        [part, *others] = entry.parts
        is_batched = not others and part.summary and part.summary.in_batch and part.summary.rows
        return part.batch if is_batched else id(entry)

    def fetch(group: list[RankStep]) -> tuple[list[RankStep], pa.Table | None]:
        """A batch is decoded by the caller's thread, since each thread's allocator would keep what it had needed."""
        if not isinstance(batch_of(group[0]), str):
            return group, read_rows(blobs, keys, group[0], columns)
        _stored(blobs, keys.batch_segment(group[0].parts[0].batch))
        return group, None

    for group, table in in_parallel(fetch, (list(group) for _, group in itertools.groupby(entries, batch_of))):
        if table is None:
            key = keys.batch_segment(group[0].parts[0].batch)
            batch = _batch(blobs, key, columns, [(entry, entry.rows) for entry in group])
            starts, stops = np.array([batch.span(entry.step, entry.rank) for entry in group]).T
            order = np.concatenate([np.arange(size) for size in stops - starts])
            table = batch.table.select(columns or SCHEMA.names).take(np.repeat(starts, stops - starts) + order)
            table = table.append_column("order", pa.array(order))
        yield group, table


def _batch(blobs: Blobs, key: str, columns: Sequence[str] | None, counts: list[tuple[RankStep, int]]) -> BatchSegment:
    """With at least that many rows of each step. A job that ran again can have added some since it was cached."""
    wanted = tuple(sorted({"step", "rank", *(columns or SCHEMA.names)}))
    batch = _DECODED.get((blobs, key, wanted), lambda: BatchSegment(from_parquet(_stored(blobs, key), key, wanted)))
    is_whole = all(len(range(*batch.span(entry.step, entry.rank))) >= count for entry, count in counts)
    return batch if is_whole else BatchSegment(from_parquet(blobs.get(key), key, wanted))


def _stored(blobs: Blobs, key: str) -> bytes:
    return _STORED.get((blobs, key), lambda: blobs.get(key))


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
