"""Tables to and from Parquet bytes, with the settings that keep statistics small."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dumpline.errors import StoreError


def to_parquet(table: pa.Table, *, repeating: Sequence[str], group_rows: int | None = None) -> bytes:
    """`repeating` names the columns that have few distinct values."""
    sink = pa.BufferOutputStream()
    pq.write_table(
        table,
        sink,
        row_group_size=group_rows,
        compression="zstd",
        use_dictionary=list(repeating),
        use_byte_stream_split=[field.name for field in table.schema if pa.types.is_floating(field.type)],
        write_statistics=False,
        write_page_checksum=True,
    )
    data: bytes = sink.getvalue().to_pybytes()
    return data


def from_parquet(data: bytes, key: str, columns: Sequence[str] | None = None) -> pa.Table:
    with _opened(data, key) as file:
        return file.read(columns, use_threads=False)


def rows_from_parquet(data: bytes, key: str, allowed: Mapping[str, pa.Array]) -> pa.Table:
    """The rows whose value in each of those columns is allowed. Row groups with none are not decoded."""
    with _opened(data, key) as file:
        tested = file.read(list(allowed), use_threads=False)
        keep = np.logical_and.reduce([pc.is_in(tested[name], values).to_numpy() for name, values in allowed.items()])
        sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        group_of = np.repeat(np.arange(len(sizes)), sizes)
        needed = np.bincount(group_of[keep], minlength=len(sizes)) > 0
        table = file.read_row_groups(np.flatnonzero(needed).tolist(), use_threads=False)
        return table.filter(keep[needed[group_of]])


@contextlib.contextmanager
def _opened(data: bytes, key: str) -> Iterator[pq.ParquetFile]:
    try:
        yield pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)
    except (pa.ArrowException, OSError) as error:
        raise StoreError(f"{key} in the store is damaged: {error}") from None
