"""Agreements: for one step, which ranks hold equal values of each tensor."""

import pyarrow as pa

from dumpline.results.parquet import to_parquet

SCHEMA = pa.schema(
    [
        ("tensor", pa.string()),  # the same on every rank and at every step
        ("op_type", pa.string()),
        ("side", pa.string()),
        ("role", pa.string()),
        ("dtype", pa.string()),
        ("count", pa.int64()),
        ("flat", pa.bool_()),  # whether all of its values are the same
        ("zero", pa.bool_()),
        ("sharded", pa.bool_()),  # whether the dump says that ranks hold different parts of it
        ("signature", pa.uint64()),  # of its values on the lowest rank that has it
        ("groups", pa.string()),  # a number per rank, equal where the values are and -1 where unknown; "" if all agree
    ]
)


def encode_agreement(columns: dict[str, object], ranks: list[int]) -> bytes:
    schema = SCHEMA.with_metadata({"ranks": ",".join(map(str, ranks))})
    return to_parquet(pa.table(columns, schema=schema), repeating=["op_type", "side", "role", "dtype", "groups"])


def ranks_of(agreement: pa.Table) -> list[int]:
    return [int(rank) for rank in agreement.schema.metadata[b"ranks"].split(b",")]
