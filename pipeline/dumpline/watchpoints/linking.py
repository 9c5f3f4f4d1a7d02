"""Checking one rank's step against its previous one, element by element."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dumpline import kernel
from dumpline.errors import BadFile
from dumpline.watchpoints.hits import Collector, Results
from dumpline.watchpoints.raw import Reader, no_values
from dumpline.watchpoints.reasons import Reason
from dumpline.watchpoints.rows import Ints, Mask, Rows, flag
from dumpline.watchpoints.watchpoint import Changes, OnChange, Watchpoint


@np.errstate(all="ignore")
def check_change(
    watchpoints: Sequence[Watchpoint],
    table: pa.Table,
    previous: pa.Table | None,
    read: Reader = no_values,
    read_previous: Reader = no_values,
) -> Results:
    """Each table is the whole of one rank's step, and `previous` is None if there is no earlier one.

    A pair of tensors is read once for all watchpoints, and not at all if their fingerprints are equal.
    """
    before = Rows(table.slice(0, 0) if previous is None else previous)
    found = Collector(table, int(before.integers("step")[0]) if len(before) else None)
    wanted = [(each, found.select(each)) for each in watchpoints if isinstance(each, OnChange)]
    if not any(len(rows) for _, rows in wanted):
        return found.results()
    now = Rows(table).where(np.unique(np.concatenate([rows.at for _, rows in wanted])))
    tolerances = sorted({tolerance for each, _ in wanted if (tolerance := each.tolerance())})
    partners, blocked, equal = _pair(now, before)

    numbers = np.full((len(now), 3 + len(tolerances)), np.nan)
    numbers[equal] = 0
    numbers[equal, 1] = now.numbers("abs_mean")[equal]
    for place in np.flatnonzero((blocked == 0) & ~equal).tolist():
        try:
            ours, theirs = read(int(now.at[place])), read_previous(int(partners[place]))
            change = kernel.change_of_chunks(*ours, *theirs, tolerances)
        except BadFile:
            blocked[place] = Reason.NO_VALUES
            continue
        numbers[place] = (
            change.abs_mean_diff,
            change.previous_abs_mean,
            change.max_rel_diff or 0,
            *change.outside_counts,
        )

    for watchpoint, rows in wanted:
        places, tolerance = np.searchsorted(now.at, rows.at), watchpoint.tolerance()
        columns = numbers[places].T
        outside = columns[3 + tolerances.index(tolerance)] if tolerance else np.full(len(rows), np.nan)
        changes = Changes(blocked[places], columns[0], columns[1], columns[2], outside)
        found.add(watchpoint, rows, watchpoint.judge(changes))
    return found.results()


def _pair(now: Rows, before: Rows) -> tuple[Ints, Ints, Mask]:
    """Each row's number in the previous step, why it cannot be compared, and whether it is known to be the same."""
    names = Rows(now.table).tensors().take(now.at)
    partners = pc.index_in(names, value_set=before.tensors()).fill_null(-1).to_numpy().astype(np.int64)
    paired = partners >= 0
    blocked, equal = now.non_finite() | flag(~paired, Reason.NO_PREVIOUS), np.zeros(len(now), bool)
    ours, theirs = now.where(paired), before.where(partners[paired])

    def same(name: str) -> Mask:
        left, right = (rows.cells(name).to_pylist() for rows in (ours, theirs))
        return np.array([a == b and a is not None for a, b in zip(left, right, strict=True)], bool)

    # What is wrong with the previous value is news only if this one is sound.
    unusable = flag(theirs.non_finite() > 0, Reason.PREVIOUS_NON_FINITE) | flag(~same("shape"), Reason.RESHAPED)
    blocked[paired] |= unusable * (blocked[paired] == 0)
    equal[paired] = same("fingerprint") & same("dtype")
    return partners, blocked, equal & (blocked == 0)
