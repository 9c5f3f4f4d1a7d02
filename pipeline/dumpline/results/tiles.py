"""A tile's objects: its rows in leaves, sorted by name; the names with the leaf of each; and a summary of each cell."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dumpline.errors import StoreError
from dumpline.model.codec import digest
from dumpline.results.parquet import to_parquet
from dumpline.results.segments import COUNTS, FLAGS, SCHEMA, VALUES
from dumpline.results.tiling import BLOCK_RANKS, Kind, Tile

NAMES_OBJECT, SUMMARY_OBJECT = "names.parquet", "summary.parquet"
BOUNDED = (*COUNTS, *VALUES, *FLAGS)
"""The columns whose least and greatest value a summary has for each cell."""

ROWS = SCHEMA.append(pa.field("order", pa.int64()))
MARKS = pa.schema(
    [
        *(ROWS.field(name) for name in ("rank", "step", "order", "node", "key")),
        *((name, pa.string()) for name in ("watchpoint", "group")),
    ]
)
ROLLUP = pa.schema(
    [
        *(ROWS.field(name) for name in ("step", "order", "graph", "node", "key", "op_type", "side", "slot")),
        *(ROWS.field(name) for name in ("occurrence", "role", "dtype")),
        *((name, pa.int64()) for name in ("ranks", "non_finite_ranks", *COUNTS)),
        *((f"{name}_{part}", pa.float64()) for name in VALUES for part in ("low", "mean", "high")),
    ]
)
SCHEMAS: dict[Kind, pa.Schema] = {"rows": ROWS, "hits": MARKS, "rollup": ROLLUP}
NAMES = pa.schema(
    [
        *((name, pa.string()) for name in ("key", "node")),
        *((name, pa.int64()) for name in ("step", "ranks", "rows", "leaf")),
        ("digest", pa.string()),
    ]
)
"""`step` is the first that has the name, and `ranks` has a bit for each of the block's that does."""
LEAF_GROUP_ROWS = 2_048
"""A history decodes only the row groups that it needs. This many cost 2% more bytes than one group for a whole leaf."""
_VARYING = ("fingerprint", "path", "histogram_counts")


def leaf_name(number: int) -> str:
    return f"{number}.parquet"


def encode_table(table: pa.Table, group_rows: int | None = None) -> bytes:
    floats = [each.name for each in table.schema if pa.types.is_floating(each.type)]
    repeating = [name for name in table.column_names if name not in (*floats, *_VARYING)]
    return to_parquet(table, repeating=repeating, group_rows=group_rows)


def checked_leaf(data: bytes, key: str, expected: str) -> bytes:
    if digest(data) != expected:
        raise StoreError(f"{key} in the store is damaged: it is not what was written.")
    return data


def names_of(table: pa.Table, leaf: int = 0, leaf_digest: str = "") -> pa.Table:
    """By key."""
    ranks = table["rank"].to_numpy() if "rank" in table.column_names else np.zeros(table.num_rows, np.int64)
    bits = table.select(["key", "node", "step"]).append_column("bit", [1 << ranks.astype(np.int64) % BLOCK_RANKS])
    each_rank = bits.group_by(["key", "node", "bit"], use_threads=False).aggregate([("step", "min"), ("step", "count")])
    totals = [("step_min", "min"), ("bit", "sum"), ("step_count", "sum")]
    names = each_rank.group_by(["key", "node"], use_threads=False).aggregate(totals).sort_by("key")
    columns = names.select(["key", "node", *(f"{name}_{how}" for name, how in totals)]).columns
    return pa.table([*columns, *(pa.repeat(each, names.num_rows) for each in (leaf, leaf_digest))], schema=NAMES)


def summary_of(rows: pa.Table) -> pa.Table:
    """A row for each cell: its `step`, `rank`, `tensors` and `non_finite`, and for example `l2_min` and `l2_max`."""
    table = rows.select(["step", "rank", *BOUNDED]).append_column("is_non_finite", non_finite(rows).cast(pa.int64()))
    totals = [("step", "count"), ("is_non_finite", "sum"), *((name, how) for name in BOUNDED for how in ("min", "max"))]
    summary = table.group_by(["step", "rank"], use_threads=False).aggregate(totals)
    return summary.rename_columns({"step_count": "tensors", "is_non_finite_sum": "non_finite"})


def non_finite(rows: pa.Table) -> pa.ChunkedArray:
    nan, above, below = (rows[name].fill_null(False) for name in FLAGS)
    return pc.or_(nan, pc.or_(above, below))


def current(table: pa.Table, tile: Tile) -> pa.Table:
    """Without the rows of the tile's stale cells."""
    if not tile.stale:
        return table
    steps, gone = table["step"].to_numpy(), np.zeros(table.num_rows, bool)
    for step, rank in tile.stale:
        gone |= (steps == step) & (rank < 0 or table["rank"].to_numpy() == rank)
    return table.filter(~gone)
