"""Divide a model into the blocks that the light level knows it by."""

import math
from collections.abc import Iterator, Mapping

from torch.nn import ModuleDict, ModuleList, Sequential

from dumpline.capture.pytorch.module_tree import ModuleEntry
from dumpline.capture.pytorch.weights import Weight

MAX_GROUPS = 24
"""A light step has the norms of at most this many groups of neighbouring blocks."""


def blocks_of(entry: ModuleEntry) -> Iterator[ModuleEntry]:
    """Yield a module's children, with the members of a plain container in its place."""
    for child in entry.children:
        is_container = isinstance(child.module, ModuleList | ModuleDict) or type(child.module) is Sequential
        yield from blocks_of(child) if is_container and not child.wrappers else [child]


def layers_of(entry: ModuleEntry) -> list[ModuleEntry]:
    """Return the blocks, looking into a backbone that has most of the model, as `model.model.layers` is."""
    blocks, size = [], sum(1 for _ in entry.walk())
    for block in blocks_of(entry):
        is_backbone = not block.compiled and bool(block.children) and 2 * sum(1 for _ in block.walk()) > size
        blocks += layers_of(block) if is_backbone and len(entry.children) < 8 else [block]
    return blocks


class BlockGroups:
    def __init__(self, root: ModuleEntry) -> None:
        blocks = [block for block in layers_of(root) if next(block.module.parameters(), None) is not None]
        size = -(-len(blocks) // (MAX_GROUPS - 1)) or 1
        groups = [blocks[at : at + size] for at in range(0, len(blocks), size)]
        self.names = [root.name, *(" to ".join(dict.fromkeys((group[0].name, group[-1].name))) for group in groups)]
        """The first group has the weights that are in no block."""
        self._numbers = {inner: at for at, group in enumerate(groups, 1) for block in group for inner in block.walk()}

    def number_of(self, entry: ModuleEntry) -> int:
        return self._numbers.get(entry, 0)

    def norms_of(self, norms: Mapping[Weight, float]) -> list[float]:
        """Return each group's, from those of its weights. With no weight, there is none."""
        squares = [0.0] * len(self.names) if norms else []
        for weight, norm in norms.items():
            squares[self.number_of(weight.entry)] += norm * norm
        return list(map(math.sqrt, squares))
