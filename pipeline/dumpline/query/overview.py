"""A line for each rank's step, without reading its tensors."""

import pyarrow as pa

from dumpline.query.lanes import Lanes, Stored
from dumpline.query.parallel import in_parallel
from dumpline.results.snapshot import Snapshot

SCHEMA = pa.schema([("step", pa.int64()), ("rank", pa.int32()), ("tensors", pa.int64()), ("non_finite", pa.int64())])


def overview_of(snapshot: Snapshot) -> pa.Table:
    """By step and rank: how many tensors there are, and how many of them hold NaN or Inf."""
    lanes = Lanes(snapshot, "rows")
    loose = [
        {"step": cell.step, "rank": cell.rank, "tensors": cell.rows, "non_finite": cell.entries[0].non_finite}
        for cell in lanes.loose
    ]
    tiled = (each.select(SCHEMA.names) for each in in_parallel(Stored.summary, lanes.stored))
    table = pa.concat_tables([pa.Table.from_pylist(loose, SCHEMA), *tiled])
    return table.sort_by([("step", "ascending"), ("rank", "ascending")])
