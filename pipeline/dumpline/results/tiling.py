"""Which of a run's results have been compacted into tiles, and which are still loose.

A lane is one kind of result for one block of ranks. Its tiles cover spans of steps that don't overlap. A cell, which is
one rank's step, is read from the tile that covers it unless that tile lists it as stale.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

Kind = Literal["rows", "hits", "rollup"]
BLOCK_RANKS = 16
"""What is of all ranks has the rank -1, and so a block of its own."""


@dataclass(frozen=True, slots=True)
class Built:
    attempt: str
    """Names its folder. Two jobs for one tile can see different cells, so they never share a key."""
    rows: int
    cells: int


@dataclass(frozen=True, slots=True)
class Tile:
    first: int
    last: int
    revision: int
    """The one that planned it."""
    stale: list[tuple[int, int]] = field(default_factory=list)
    """The step and rank of each cell that has come, changed or gone since then."""
    built: Built | None = None
    failure: str = ""

    def covers(self, step: int) -> bool:
        return self.first <= step <= self.last

    def overlaps(self, other: "Tile") -> bool:
        return self.first <= other.last and other.first <= self.last


@dataclass(slots=True)
class Lane:
    kind: Kind
    block: int
    last: int
    """The highest step that has had a cell."""
    tiles: list[Tile] = field(default_factory=list)
    """In order."""
    planned: list[Tile] = field(default_factory=list)
    """Each takes the place of the tiles within it, once it is built."""

    def gaps(self, covering: list[Tile]) -> Iterator[tuple[int, int]]:
        """The spans of steps that lie in none of those tiles."""
        start = 0
        for tile in sorted(covering, key=lambda each: each.first):
            if start < tile.first:
                yield start, tile.first - 1
            start = max(start, tile.last + 1)
        if start <= self.last:
            yield start, self.last


@dataclass(frozen=True, slots=True)
class Compacted:
    """How one compact job ended."""

    kind: Kind
    block: int
    tile: Tile


def block_of(rank: int) -> int:
    return rank // BLOCK_RANKS
