"""Visiting every object of a revision, several at a time."""

import collections
from collections.abc import Callable, Iterable
from itertools import chain

from dumpline.query.parallel import in_parallel
from dumpline.results.inventory import DEPTH, Item, items_of
from dumpline.results.snapshot import Snapshot


def walk(snapshot: Snapshot, visit: Callable[[Item], list[Item]]) -> None:
    """`visit` is called from several threads, and gives the objects that the visited one names."""
    items: Iterable[Item] = items_of(snapshot.keys, snapshot.manifest)
    levels, seen = [], set[int]()

    def is_new(item: Item) -> bool:
        """All the parts of a batch name its objects."""
        count = len(seen)
        seen.add(hash(item.key))
        return len(seen) > count

    for _ in range(DEPTH + max((ref.height for ref in snapshot.manifest.all_pages), default=0)):
        levels.append(in_parallel(visit, filter(is_new, items)))
        items = chain.from_iterable(levels[-1])
    try:
        collections.deque(items, 0)
    finally:
        for level in levels:
            level.close()  # type: ignore[attr-defined]  # so that no visit outlasts a failure
