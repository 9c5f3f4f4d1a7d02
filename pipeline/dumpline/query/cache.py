"""Tables read from objects that never change, kept within a limit of size."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable

import pyarrow as pa

MAX_BYTES = 256 << 20


class Cache:
    """The table that was used longest ago goes first."""

    def __init__(self, limit: int) -> None:
        self._limit, self._lock = limit, threading.Lock()
        self._tables: OrderedDict[Hashable, tuple[pa.Table, int]] = OrderedDict()
        self.size = 0

    def get(self, key: Hashable, read: Callable[[], pa.Table]) -> pa.Table:
        with self._lock:
            if key in self._tables:
                self._tables.move_to_end(key)
                return self._tables[key][0]
        table = read()
        with self._lock:
            if key not in self._tables:
                self._tables[key] = table, table.get_total_buffer_size()
                self.size += self._tables[key][1]
            while self.size > self._limit:
                self.size -= self._tables.popitem(last=False)[1][1]
        return table


TILES = Cache(MAX_BYTES)
