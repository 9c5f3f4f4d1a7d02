"""Cutting a large step into parts, so that no job is long and every core has work."""

from collections.abc import Callable, Sequence

PART_BYTES = 256 << 20
PART_TENSORS = 10_000


def cut(sizes: Sequence[int], may_cut: Callable[[int], bool] = lambda position: True) -> list[range]:
    """Ranges of positions. `may_cut` says whether a part may begin at a position."""
    if len(sizes) <= PART_TENSORS and sum(sizes) <= PART_BYTES:
        return [range(len(sizes))]
    parts, start, held = [], 0, 0
    for position, size in enumerate(sizes):
        full = position - start >= PART_TENSORS or held + size > PART_BYTES
        if full and position > start and may_cut(position):
            parts.append(range(start, position))
            start, held = position, 0
        held += size
    return [*parts, range(start, len(sizes))]
