"""What was read from objects that never change, kept within a limit of size."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

import pyarrow as pa

MAX_BYTES = 256 << 20
T = TypeVar("T")


class Cache(Generic[T]):
    """What was used longest ago goes first. By default it holds tables, and the limit is in bytes."""

    def __init__(self, limit: int, weigh: Callable[[T], int] = pa.Table.get_total_buffer_size) -> None:
        self._limit, self._weigh, self._lock = limit, weigh, threading.Lock()
        self._held: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()
        self._turns: WeakValueDictionary[Hashable, threading.Lock] = WeakValueDictionary()
        self.size = 0

    def get(self, key: Hashable, read: Callable[[], T]) -> T:
        """Of many threads that ask at once, one reads and the others wait for it."""
        with self._lock:
            turn = self._turns.setdefault(key, threading.Lock())
        with turn:
            with self._lock:
                if key in self._held:
                    self._held.move_to_end(key)
                    return self._held[key][0]
            value = read()
            with self._lock:
                self._held[key] = value, self._weigh(value)
                self.size += self._held[key][1]
                while self.size > self._limit:
                    self.size -= self._held.popitem(last=False)[1][1]
            return value


TILES: Cache[pa.Table] = Cache(MAX_BYTES)
