"""The loss, gradient norm, learning rate and time of a run's steps."""

import numpy as np
import pyarrow as pa

from dumpline.errors import BadArgument
from dumpline.query.parallel import in_parallel
from dumpline.query.thinning import MIN_POINTS
from dumpline.results import sheets
from dumpline.results.curves import ACROSS_RANKS, BY_RANK, by_rank
from dumpline.results.manifest import PageRef
from dumpline.results.snapshot import Snapshot, read_page, read_roster

MAX_ROWS = 20_000_000
_PER_STRETCH = 4


def curves_of(snapshot: Snapshot, rank: int | None = None) -> pa.Table:
    """A row for each rank's step. What a dump doesn't give is null."""
    blobs, tables, size = snapshot.blobs, [], 0
    ranks = {ref.attempt.name: len(read_roster(blobs, ref.roster).all_ranks) for ref in snapshot.whole.attempts}

    def read(ref: PageRef) -> pa.Table:
        page = read_page(blobs, ref.key)
        totals = sheets.totals_of(page, list(page.steps), sheets.read_sheet(blobs, page.sheet, sheets.TOTALS))
        rows = by_rank(totals, ranks[ref.attempt])
        return rows if rank is None else rows.filter(rows["rank"].to_numpy() == rank)

    # A live run keeps replacing its last pages, so they are read while this revision is fresh.
    for table in in_parallel(read, reversed([ref for _, ref in snapshot.pages.where()])):
        tables.append(table)
        if (size := size + table.num_rows) > MAX_ROWS:
            raise BadArgument(f"That is more than the limit of {MAX_ROWS:,} rows. Ask for one rank, or give points.")
    return pa.concat_tables([BY_RANK.empty_table(), *reversed(tables)])


def thinned_curves(snapshot: Snapshot, points: int) -> pa.Table:
    """A row for all ranks of a step, for at most that many steps. It reads no page.

    A longer run keeps its ends, and from each of several equal stretches the steps with the highest and the lowest
    loss, the largest gradient norm and the longest time. NaN counts as the highest.
    """
    if points < MIN_POINTS:
        raise BadArgument(f"A curve needs at least {MIN_POINTS} points.")
    ends = {ref.attempt: ref.last for ref in snapshot.manifest.pages}
    layers = [(layer.key, ref.attempt.name) for ref in snapshot.whole.attempts for layer in ref.curves]

    def read(layer: tuple[str, str]) -> pa.Table:
        return sheets.between(sheets.read_sheet(snapshot.blobs, layer[0], ACROSS_RANKS), 0, ends[layer[1]])

    found = in_parallel(read, (layer for layer in reversed(layers) if layer[1] in ends))
    table = sheets.joined([ACROSS_RANKS.empty_table(), *found], ["step"])
    if table.num_rows <= points:
        return table
    stretch = np.arange(table.num_rows) * ((points - 2) // _PER_STRETCH) // table.num_rows
    kept = {0, table.num_rows - 1}
    for name, sign in (("loss_high", 1), ("loss_low", -1), ("grad_norm", 1), ("seconds", 1)):
        scores = np.nan_to_num(sign * table[name].fill_null(-sign * np.inf).to_numpy(), nan=np.inf)
        best = np.lexsort((-scores, stretch))
        kept.update(best[np.flatnonzero(np.diff(stretch[best], prepend=-1))].tolist())
    return table.take(sorted(kept))
