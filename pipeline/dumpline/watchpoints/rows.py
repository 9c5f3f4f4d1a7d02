"""Chosen rows of a segment table, read as NumPy columns."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dumpline.results.segments import TENSOR_ID
from dumpline.watchpoints.reasons import Reason

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
T = TypeVar("T")


class Rows:
    """A column is converted once, and shared by every choice of rows from the same table."""

    def __init__(self, table: pa.Table, at: Ints | None = None, cache: dict[Hashable, Any] | None = None) -> None:
        self.table = table
        self.at = np.arange(table.num_rows) if at is None else at
        """Each row's number in the table."""
        self._whole = at is None
        self._cache = {} if cache is None else cache

    def __len__(self) -> int:
        return len(self.at)

    def where(self, chosen: Mask | Ints) -> "Rows":
        return Rows(self.table, self.at[chosen], self._cache)

    def numbers(self, name: str) -> Floats:
        """NaN where the column is null."""
        return self._column(name, lambda: np.asarray(self.table[name].to_numpy(), np.float64))

    def integers(self, name: str) -> NDArray[Any]:
        """Zero where the column is null."""
        return self._column((name, int), lambda: self.table[name].fill_null(0).to_numpy())

    def known(self, name: str) -> Mask:
        return self._column((name, None), lambda: self.table[name].is_valid().to_numpy())

    def cells(self, name: str) -> pa.Array:
        # Taking from a column of many chunks would join them each time.
        return self._cached((name, pa.Array), self.table[name].combine_chunks).take(self.at)

    def matches(self, name: str, pattern: str) -> Mask:
        """Where RE2 finds the pattern in a text column. Each distinct text is searched once."""

        def encode() -> tuple[pa.Array, NDArray[np.intp]]:
            encoded = self.table[name].combine_chunks().dictionary_encode()
            return encoded.dictionary, encoded.indices.to_numpy().astype(np.intp)

        def search() -> Mask:
            texts, codes = self._cached((name, str), encode)
            found: Mask = pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)
            return found[codes]

        return self._column((name, pattern), search)

    def non_finite(self) -> Ints:
        """The NAN and INF reasons of each row."""

        def codes() -> Ints:
            nan, above, below = (
                self.table[name].fill_null(False).to_numpy() for name in ("has_nan", "has_pos_inf", "has_neg_inf")
            )
            return flag(nan, Reason.NAN) | flag(above | below, Reason.INF)

        return self._column(Reason, codes)

    def tensors(self) -> pa.Array:
        """Names that are the same on every rank and step. Tensors of one step that share a key are numbered."""
        parts = (self.cells(name).cast(pa.string()) for name in TENSOR_ID)
        names = pc.binary_join_element_wise(*parts, "|")
        codes = names.dictionary_encode().indices.to_numpy()
        order = np.lexsort((codes, self.integers("rank"), self.integers("step")))
        starts = run_starts(codes[order], self.integers("rank")[order], self.integers("step")[order])
        if len(starts) == len(self):
            return names
        repeats = np.empty(len(self), np.int64)
        repeats[order] = np.arange(len(self)) - np.repeat(starts, np.diff(starts, append=len(self)))
        return pc.if_else(repeats > 0, pc.binary_join_element_wise(names, pc.cast(repeats, pa.string()), "|"), names)

    def split(self, *names: str) -> list["Rows"]:
        """The groups that agree on these integer columns, in ascending order."""
        if not len(self):
            return []
        columns = [self.integers(name) for name in names]
        order = np.lexsort(columns[::-1])
        return [self.where(each) for each in np.split(order, run_starts(*(each[order] for each in columns))[1:])]

    def _column(self, key: Hashable, make: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        column = self._cached(key, make)
        return column if self._whole else column[self.at]

    def _cached(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._cache:
            self._cache[key] = make()
        value: T = self._cache[key]
        return value


def flag(where: Mask, reason: Reason) -> Ints:
    return where * np.int64(reason)


def run_starts(*columns: NDArray[Any]) -> Ints:
    """Where any of the columns differs from the row before."""
    new = np.ones(len(columns[0]), bool)
    new[1:] = np.logical_or.reduce([each[1:] != each[:-1] for each in columns])
    return np.flatnonzero(new)
