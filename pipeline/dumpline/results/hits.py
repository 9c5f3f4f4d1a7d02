"""Hits: what one check found. A row is a threshold that a tensor crossed, or a tensor that could not be checked."""

import pyarrow as pa

from dumpline.results.parquet import to_parquet
from dumpline.results.segments import IDENTITY
from dumpline.results.segments import SCHEMA as SEGMENT

PLACE = ("rank", "step", "order", *IDENTITY)
_SHARED = [
    *((name, pa.string()) for name in ("watchpoint", "condition", "severity")),
    *(pa.field(name, pa.int64()) if name == "order" else SEGMENT.field(name) for name in PLACE),
    ("previous_step", pa.int64()),
]
HITS = pa.schema([*_SHARED, ("parameter", pa.string()), ("threshold", pa.float64()), ("actual", pa.float64())])
"""`previous_step` is what a change was measured from."""
UNCHECKED = pa.schema([*_SHARED, ("code", pa.int64()), ("reason", pa.string())])
"""A row with no node stands for all that the watchpoint selects in a rank's step."""
SCHEMA = pa.unify_schemas([HITS, UNCHECKED])


def encode_hits(hits: pa.Table, unchecked: pa.Table) -> bytes:
    table = pa.concat_tables([hits, unchecked], promote_options="default")
    return to_parquet(table, repeating=[name for name in SCHEMA.names if name not in ("order", "actual", "threshold")])
