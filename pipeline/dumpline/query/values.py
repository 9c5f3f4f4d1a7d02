"""One dumped tensor, and the questions that its values answer."""

import math
import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dumpline.errors import BadArgument
from dumpline.formats.saving import save_npy
from dumpline.kernel import Tolerance
from dumpline.kernel.dtypes import elements
from dumpline.query.difference import MAX_ELEMENTS, Difference, difference_of
from dumpline.query.extremes import Element, Extremes, extremes_of
from dumpline.query.raw_values import RawValues
from dumpline.query.selection import Index, select

LISTED = 20


@dataclass(frozen=True, slots=True)
class NonFinite:
    count: int
    first: tuple[Element, ...]
    """In C order."""


@dataclass(frozen=True, slots=True)
class Value:
    """Comes from `Run.value`. Each method reads the tensor's file, and raises ValuesUnavailable if it cannot.

    A `slice` is text such as `"[0, 2:5, :]"`, or an index such as `numpy.s_[0, 2:5]`. Positions are always those in
    the whole tensor.
    """

    run: str
    rank: int
    step: int
    node: str
    side: str
    slot: int
    occurrence: int
    dtype: str
    shape: tuple[int, ...]
    path: str
    _key: str = field(repr=False)
    _non_finite: int = field(repr=False)
    _raw: RawValues = field(repr=False, compare=False)

    def read(self, slice: Index = None) -> NDArray[Any]:
        """The selected elements, in the tensor's own type."""
        selection = select(self.shape, slice)
        result, filled = np.empty(selection.count, elements(self.dtype, b"").dtype), 0
        for _, values in self._raw.blocks(selection):
            result[filled : filled + values.size] = values
            filled += values.size
        return result.reshape(selection.shape)

    def non_finite(self, slice: Index = None, *, limit: int = LISTED) -> NonFinite:
        """How many of the selected elements are NaN or infinite, and where the first `limit` of those are."""
        _check_limit(limit)
        selection = select(self.shape, slice)
        # The stored count tells when there is no more to find.
        whole = selection.count == math.prod(self.shape)
        enough = min(limit, self._non_finite) if whole else self._non_finite
        count, first = 0, list[Element]()
        if not enough:
            self._raw.check()
        for block, values in self._raw.blocks(selection) if enough else ():
            with np.errstate(invalid="ignore"):
                found = np.flatnonzero(~np.isfinite(values))
            first += [Element(block.position(int(at)), values[at].item()) for at in found[: limit - len(first)]]
            count += found.size
            if count >= enough:
                break
        return NonFinite(self._non_finite if whole else count, tuple(first))

    def extremes(self, slice: Index = None) -> Extremes:
        """The lowest and the highest of the selected finite elements, and those nearest to and farthest from zero."""
        return extremes_of(self._raw.blocks(select(self.shape, slice)))

    def diff(
        self, other: "Value", slice: Index = None, *, rtol: float = 1e-5, atol: float = 1e-8, limit: int = LISTED
    ) -> Difference:
        """This tensor less `other`, which has the same shape and any type, with the `limit` largest differences."""
        _check_limit(limit)
        if not isinstance(other, Value):
            raise BadArgument("The other tensor must come from Run.value.")
        if not (0 <= rtol < math.inf and 0 <= atol < math.inf):
            raise BadArgument(f"rtol and atol must be finite and not negative, but they are {rtol} and {atol}.")
        if self.shape != other.shape:
            raise BadArgument(f"Cannot compare the shape {list(self.shape)} with the other's {list(other.shape)}.")
        selection = select(self.shape, slice)
        ours, theirs = self._raw.blocks(selection), other._raw.blocks(selection)
        return difference_of(selection, ours, theirs, Tolerance(rtol, atol), limit)

    def save(self, path: str | os.PathLike[str], slice: Index = None) -> None:
        """Writes the selected elements as a `.npy` file, with bfloat16 and float8 as float32."""
        if os.fspath(path).endswith(os.sep):
            raise BadArgument(f"{os.fspath(path)} names a folder. Name a file.")
        if os.path.realpath(path) == os.path.realpath(self.path):
            raise BadArgument(f"{os.fspath(path)} is the dump's own file. Save to another.")
        selection = select(self.shape, slice)
        save_npy(path, self.dtype, selection.shape, (values for _, values in self._raw.blocks(selection)))


def json_number(value: complex) -> object:
    """A complex one is its real and its imaginary part."""
    return [value.real, value.imag] if isinstance(value, complex) else value


def _check_limit(limit: int) -> None:
    if not 0 <= limit <= MAX_ELEMENTS:
        raise BadArgument(f"The limit must be from 0 to {MAX_ELEMENTS:,}, not {limit:,}.")
