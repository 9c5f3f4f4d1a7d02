"""Walks along edges. Each visits a node once, and none recurses."""

from collections.abc import Callable, Iterable

Neighbours = Callable[[int], Iterable[int]]


def breadth_first(starts: Iterable[int], neighbours: Neighbours) -> list[int]:
    """Walks from each start that an earlier walk didn't reach."""
    order: list[int] = []
    queued: set[int] = set()
    for start in starts:
        if start in queued:
            continue
        queued.add(start)
        queue = [start]
        for node in queue:
            for other in neighbours(node):
                if other not in queued:
                    queued.add(other)
                    queue.append(other)
        order += queue
    return order


def distances(start: int, neighbours: Neighbours, depth: int | None) -> dict[int, int]:
    """The other nodes within `depth` edges, nearest first."""
    found = {start: 0}
    queue = [start]
    for node in queue:
        if found[node] == depth:
            break
        for other in neighbours(node):
            if other not in found:
                found[other] = found[node] + 1
                queue.append(other)
    del found[start]
    return found
