"""Find where one sample's output comes to depend on another's input.

One pass changes half of the samples, and another the other half. An element that both reach depends on two samples,
wherever it lies. Many models mix samples on purpose, so only the calls that do it by mistake are told.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from dumpline.capture.pytorch.fence import Abandoned
from dumpline.capture.pytorch.probes import functions
from dumpline.capture.pytorch.probes.passes import Input, Mask, Passes, Pick, operand, output, result
from dumpline.capture.pytorch.probes.trace import Call, Excerpt, Key
from dumpline.model.probe_results import MixedSamples

LEAST_SHARE = 0.01
LEAST_EFFECT = 1e-3
"""If a sample moves its own output by less, what it does to another's would be lost in rounding."""
ATTENTION_CALLS = 16
"""An attention's softmax and second product come within this many calls of its first product."""
NO_EFFECT = "its output did not follow changes to its input"
ONE_SAMPLE = "its batch has one sample, so no two could be seen to mix"
_SEQUENTIAL = ("attention", "recurrence")


class Reach(NamedTuple):
    """These are the elements of one tensor that each half of the samples has changed."""

    excerpt: Excerpt
    first: Mask
    second: Mask
    change: NDArray[np.float32]
    """This has a row for each half."""

    @property
    def shared(self) -> float:
        return float(np.mean(self.first & self.second))

    @property
    def is_reached(self) -> bool:
        return bool(self.first.any() and self.second.any())

    def parts_along(self, dimension: int) -> bool:
        """True if no index along this dimension has elements of both halves."""
        indices = self.excerpt.indices(dimension)
        return self.is_reached and not np.intersect1d(indices[self.first], indices[self.second]).size

    def has_batch_dimension(self, samples: int, *, may_be_merged: bool = False) -> bool:
        sizes = enumerate(self.excerpt.shape)
        return any(
            self.parts_along(at) for at, size in sizes if size == samples or (may_be_merged and not size % samples)
        )


def find_mixing(passes: Passes, data: Input, time: int | None) -> MixedSamples | None:
    """Unless the dimension of `time` is known, samples may lie along either of the first two. Raises Abandoned."""
    shape = tuple(data.values.shape)
    dimensions = [at for at in range(min(2, len(shape))) if at != time]
    if shape[dimensions[0]] == 1:
        raise Abandoned(ONE_SAMPLE)
    splits: list[_Split] = []
    for dimension in dimensions:
        if shape[dimension] == 1 or dimension == time:
            continue
        split = _Split(passes, data, dimension)
        time = split.dimension_of_positions() if time is None else time
        if split.outputs and dimension != time:
            if split.is_clean and max(reach.change.max() for reach in split.outputs) < LEAST_EFFECT:
                raise Abandoned(NO_EFFECT)
            if split.is_clean:
                return None
            splits.append(split)
    if not splits:
        raise Abandoned(NO_EFFECT)
    if len(shape) <= 3 and 1 in shape[:2] and time is None:  # it may be one sample, sequence first
        raise Abandoned(splits[0].doubt())
    return _blame(splits)


def _blame(splits: list["_Split"]) -> MixedSamples:
    """It is a mistake only if it is one along each dimension that may be the batch's."""
    kept = [one for one in splits if one.is_in_output()] or [one for one in splits if one.is_in_output(merged=True)]
    kept = [one for one in kept if one is splits[0] or not one.is_of_features]
    if doubtful := [one for one in kept if not one.mistake] if kept else splits:
        raise Abandoned(doubtful[0].doubt())
    # Attention and recurrence are right along the dimension of time, so any other cause shows which is the batch's.
    return min((one.finding() for one in kept), key=lambda found: found.cause in _SEQUENTIAL)


class _Split:
    """Holds two passes, which take one of the input's dimensions for the batch's."""

    def __init__(self, passes: Passes, data: Input, dimension: int) -> None:
        self._passes, self._data, self.dimension = passes, data, dimension
        self._shape = tuple(data.values.shape)
        self._samples = self._shape[dimension]
        self._half = np.array([sample.bit_count() % 2 == 0 for sample in range(self._samples)])  # it has no period
        half = torch.from_numpy(self._half).view([-1 if at == dimension else 1 for at in range(len(self._shape))])
        self._traces = passes.with_change(data, half), passes.with_change(data, ~half)
        reaches = (self._reach(output(at)) for at in range(len(passes.base.outputs)))
        self.outputs = [reach for reach in reaches if reach and reach.is_reached]
        self._wrong = [reach for reach in self.outputs if reach.shared >= LEAST_SHARE or self._is_misplaced(reach)]
        self.is_clean = not self._wrong
        self._first: Call | None = None
        self.mistake = None if self.is_clean else self._find_mistake()

    @property
    def is_of_features(self) -> bool:
        """True if a layer has a weight for each index along the dimension, as none has for samples."""
        return bool(self._first and self._first.function in functions.WEIGHTED_SUMS and not self.mistake)

    def is_in_output(self, *, merged: bool = False) -> bool:
        """True if a mixed output has a row for each sample."""
        shapes = [reach.excerpt.shape for reach in self._wrong]
        if merged:
            return any(shape[0] % self._samples == 0 for shape in shapes)
        return any(self._samples in shape[: 1 + (len(shape) > 2)] for shape in shapes)

    def dimension_of_positions(self) -> int | None:
        """Return the dimension along which the model adds a table of constants to its input, if it does."""
        calls = self._passes.base.calls
        if not _is_only_data(self._passes, self._shape) or any(functions.is_draw(name) for _, name, _ in calls):
            return None  # what it adds may belong to each sample, as a class or a noise level does
        for key, call in calls.items():
            if functions.cause_of(call.function) in _SEQUENTIAL:
                break
            terms = [self._reach(operand(key, at)) for at in (0, 1) if call.function in functions.SUMS]
            data = [one.excerpt for one in terms if one and one.is_reached]
            tables = [one.excerpt for one in terms if one and not one.change.any()]
            if data and tables and (dimension := _along(tables[0], data[0].shape, self._shape)) is not None:
                return dimension
        return None

    def doubt(self) -> str:
        place = f"{self._first.function} in {self._first.module}" if self._first else "it"
        return f"{place} combines the rows of its input, which may be on purpose, and hides any mixing after it"

    def finding(self) -> MixedSamples:
        call, reach = self.mistake, max(self._wrong, key=lambda reach: reach.shared)
        assert call
        moved, change = reach.first & reach.second, reach.change.min(0)
        if reach.shared < LEAST_SHARE:
            rows = reach.excerpt.indices(reach.excerpt.shape.index(self._samples))
            moved, change = np.where(self._half[rows], reach.second, reach.first), reach.change.max(0)
        where = call.module, call.function, functions.cause_of(call.function)
        sizes = float(moved.mean()), float(change[moved].max(initial=0))
        source = self._passes.job.source(call.stack)
        return MixedSamples("samples", *where, self._shape, self.dimension, *sizes, None, source)

    def _reach(self, pick: Pick, finer: float = 1) -> Reach | None:
        first, second = (self._passes.changes(trace, pick, finer=finer) for trace in self._traces)
        if first is None or second is None or not (excerpt := pick(self._passes.base)):
            return None
        return Reach(excerpt, first > 0, second > 0, np.stack([first, second]))

    def _is_misplaced(self, reach: Reach) -> bool:
        """True for an output that is laid out like the input, and whose rows hold parts of several samples."""
        shape = reach.excerpt.shape
        is_like_input = len(shape) > 2 and sorted(shape[:2]) == sorted(self._shape[:2])
        return is_like_input and not reach.has_batch_dimension(self._samples)

    def _find_mistake(self) -> Call | None:
        """Return the call that first mixes, or the reshape that led to that. None if it may do so on purpose."""
        scramble = None
        for key, call in self._passes.base.calls.items():
            if not (reach := self._reach(result(key))) or not reach.is_reached:
                continue
            if reach.shared:
                self._first = call
                return scramble or (call if reach.shared >= LEAST_SHARE and self._is_mistake(key, call) else None)
            if scramble and self._is_restored(key, call, reach):
                scramble = None
            elif call.function in functions.RESHAPES and self._scrambles(key, reach):
                scramble = scramble or call
        return scramble

    def _is_restored(self, key: Key, call: Call, after: Reach) -> bool:
        if call.function not in functions.RESHAPES or not (before := self._reach(operand(key, 0))):
            return False
        return after.has_batch_dimension(self._samples) and not before.has_batch_dimension(self._samples)

    def _scrambles(self, key: Key, after: Reach) -> bool:
        """True for a reshape that gives the shape which a transpose would, with the samples no longer apart."""
        if not (before := self._reach(operand(key, 0))) or not before.has_batch_dimension(self._samples):
            return False
        old, new = before.excerpt.shape, after.excerpt.shape
        is_like_transpose = sorted(old) == sorted(new) or new[0] == self._samples
        return is_like_transpose and not after.has_batch_dimension(self._samples)

    def _is_mistake(self, key: Key, call: Call) -> bool:
        cause, given = functions.cause_of(call.function), self._reach(operand(key, 0), finer=100)
        if cause in ("other", "reshape") or not given or given.shared:  # it may only have magnified a faint mixing
            return False
        shape = given.excerpt.shape
        if not given.has_batch_dimension(self._samples, may_be_merged=cause not in _SEQUENTIAL):
            return False
        if cause not in _SEQUENTIAL:
            return True
        # A layer that is given one sequence is meant to mix its rows, be they tokens, frames or nodes.
        if call.function in (functions.ATTENTION_LAYER, *functions.RECURRENCES):
            return len(shape) == 3 and 1 not in shape[:2]
        has_tokens = len(self._shape) >= 2 + self._data.values.is_floating_point()
        is_attention = call.function == functions.FUSED_ATTENTION or self._leads_to_attention(key)
        return has_tokens and is_attention and len(shape) > 2 and shape[0] > 1

    def _leads_to_attention(self, key: Key) -> bool:
        """A contrastive loss has a product and a softmax too, but multiplies nothing by the result."""
        later = islice(self._calls_after(key), ATTENTION_CALLS)
        return any(name == "softmax" for name in later) and any(name in functions.PRODUCTS for name in later)

    def _calls_after(self, key: Key) -> Iterator[str]:
        keys = list(self._passes.base.calls)
        return (function for _, function, _ in keys[keys.index(key) + 1 :])


def _is_only_data(passes: Passes, shape: tuple[int, ...]) -> bool:
    """True if the call's other arguments are flags, or are laid out like its data or like an attention's mask."""
    args, kwargs = passes.call.arguments
    given = [one for one in (*args, *kwargs.values()) if not isinstance(one, bool | None)]
    layouts = (shape[:2], *((size, size) for size in shape[:2]))
    return all(isinstance(one, torch.Tensor) and one.shape[:2] in layouts for one in given)


def _along(table: Excerpt, shape: tuple[int, ...], input_shape: tuple[int, ...]) -> int | None:
    """Return the one of a tensor's first two dimensions for which a table has rows that differ."""
    if len(shape) != 3 or shape[:2] != input_shape[:2] or 1 in shape or len(np.unique(table.values)) <= shape[2]:
        return None
    return {(shape[0], 1, shape[2]): 0, (1, *shape[1:]): 1, shape[1:]: 1}.get(table.shape)
