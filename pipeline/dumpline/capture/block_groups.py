"""Gather a model's blocks into the few groups whose norms a step's totals have."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

MAX_GROUPS = 24
"""A light step has the norms of at most this many groups of neighbouring blocks."""


class Part(Protocol):
    @property
    def name(self) -> str: ...

    def walk(self) -> Iterator["Part"]: ...


class BlockGroups:
    def __init__(self, root: Part, blocks: Sequence[Part]) -> None:
        """`blocks` are those that have weights."""
        size = -(-len(blocks) // (MAX_GROUPS - 1)) or 1
        groups = [blocks[at : at + size] for at in range(0, len(blocks), size)]
        self.names = [root.name, *(" to ".join(dict.fromkeys((group[0].name, group[-1].name))) for group in groups)]
        """The first group has the weights that are in no block."""
        self._numbers = {inner: at for at, group in enumerate(groups, 1) for block in group for inner in block.walk()}

    def number_of(self, part: Part) -> int:
        return self._numbers.get(part, 0)

    def combine(self, norms: Iterable[tuple[Part, float]]) -> list[float]:
        """Return each group's norm, from those of its parts' weights. With no weight, there is none."""
        squares: list[float] = []
        for part, norm in norms:
            squares = squares or [0.0] * len(self.names)
            squares[self.number_of(part)] += norm * norm
        return list(map(math.sqrt, squares))
