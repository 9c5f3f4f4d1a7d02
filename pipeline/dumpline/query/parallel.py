"""Reading many objects at once."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

THREADS = 8
T = TypeVar("T")
R = TypeVar("R")


def in_parallel(read: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map`. It reads only a few ahead, so memory stays bounded."""
    with ThreadPoolExecutor(THREADS, "dumpline-read") as pool:
        ahead: deque[Future[R]] = deque()
        for item in items:
            ahead.append(pool.submit(read, item))
            if len(ahead) == THREADS:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
