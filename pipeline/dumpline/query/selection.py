"""Which elements of a tensor a slice selects."""

import math
import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import SupportsIndex, TypeAlias

from dumpline.errors import BadArgument

_Item: TypeAlias = SupportsIndex | slice | EllipsisType
Index: TypeAlias = str | _Item | tuple[_Item, ...] | None

_NUMBER = re.compile(r"[-+]?\d{1,30}", re.ASCII)
_ADVICE = "Give an integer or start:stop:step for each dimension, as in [0, 2:5, :]."


@dataclass(frozen=True, slots=True)
class Selection:
    ranges: tuple[range, ...]
    """One for each dimension of the tensor."""
    kept: tuple[bool, ...]
    """False for a dimension that an integer drops."""

    def __str__(self) -> str:
        return f"[{', '.join(map(_spelled, self.ranges, self.kept))}]"

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(each) for each, kept in zip(self.ranges, self.kept, strict=True) if kept)

    @property
    def count(self) -> int:
        return math.prod(map(len, self.ranges))

    def position(self, flat: int) -> tuple[int, ...]:
        """The place in the whole tensor of the selected element with this number in C order."""
        backwards = []
        for each in reversed(self.ranges):
            flat, at = divmod(flat, len(each))
            backwards.append(each[at])
        return tuple(reversed(backwards))

    def blocks(self, limit: int) -> Iterator["Selection"]:
        """Parts of 1 to `limit` elements that cover it in C order."""
        if self.count > limit:
            axis, outer = next((axis, each) for axis, each in enumerate(self.ranges) if len(each) > 1)
            rows = max(1, limit // (self.count // len(outer)))
            for start in range(0, len(outer), rows):
                yield from self._with(axis, outer[start : start + rows]).blocks(limit)
        elif self.count:
            yield self

    def corner(self, limit: int) -> "Selection":
        """The start of each dimension, with at most `limit` elements in all."""
        corner = self
        while corner.count > limit:
            axis, longest = max(enumerate(corner.ranges), key=lambda each: len(each[1]))
            corner = corner._with(axis, longest[: len(longest) * 3 // 4])
        return corner

    def _with(self, axis: int, indices: range) -> "Selection":
        return replace(self, ranges=(*self.ranges[:axis], indices, *self.ranges[axis + 1 :]))


def select(shape: tuple[int, ...], index: Index) -> Selection:
    """As NumPy's basic indexing would, from such an index or from its text. None selects everything."""
    if isinstance(index, str):
        index = _parse(index)
    items = [] if index is None else list(index) if isinstance(index, tuple) else [index]
    dots = [at for at, item in enumerate(items) if item is Ellipsis]
    if len(dots) > 1:
        raise BadArgument("A slice can have only one '...'.")
    spare = len(shape) - len(items) + len(dots)
    if spare < 0:
        raise BadArgument(f"The slice has {len(shape) - spare} dimensions, but the tensor's shape is {list(shape)}.")
    at = dots[0] if dots else len(items)
    items[at : at + 1] = [slice(None)] * spare
    ranges = tuple(_range(item, axis, shape) for axis, item in enumerate(items))
    return Selection(ranges, tuple(isinstance(item, slice) for item in items))


def _range(item: _Item, axis: int, shape: tuple[int, ...]) -> range:
    indices = range(shape[axis])
    try:
        if isinstance(item, bool | EllipsisType):
            raise TypeError
        chosen = indices[item] if isinstance(item, slice) else [indices[operator.index(item)]]
    except IndexError:
        raise BadArgument(f"The index {item} is outside dimension {axis} of the shape {list(shape)}.") from None
    except ValueError:
        raise BadArgument("A slice's step cannot be 0.") from None
    except TypeError:
        raise BadArgument(f"Cannot select by {item!r:.60}. {_ADVICE}") from None
    if isinstance(chosen, range) and len(chosen) > 1:
        return chosen
    return range(chosen[0], chosen[0] + 1) if chosen else range(0)


def _parse(text: str) -> tuple[_Item, ...]:
    inner = text.strip()
    if inner.startswith("[") and inner.endswith("]"):
        inner = inner[1:-1].strip()
    items: list[_Item] = []
    for word in inner.removesuffix(",").split(",") if inner else []:
        bounds = [bound.strip() for bound in word.split(":")]
        if bounds == ["..."]:
            items.append(...)
        elif bounds == [""] or len(bounds) > 3 or not all(_NUMBER.fullmatch(bound) for bound in bounds if bound):
            raise BadArgument(f"Cannot read {word.strip()[:60]!r} in the slice. {_ADVICE}")
        else:
            items.append(slice(*(int(bound) if bound else None for bound in bounds)) if bounds[1:] else int(word))
    return tuple(items)


def _spelled(indices: range, kept: bool) -> str:
    if not kept:
        return str(indices.start)
    return f"{indices.start}:{indices.stop if indices.stop >= 0 else ''}" + f":{indices.step}" * (indices.step != 1)
