"""Statistics rows as users get them, from rows as they are stored."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from dumpline import kernel
from dumpline.results.segments import COUNTS, FLAGS, SCHEMA, VALUES

_PLACE = ("rank", "step", "order", "graph", "node", "op_type", "side", "slot", "occurrence", "role", "dtype", "shape")
COLUMNS = (*_PLACE, *COUNTS, *VALUES, *FLAGS, "fingerprint", "histogram", "path", "details")

PLACE_ORDER = [(name, "ascending") for name in ("step", "rank", "order")]

_HISTOGRAM = ("histogram_bins", "histogram_counts")
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)


def joined(tables: Iterable[pa.Table]) -> pa.Table:
    """Stored rows in one table."""
    return pa.concat_tables([SCHEMA.append(pa.field("order", pa.int64())).empty_table(), *tables])


def in_order(table: pa.Table) -> pa.Table:
    return table.sort_by(PLACE_ORDER)


def public(table: pa.Table, columns: Sequence[str] = COLUMNS) -> pa.Table:
    def column(name: str) -> pa.Array | pa.ChunkedArray:
        if name == "histogram":
            return _histograms(*(table[each].combine_chunks() for each in _HISTOGRAM))
        return _fingerprints(table[name].combine_chunks()) if name == "fingerprint" else table[name]

    return pa.table({name: column(name) for name in columns})


def sources_of(columns: Sequence[str]) -> list[str]:
    """The stored columns that those are made from."""
    return [each for name in columns for each in (_HISTOGRAM if name == "histogram" else (name,))]


def _fingerprints(numbers: pa.Array) -> pa.Array:
    """As text, because JSON readers round integers beyond 53 bits."""
    shifts = np.arange(60, -1, -4, dtype=np.uint64)
    digits = _HEX[numbers.fill_null(0).to_numpy()[:, None] >> shifts & 15].view("S16").ravel()
    return pa.array(digits, pa.string(), mask=numbers.is_null().to_numpy(zero_copy_only=False))


def _histograms(codes: pa.Array, counts: pa.Array) -> pa.Array:
    distinct, which = np.unique(codes.flatten().to_numpy(), return_inverse=True)
    edges = np.array(kernel.bins(distinct, distinct), np.float64).reshape(-1, 3)[which]
    entries = pa.StructArray.from_arrays(
        [edges[:, 0], edges[:, 1], counts.flatten().cast(pa.int64())], kernel.Bin._fields
    )
    offsets = np.concatenate([[0], codes.value_lengths().fill_null(0).to_numpy().cumsum()])
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), entries, mask=codes.is_null())
