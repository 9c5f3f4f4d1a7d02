"""The cells of a page: what each lane holds of one rank's step, and the objects that it comes from."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from dumpline.results.checks import ALL_RANKS, Check
from dumpline.results.records import Page, RankStep
from dumpline.results.snapshot import Snapshot
from dumpline.results.tiling import Kind, Lane, Tile, block_of


@dataclass(frozen=True, slots=True)
class Cell:
    step: int
    rank: int
    rows: int
    """Those that must be read to make it."""
    entries: tuple[RankStep, ...] = ()
    checks: tuple[Check, ...] = ()

    @property
    def identity(self) -> tuple[object, ...]:
        """Changes whenever its rows may have."""
        return *(each.identity for each in self.entries), *((each.group, each.revision) for each in self.checks)


def cells_at(page: Page, step: int, kind: Kind, blocks: Collection[int] | None = None) -> list[Cell]:
    """By rank. None is empty. `blocks` spares making the cells of rows in other blocks."""
    if kind == "hits":
        ranks: dict[int, list[Check]] = {}
        for check in page.checks.get(step, ()):
            if _hits(check):
                ranks.setdefault(check.rank, []).append(check)
        return [Cell(step, rank, sum(map(_hits, each)), checks=tuple(each)) for rank, each in sorted(ranks.items())]
    entries = page.steps.get(step, {})
    wanted = [rank for rank in entries if blocks is None or kind == "rollup" or block_of(rank) in blocks]
    cells = [Cell(step, rank, rows, (entries[rank],)) for rank in sorted(wanted) if (rows := entries[rank].rows)]
    if kind == "rollup" and cells:
        return [Cell(step, ALL_RANKS, sum(each.rows for each in cells), tuple(each.entries[0] for each in cells))]
    return cells


def loose_cells(snapshot: Snapshot, lanes: list[Lane], within: Tile | None = None) -> list[Cell]:
    """The cells of those lanes, all of one kind, that their tiles don't serve. By step and rank."""
    gaps: dict[int, dict[int, list[tuple[int, int]]]] = {}
    stale = {cell for lane in lanes for tile in lane.tiles for cell in tile.stale}
    first, last = (within.first, within.last) if within else (0, max((lane.last for lane in lanes), default=0))
    for lane in lanes:
        for start, end in lane.gaps(lane.tiles):
            for number, _ in snapshot.pages.with_parts(max(start, first), min(end, last)):
                gaps.setdefault(number, {}).setdefault(lane.block, []).append((start, end))
    stale_steps = {step for step, _ in stale if first <= step <= last}

    def of_page(number: int) -> Iterator[Cell]:
        page, blocks = snapshot.page(number), gaps.get(number, {})
        spans = {span for each in blocks.values() for span in each}
        for step in page.steps:
            if first <= step <= last and (step in stale_steps or any(a <= step <= b for a, b in spans)):
                for cell in cells_at(page, step, lanes[0].kind, {lane.block for lane in lanes}):
                    own = blocks.get(block_of(cell.rank), ())
                    if (step, cell.rank) in stale or any(a <= step <= b for a, b in own):
                        yield cell

    # The last page is the one that a live run keeps replacing, so it is read while this revision is fresh.
    numbers = sorted({*gaps, *map(snapshot.pages.number_of, stale_steps)}, reverse=True)
    return sorted((cell for number in numbers for cell in of_page(number)), key=lambda each: (each.step, each.rank))


def _hits(check: Check) -> int:
    return sum(each.hits for each in check.result.counts.values()) if check.result else 0
