"""The loss, gradient norm, learning rate and time of a run's steps."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from dumpline.errors import BadArgument
from dumpline.model.spans import NEVER
from dumpline.query.parallel import in_parallel
from dumpline.query.thinning import MIN_POINTS
from dumpline.results import sheets
from dumpline.results.curves import ACROSS_RANKS, BY_RANK, by_rank
from dumpline.results.snapshot import Snapshot, read_roster

MAX_ROWS = 20_000_000
STEPS = BY_RANK.insert(0, pa.field("attempt", pa.int32()))
_PER_STRETCH = 4


def curves_of(snapshot: Snapshot, rank: int | None = None) -> pa.Table:
    """A row for each rank's step. What a dump doesn't give is null."""
    tables, size, read = [], 0, page_reader(snapshot)

    def wanted(number: int) -> pa.Table:
        rows = read(number)
        return rows if rank is None else rows.filter(rows["rank"].to_numpy() == rank)

    # A live run keeps replacing its last pages, so they are read while this revision is fresh.
    for table in in_parallel(wanted, reversed([number for number, _ in snapshot.pages.where()])):
        tables.append(table)
        if (size := size + table.num_rows) > MAX_ROWS:
            raise BadArgument(f"That is more than the limit of {MAX_ROWS:,} rows. Ask for one rank, or give points.")
    return _with_run(snapshot, pa.concat_tables([STEPS.empty_table(), *reversed(tables)]))


def page_reader(snapshot: Snapshot) -> Callable[[int], pa.Table]:
    """Gives the rows of the page with that number, as `STEPS` has them. It reads no tensor's row."""
    blobs, attempts = snapshot.blobs, _attempt_numbers(snapshot)
    ranks = {ref.attempt.name: len(read_roster(blobs, ref.roster).all_ranks) for ref in snapshot.whole.attempts}

    def read(number: int) -> pa.Table:
        page, attempt = snapshot.page(number), snapshot.pages[number].attempt
        totals = sheets.totals_of(page, list(page.steps), sheets.read_sheet(blobs, page.sheet, sheets.TOTALS))
        return _with_attempt(by_rank(totals, ranks[attempt]), attempts[attempt])

    return read


def joined_curves(snapshot: Snapshot) -> pa.Table:
    """A row for all ranks of each step that has any of the numbers. It reads no page."""
    ends, attempts = {ref.attempt: ref.last for ref in snapshot.manifest.pages}, _attempt_numbers(snapshot)
    layers = [(layer.key, ref.attempt.name) for ref in snapshot.whole.attempts for layer in ref.curves]

    def read(layer: tuple[str, str]) -> pa.Table:
        rows = sheets.between(sheets.read_sheet(snapshot.blobs, layer[0], ACROSS_RANKS), 0, ends[layer[1]])
        return _with_attempt(rows, attempts[layer[1]])

    found = in_parallel(read, (layer for layer in reversed(layers) if layer[1] in ends))
    return _with_run(snapshot, sheets.joined([_with_attempt(ACROSS_RANKS.empty_table(), 0), *found], ["step"]))


def thinned_curves(snapshot: Snapshot, points: int, first: int = 0, last: int = NEVER) -> pa.Table:
    """A row for all ranks of a step, for at most that many steps. It reads no page.

    A longer run keeps its ends, and from each of several equal stretches the steps with the highest and the lowest
    loss, the largest gradient norm and the longest time. NaN counts as the highest.
    """
    if points < MIN_POINTS:
        raise BadArgument(f"A curve needs at least {MIN_POINTS} points.")
    table = sheets.between(joined_curves(snapshot), first, last)
    if table.num_rows <= points:
        return table
    stretch = np.arange(table.num_rows) * ((points - 2) // _PER_STRETCH) // table.num_rows
    kept = {0, table.num_rows - 1}
    for name, sign in (("loss_high", 1), ("loss_low", -1), ("grad_norm", 1), ("seconds", 1)):
        scores = np.nan_to_num(sign * table[name].fill_null(-sign * np.inf).to_numpy(), nan=np.inf)
        best = np.lexsort((-scores, stretch))
        kept.update(best[np.flatnonzero(np.diff(stretch[best], prepend=-1))].tolist())
    return table.take(sorted(kept))


def _attempt_numbers(snapshot: Snapshot) -> dict[str, int]:
    return {ref.attempt.name: number for number, ref in enumerate(snapshot.whole.attempts)}


def _with_attempt(rows: pa.Table, number: int) -> pa.Table:
    return rows.add_column(0, "attempt", pa.repeat(pa.scalar(number, pa.int32()), rows.num_rows))


def _with_run(snapshot: Snapshot, rows: pa.Table) -> pa.Table:
    return rows.add_column(0, "run", pa.repeat(snapshot.whole.name, rows.num_rows))
