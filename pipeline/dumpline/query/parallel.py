"""Reading many objects at once."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from dumpline.blobs.contract import Blobs

THREADS = 8
T = TypeVar("T")
R = TypeVar("R")


def in_parallel(read: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map`. It reads only a few ahead, so memory stays bounded."""
    rest = iter(items)
    if len(first := list(itertools.islice(rest, 2))) < 2:  # a thread would only add to the wait
        yield from map(read, first)
        return
    with ThreadPoolExecutor(THREADS, "dumpline-read") as pool:
        ahead: deque[Future[R]] = deque()
        for item in itertools.chain(first, rest):
            ahead.append(pool.submit(read, item))
            if len(ahead) == THREADS:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


def in_parallel_if_remote(blobs: Blobs, read: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """For objects that are decoded in Python, where threads gain only the wait for a server."""
    return in_parallel(read, items) if "://" in blobs.url else map(read, items)
