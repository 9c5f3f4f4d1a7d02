"""Groups of ranks, as a job declares them in its device mesh, its process groups and its tensors' placements."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import Self

_AXES = re.compile(r"[1-9]\d{0,6}x[1-9]\d{0,6}(?:,[1-9]\d{0,6}x[1-9]\d{0,6}){0,19}", re.ASCII)
_LISTED = re.compile(r"=\d{1,7}(?:,\d{1,7})*", re.ASCII)


@dataclass(frozen=True, slots=True)
class Group:
    """Ranks that work together, described so that all groups of one mesh dimension look the same.

    Ranks whose steps are alike then share one graph. `2x4` is two ranks that lie four apart, and `2x4,2x1` a grid of
    four. A group that is no such grid lists its ranks, as in `=0,3,5`.
    """

    axes: tuple[tuple[int, int], ...] = ()
    """The size and stride of each dimension, widest stride first."""
    listed: tuple[int, ...] = ()

    @classmethod
    def of(cls, ranks: Iterable[int]) -> Self:
        members = sorted(set(ranks))
        offsets, axes = [rank - members[0] for rank in members], list[tuple[int, int]]()
        while len(offsets) > 1:
            stride = offsets[1]
            size = next((at for at, offset in enumerate(offsets) if offset != at * stride), len(offsets))
            axes.insert(0, (size, stride))
            offsets = offsets[::size]
        grid = cls(tuple(axes or [(1, 1)]))
        is_grid = all(grid.first(rank) == members[0] for rank in members) and grid.members(members[0]) == members
        return grid if is_grid else cls(listed=tuple(members))

    @classmethod
    def parse(cls, text: object) -> Self | None:
        """None for anything that `str` could not have given."""
        if isinstance(text, str) and _LISTED.fullmatch(text):
            return cls(listed=tuple(map(int, text[1:].split(","))))
        if isinstance(text, str) and _AXES.fullmatch(text):
            pairs = (axis.partition("x") for axis in text.split(","))
            return cls(tuple((int(size), int(stride)) for size, _, stride in pairs))
        return None

    def __str__(self) -> str:
        if self.listed:
            return "=" + ",".join(map(str, self.listed))
        return ",".join(f"{size}x{stride}" for size, stride in self.axes)

    def first(self, rank: int) -> int:
        """The lowest rank of the group that `rank` is in. Two ranks are in one group if this is equal for them."""
        if self.listed:
            return self.listed[0] if rank in self.listed else rank
        return rank - sum(rank // stride % size * stride for size, stride in self.axes)

    def members(self, rank: int) -> list[int]:
        if self.listed:
            return list(self.listed) if rank in self.listed else [rank]
        offsets = product(*(range(0, size * stride, stride) for size, stride in self.axes))
        return sorted(self.first(rank) + sum(offset) for offset in offsets)
