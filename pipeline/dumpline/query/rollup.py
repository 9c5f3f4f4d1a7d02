"""One row for a tensor on all ranks of a step."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from dumpline.results.segments import COUNTS, FLAGS, IDENTITY, VALUES
from dumpline.results.tiles import ROLLUP, ROWS, non_finite

COLUMNS = ["step", *IDENTITY, "dtype", *COUNTS, *VALUES, *FLAGS]
"""What it reads of a segment."""
_SAME = ["step", "node", "key", "side", "slot", "occurrence"]
_JOINS = {
    **dict.fromkeys(("order", "graph", "op_type", "role", "dtype"), "min"),
    **dict.fromkeys(("ranks", "non_finite_ranks", *COUNTS), "sum"),
    **{f"{name}_{part}": how for name in VALUES for part, how in (("low", "min"), ("high", "max"))},
    **{f"{name}_{part}": "sum" for name in VALUES for part in ("sum", "known")},
}
_HELD_ROWS = 100_000


def rollup_of(tables: Iterable[pa.Table]) -> pa.Table:
    """By step and execution order. It holds little more than its result."""
    held, size = [_partial(ROWS.empty_table())], 0
    for table in tables:
        held.append(_partial(table))
        if (size := size + table.num_rows) > _HELD_ROWS + held[0].num_rows:
            held, size = [_joined(held)], 0
    table = _joined(held)
    means = {f"{name}_mean": pc.divide(table[f"{name}_sum"], table[f"{name}_known"]) for name in VALUES}
    return in_order(pa.table([means[name] if name in means else table[name] for name in ROLLUP.names], schema=ROLLUP))


def in_order(rollup: pa.Table) -> pa.Table:
    return rollup.sort_by([(name, "ascending") for name in ("step", "order", *_SAME[1:])])


def _partial(rows: pa.Table) -> pa.Table:
    columns = {"ranks": pa.repeat(1, rows.num_rows), "non_finite_ranks": non_finite(rows).cast(pa.int64())}
    for name in VALUES:
        columns |= {f"{name}_{part}": rows[name] for part in ("low", "high", "sum")}
        columns[f"{name}_known"] = rows[name].is_valid().cast(pa.int64())
    return pa.table({name: columns[name] if name in columns else rows[name] for name in (*_SAME, *_JOINS)})


def _joined(partials: list[pa.Table]) -> pa.Table:
    table = pa.concat_tables(partials).group_by(_SAME, use_threads=False).aggregate(list(_JOINS.items()))
    return table.select([*_SAME, *map("_".join, _JOINS.items())]).rename_columns([*_SAME, *_JOINS])
