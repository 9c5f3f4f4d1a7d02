"""Divide a model into the blocks that the light level knows it by."""

from collections.abc import Iterator, Mapping

from torch.nn import ModuleDict, ModuleList, Sequential

from dumpline.capture import block_groups
from dumpline.capture.pytorch.module_tree import ModuleEntry
from dumpline.capture.pytorch.weights import Weight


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


class BlockGroups(block_groups.BlockGroups):
    def __init__(self, root: ModuleEntry) -> None:
        blocks = [block for block in layers_of(root) if next(block.module.parameters(), None) is not None]
        super().__init__(root, blocks)

    def norms_of(self, norms: Mapping[Weight, float]) -> list[float]:
        return self.combine((weight.entry, norm) for weight, norm in norms.items())
