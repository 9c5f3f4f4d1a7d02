"""A graph's columns as arrays, for work on all nodes at once."""

from collections.abc import Hashable, Sequence
from itertools import chain, count
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T", bound=Hashable)
Indices = NDArray[np.int64]


def coded(column: Sequence[T]) -> tuple[list[T], Indices]:
    """The distinct values in order of first use, and each row's place among them."""
    places = dict(zip(dict.fromkeys(column), count()))
    return list(places), np.fromiter(map(places.__getitem__, column), np.int64, len(column))


class Edges(NamedTuple):
    """One row per input, in order of consumer and position."""

    producers: Indices
    consumers: Indices
    positions: Indices


def edges_of(inputs: Sequence[tuple[int, ...]]) -> Edges:
    """Leaves out the inputs that the file doesn't define."""
    counts = np.fromiter(map(len, inputs), np.int64, len(inputs))
    producers = np.fromiter(chain.from_iterable(inputs), np.int64, int(counts.sum()))
    consumers = np.repeat(np.arange(len(inputs)), counts)
    positions = np.arange(len(producers)) - np.repeat(np.cumsum(counts) - counts, counts)
    known = producers >= 0
    return Edges(producers[known], consumers[known], positions[known])


class Groups:
    """Rows by key, for keys from 0 to `size` - 1. Each group keeps the rows' order."""

    def __init__(self, keys: Indices, size: int) -> None:
        self._rows = np.argsort(keys, kind="stable")
        self.starts: list[int] = [0, *np.cumsum(np.bincount(keys, minlength=size)).tolist()]

    def rows(self, key: int, stop: int | None = None) -> Indices:
        """Of one key, or of all from it up to `stop`."""
        return self._rows[self.starts[key] : self.starts[key + 1 if stop is None else stop]]

    def size(self, key: int) -> int:
        return self.starts[key + 1] - self.starts[key]
