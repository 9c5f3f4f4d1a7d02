"""The totals and observations of a page's steps, light or not, as the rules read them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dumpline.model.codec import adapter_of
from dumpline.model.observations import Observation, Observations

Kind = TypeVar("Kind")


class PageTotals:
    """`table` is in order of step and rank. What is wanted at every step is worked out for all at once."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table.combine_chunks()
        steps, self._starts = np.unique(table["step"].to_numpy(), return_index=True)
        self._places = dict(zip(steps.tolist(), range(len(steps)), strict=True))
        self._columns: dict[str, NDArray[np.float64]] = {}
        self.bounds: list[int] = [*self._starts.tolist(), table.num_rows]
        self.ranks: list[int] = table["rank"].to_pylist()

    def of(self, step: int) -> "StepTotals | None":
        return StepTotals(self, self._places[step]) if step in self._places else None

    @cached_property
    def observations(self) -> dict[int, list[tuple[int, Observation]]]:
        """By the place of their step."""
        found: dict[int, list[tuple[int, Observation]]] = {}
        column = self.table["observations"]
        rows = np.flatnonzero(np.asarray(column.is_valid()))
        places = np.searchsorted(self._starts, rows, "right") - 1
        for row, place, text in zip(rows.tolist(), places.tolist(), column.drop_null().to_pylist(), strict=True):
            own = adapter_of(Observations).validate_json(text)
            found.setdefault(place, []).extend((self.ranks[row], observation) for observation in own)
        return found

    @cached_property
    def worst_losses(self) -> NDArray[np.float64]:
        """Each row's loss, as it would be if all of its backward passes had been like the one with the highest."""
        (values, ends), losses = self.lists("losses"), self.column("loss").copy()
        if len(rows := np.flatnonzero(counts := np.diff(ends))):
            with np.errstate(all="ignore"):
                losses[rows] = np.maximum.reduceat(values[: ends[-1]], ends[rows]) * counts[rows]
        return losses

    @cached_property
    def across_ranks(self) -> list[tuple[float, float, float]]:
        """For each step: the highest loss, the gradient norm and the learning rate. One that is unknown is NaN."""
        loss, whole, lr = (
            np.fmax.reduceat(values, self._starts)
            for values in (self.worst_losses, self.column("grad_norm"), self.column("lr"))
        )
        with np.errstate(all="ignore"):
            shards = np.sqrt(np.add.reduceat(np.square(self.table["shard_norm"].fill_null(0).to_numpy()), self._starts))
            norm = np.where(shards == 0, whole, np.hypot(np.nan_to_num(whole), shards))
        return list(zip(loss.tolist(), norm.tolist(), lr.tolist(), strict=True))

    def lists(self, name: str) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
        """A column's numbers end to end, and where each row's begin."""
        column = self.table[name].chunk(0)
        return column.values.to_numpy(zero_copy_only=False), column.offsets.to_numpy()

    @cached_property
    def weight_norms(self) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
        return self.lists("weight_norms")

    def column(self, name: str) -> NDArray[np.float64]:
        if name not in self._columns:
            self._columns[name] = self.table[name].to_numpy()
        return self._columns[name]


@dataclass(slots=True)
class StepTotals:
    """One step on the ranks that the recorder has given totals."""

    page: PageTotals
    place: int

    @property
    def ranks(self) -> list[int]:
        return self.page.ranks[self._rows]

    @property
    def across_ranks(self) -> tuple[float, float, float]:
        return self.page.across_ranks[self.place]

    @property
    def worst_losses(self) -> NDArray[np.float64]:
        return self.page.worst_losses[self._rows]

    def observed(self, kind: type[Kind]) -> list[tuple[int, Kind]]:
        """Each with its rank, in order."""
        return [(rank, one) for rank, one in self.page.observations.get(self.place, ()) if isinstance(one, kind)]

    def numbers(self, column: str) -> NDArray[np.float64]:
        """A column of the sheets, for each of `ranks`. One that is unknown is NaN."""
        return self.page.column(column)[self._rows]

    def values(self, column: str) -> list[Any]:
        """The same for any other column."""
        values: list[Any] = self.page.table[column][self._rows].to_pylist()
        return values

    def weight_norms(self, position: int) -> list[float]:
        """Of the rank at that position in `ranks`."""
        (values, ends), row = self.page.weight_norms, self.page.bounds[self.place] + position
        norms: list[float] = values[ends[row] : ends[row + 1]].tolist()
        return norms

    @property
    def _rows(self) -> slice:
        return slice(self.page.bounds[self.place], self.page.bounds[self.place + 1])
