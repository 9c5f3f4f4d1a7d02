"""Measure a step's tensors, and know them again by their values.

MindSpore copies views and wraps tensors anew out of sight, so neither identity nor an address alone says what made one.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dumpline import kernel
from dumpline.capture.mindspore.tensors import as_array
from dumpline.capture.step_record import Measurement, RecordedNode, RecordedTensor
from dumpline.capture.value_files import ValueFiles
from dumpline.kernel.arrays import chunks_of


class Seen(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    measurement: Measurement
    address: int = 0

    @property
    def kinds(self) -> int:
        return self.measurement.kinds

    def given_by(self, call: RecordedNode) -> RecordedTensor:
        value = call.give(self.dtype, self.shape)
        value.measurement = self.measurement
        return value

    def held_by(self, source: RecordedNode) -> RecordedTensor:
        """Return a source's value at some moment, which may not be the one that its row shows."""
        value = RecordedTensor(source, 0, self.dtype, self.shape)
        value.measurement = self.measurement
        return value


class TensorTracker:
    def __init__(self, values: ValueFiles, evidence_bytes: int, *, keeps_all: bool) -> None:
        self._values, self._room, self._keeps_all = values, evidence_bytes, keeps_all
        self._known: dict[tuple[object, ...], RecordedTensor] = {}
        self._held: dict[Measurement, NDArray[Any]] = {}

    def see(self, tensor: Any, *, wanted: bool = False) -> Seen:
        """`wanted` says that it will have a row, and so is to be kept if all tensors are."""
        return self.see_array(as_array(tensor), wanted=wanted)._replace(address=tensor.data_ptr())

    def see_array(self, array: NDArray[Any], *, wanted: bool) -> Seen:
        seen = Seen(kernel.dtype_name(array.dtype), array.shape, Measurement(kernel.measure_array(array)))
        if wanted and self._keeps_all:
            self._store(seen.measurement, array)
        return seen

    def find(self, seen: Seen) -> RecordedTensor | None:
        """Of equal tensors, that at the same address counts, and else the latest."""
        key = seen.dtype, seen.shape, seen.measurement.packed
        return self._known.get((*key, seen.address)) or self._known.get(key)

    def remember(self, seen: Seen, value: RecordedTensor) -> RecordedTensor:
        key = seen.dtype, seen.shape, seen.measurement.packed
        self._known[key] = self._known[(*key, seen.address)] = value
        return value

    def keep(self, value: RecordedTensor, tensor: Any) -> None:
        """For a tensor that was measured before it was known to have a row."""
        if self._keeps_all and value.measurement and not value.measurement.stored:
            self._store(value.measurement, as_array(tensor))

    def hold(self, measurement: Measurement | None, tensor: Any) -> None:
        """Copy a tensor that may turn out to be evidence, if there is room."""
        if measurement and not self._keeps_all and measurement not in self._held and tensor.nbytes <= self._room:
            self._held[measurement] = np.array(as_array(tensor))
            self._room -= tensor.nbytes

    def keep_evidence(self, calls: list[RecordedNode]) -> None:
        for value in (value for call in calls for value in (*call.inputs, *call.outputs)):
            if value.measurement and (array := self._held.pop(value.measurement, None)) is not None:
                self._store(value.measurement, array)

    def _store(self, measurement: Measurement, array: NDArray[Any]) -> None:
        dtype = kernel.dtype_name(array.dtype)
        measurement.stored = self._values.add(dtype, array.shape, array.nbytes, chunks_of(array))
