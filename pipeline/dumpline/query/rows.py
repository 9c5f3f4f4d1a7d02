"""Statistics rows as users get them, from rows as they are stored."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from dumpline import kernel
from dumpline.results.segments import COUNTS, FLAGS, SCHEMA, VALUES

_PLACE = ("rank", "step", "order", "graph", "node", "op_type", "side", "slot", "occurrence", "role", "dtype", "shape")
COLUMNS = (*_PLACE, *COUNTS, *VALUES, *FLAGS, "fingerprint", "histogram", "path", "details")

PLACE_ORDER = [(name, "ascending") for name in ("step", "rank", "order")]

_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)


def joined(tables: Iterable[pa.Table]) -> pa.Table:
    """Stored rows in one table."""
    return pa.concat_tables([SCHEMA.append(pa.field("order", pa.int64())).empty_table(), *tables])


def in_order(table: pa.Table) -> pa.Table:
    return table.sort_by(PLACE_ORDER)


def public(table: pa.Table) -> pa.Table:
    made = {
        "fingerprint": _fingerprints(table["fingerprint"].combine_chunks()),
        "histogram": _histograms(table["histogram_bins"].combine_chunks(), table["histogram_counts"].combine_chunks()),
    }
    return pa.table({name: made[name] if name in made else table[name] for name in COLUMNS})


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
