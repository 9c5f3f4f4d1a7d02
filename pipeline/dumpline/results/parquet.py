"""Tables to and from Parquet bytes, with the settings that keep statistics small."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from dumpline.errors import StoreError


def to_parquet(table: pa.Table, *, repeating: Sequence[str]) -> bytes:
    """`repeating` names the columns that have few distinct values."""
    sink = pa.BufferOutputStream()
    pq.write_table(
        table,
        sink,
        compression="zstd",
        use_dictionary=list(repeating),
        use_byte_stream_split=[field.name for field in table.schema if pa.types.is_floating(field.type)],
        write_statistics=False,
        write_page_checksum=True,
    )
    data: bytes = sink.getvalue().to_pybytes()
    return data


def from_parquet(data: bytes, key: str, columns: Sequence[str] | None = None) -> pa.Table:
    try:
        file = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
        return file.read(columns, use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise StoreError(f"{key} in the store is damaged: {error}") from None
