"""Keeping a run's lanes true to its pages, and planning the tiles to build next.

Only the marking of stale cells bears on what queries return. Planning decides when rows are rewritten.
"""

import bisect
import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import get_args

from dumpline.model.spans import NEVER
from dumpline.results.cells import cells_at
from dumpline.results.checks import ALL_RANKS
from dumpline.results.manifest import PageRef
from dumpline.results.records import Page
from dumpline.results.snapshot import Snapshot
from dumpline.results.tiling import Compacted, Kind, Lane, Tile, block_of
from dumpline.results.volumes import Pages

BUILD_ROWS = 100_000
"""The loose rows that one job holds."""
BUILD_CELLS = 1_024
TILE_ROWS, TILE_CELLS, MERGE_TILES = 16_000_000, 65_536, 48
"""The most that one merge takes."""
LIVE_CELLS, LIVE_PAGES, LIVE_TILES = 64, 4, 8
"""While a job runs, a lane's cells stay loose until they are this many or this many pages old, and small tiles are
merged this many at a time."""
FEW_CELLS = 16
"""A lane that never has more gets no tile."""
REBUILD_STALE, MAX_STALE = 16, 256
MAX_PLANNED = 4
"""For each lane."""


@dataclass(frozen=True, slots=True)
class Outlook:
    """The run as the new revision has it."""

    pages: Pages
    page: Callable[[PageRef], Page]
    expected: int
    finished: bool
    idle: bool
    """Whether no job that could change a cell is queued."""


@dataclass(frozen=True, slots=True)
class _Step:
    step: int
    settled: bool
    cells: Counter[tuple[Kind, int]]
    rows: Counter[tuple[Kind, int]]


class Tiler:
    def __init__(self, snapshot: Snapshot, notes: list[Compacted], retired: set[str]) -> None:
        self._snapshot, self._retired = snapshot, retired
        self._lanes = {
            (each.kind, each.block): replace(each, tiles=list(each.tiles), planned=list(each.planned))
            for each in snapshot.manifest.lanes
        }
        self._steps: dict[int, list[_Step]] = {}
        for note in notes:
            self._compacted(note)

    def compare(self, old: Iterable[Page], new: Iterable[Page]) -> None:
        """Marks the cells that differ. Both are in order, and are read one page at a time."""
        sides = [_steps_of(pages, side) for side, pages in enumerate((old, new))]
        for step, found in itertools.groupby(heapq.merge(*sides), key=itemgetter(0)):
            pages = {side: page for _, side, page in found}
            one, other = pages.get(0, Page()), pages.get(1, Page())
            if (one.steps.get(step), one.checks.get(step)) != (other.steps.get(step), other.checks.get(step)):
                for kind in get_args(Kind):
                    before, now = ({(c.rank, c.identity) for c in cells_at(each, step, kind)} for each in (one, other))
                    for rank in sorted({rank for rank, _ in before ^ now}):
                        self._changed(kind, step, rank)

    def plan(self, outlook: Outlook) -> list[Lane]:
        ranked = [lane for lane in self._lanes.values() if lane.kind == "rows"]
        if len(ranked) > 1:
            self._lane("rollup", ALL_RANKS, max(lane.last for lane in ranked))
        for lane in self._lanes.values():
            for propose in (self._rebuilds, self._from_loose, self._merges):
                for first, last in propose(lane, outlook):
                    if sum(not each.failure for each in lane.planned) >= MAX_PLANNED:
                        break
                    lane.planned.append(Tile(first, last, self._snapshot.manifest.revision + 1))
        return [lane for _, lane in sorted(self._lanes.items())]

    def _lane(self, kind: Kind, rank: int, step: int) -> Lane:
        lane = self._lanes.setdefault((kind, block_of(rank)), Lane(kind, block_of(rank), step))
        lane.last = max(lane.last, step)
        return lane

    def _changed(self, kind: Kind, step: int, rank: int) -> None:
        if kind == "rollup" and (kind, block_of(rank)) not in self._lanes:
            return
        lane = self._lane(kind, rank, step)
        for group in (lane.tiles, lane.planned):
            for at, tile in enumerate(group):
                if tile.covers(step) and (step, rank) not in tile.stale:
                    group[at] = replace(tile, stale=[*tile.stale, (step, rank)])
        for tile in [each for each in (*lane.tiles, *lane.planned) if len(each.stale) > MAX_STALE]:
            self._drop(lane, [each for each in lane.planned if each.overlaps(tile)] + [tile])

    def _drop(self, lane: Lane, dropped: list[Tile]) -> None:
        lane.tiles, lane.planned = ([t for t in each if t not in dropped] for each in (lane.tiles, lane.planned))
        self._retired.update(self._snapshot.keys.builds(lane.kind, lane.block, each) for each in dropped)

    def _compacted(self, note: Compacted) -> None:
        keys, lane, new = self._snapshot.keys, self._lanes[note.kind, note.block], note.tile
        plan = next((each for each in lane.planned if (each.first, each.revision) == (new.first, new.revision)), None)
        if plan is None:
            if new.built and all(each.built != new.built for each in lane.tiles):
                self._retired.add(keys.tile(lane.kind, lane.block, new))
            return
        lane.planned.remove(plan)
        if new.built is None:
            lane.planned.append(replace(plan, failure=new.failure))
            return
        self._drop(lane, [each for each in lane.tiles if each.overlaps(plan)])
        bisect.insort(lane.tiles, replace(new, stale=plan.stale), key=lambda each: each.first)
        written = self._snapshot.blobs.keys(keys.builds(lane.kind, lane.block, plan))  # by jobs that were killed too
        self._retired |= {f"{key.rpartition('/')[0]}/" for key in written} - {keys.tile(lane.kind, lane.block, new)}

    def _rebuilds(self, lane: Lane, outlook: Outlook) -> Iterator[tuple[int, int]]:
        least = 1 if outlook.finished and outlook.idle else REBUILD_STALE
        return ((each.first, each.last) for each in _free(lane) if len(each.stale) >= least)

    def _from_loose(self, lane: Lane, outlook: Outlook) -> Iterator[tuple[int, int]]:
        name, done = (lane.kind, lane.block), outlook.finished and outlook.idle
        for first, last in list(lane.gaps(lane.tiles + lane.planned)):
            cells, rows = 0, 0
            for each in self._between(first, last, outlook):
                if cells and (cells + each.cells[name] > BUILD_CELLS or rows + each.rows[name] > BUILD_ROWS):
                    yield first, each.step - 1
                    first, cells, rows = each.step, 0, 0
                if not each.settled:
                    last = each.step - 1
                    break
                cells, rows = cells + each.cells[name], rows + each.rows[name]
            if done:
                peers = self._lanes.values() if lane.kind == "rollup" else [lane]
                due = cells > FEW_CELLS or any(each.tiles or each.planned for each in peers)
            else:
                old = len(list(itertools.islice(outlook.pages.with_parts(first, NEVER), LIVE_PAGES + 1))) > LIVE_PAGES
                due = not outlook.finished and cells > 0 and (old or cells >= LIVE_CELLS)
            if first <= last and (due or (rows >= BUILD_ROWS and not outlook.finished)):
                yield first, last

    def _merges(self, lane: Lane, outlook: Outlook) -> Iterator[tuple[int, int]]:
        final = outlook.finished and outlook.idle and not lane.planned
        runs: list[list[Tile]] = []
        for tile in (each for each in _free(lane) if not each.stale and _fullness([each]) < 0.5):
            if runs and runs[-1][-1].last + 1 == tile.first:
                if _fullness([*runs[-1], tile]) <= 1:
                    runs[-1].append(tile)
                    continue
                full = runs.pop()
                yield full[0].first, full[-1].last
            runs.append([tile])
        for run in runs:
            sizes = [each.built.rows if each.built else 0 for each in run[-LIVE_TILES:]]
            if final and len(run) > 2:
                yield run[0].first, run[-1].last
            elif not outlook.finished and len(sizes) == LIVE_TILES and 2 * max(sizes) <= sum(sizes):
                yield run[-LIVE_TILES].first, run[-1].last

    def _between(self, first: int, last: int, outlook: Outlook) -> Iterator[_Step]:
        for number, ref in outlook.pages.with_parts(first, last):
            if number not in self._steps:
                patient = not outlook.finished and number >= len(outlook.pages) - LIVE_PAGES
                page = outlook.page(ref)
                self._steps[number] = [_step(page, at, outlook.expected * patient) for at in sorted(page.steps)]
            yield from (each for each in self._steps[number] if first <= each.step <= last)


def _steps_of(pages: Iterable[Page], side: int) -> Iterator[tuple[int, int, Page]]:
    return ((step, side, page) for page in pages for step in sorted(page.steps))


def _step(page: Page, step: int, least_ranks: int) -> _Step:
    entries = [each for each in page.steps[step].values() if each.parts]
    settled = len(entries) >= least_ranks and all(each.measured and not each.pending for each in entries)
    found = _Step(step, settled and all(each.result for each in page.checks.get(step, ())), Counter(), Counter())
    for kind in get_args(Kind) if found.settled else ():
        for cell in cells_at(page, step, kind):
            found.cells[kind, block_of(cell.rank)] += 1
            found.rows[kind, block_of(cell.rank)] += cell.rows
    return found


def _free(lane: Lane) -> list[Tile]:
    """The tiles that no plan takes."""
    return [tile for tile in lane.tiles if not any(map(tile.overlaps, lane.planned))]


def _fullness(tiles: list[Tile]) -> float:
    built = [each.built for each in tiles if each.built]
    rows, cells = sum(each.rows for each in built), sum(each.cells for each in built)
    return max(rows / TILE_ROWS, cells / TILE_CELLS, len(built) / MERGE_TILES)
