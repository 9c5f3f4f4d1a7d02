"""Identify tensors by storage, offset and strides, so that views are measured once."""

import os
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dumpline import kernel
from dumpline.capture.pytorch.collectives import Collective
from dumpline.capture.pytorch.device import DeviceMeasurer
from dumpline.capture.pytorch.in_flight import InFlight
from dumpline.capture.pytorch.streams import is_capturing
from dumpline.capture.pytorch.tensors import DTYPES, as_numpy, byte_range, extent, first_bad_row, local, memory_of
from dumpline.capture.step_record import Measurement, RecordedNode, RecordedTensor, StepRecord
from dumpline.capture.value_files import ValueFiles
from dumpline.kernel.arrays import chunks_of

KERNEL_READS_HOST = True
"""If this is False, tensors on the host are measured as those on an accelerator are."""
COPIED_BYTES = 16 << 20
"""A larger tensor with gaps in its memory is measured a piece at a time."""
_CAPTURED = "lacks statistics, because a device graph was being captured. Its replays are not recorded either"

Geometry = tuple[int, tuple[int, ...], tuple[int, ...], torch.dtype]
"""This is a tensor's offset, shape, strides and dtype."""


class Block:
    """A block is a storage's content until it is next written. It keeps no tensor alive."""

    __slots__ = ("measurements", "storage", "values", "version", "writers")

    def __init__(self, storage: Any, version: int) -> None:
        self.storage, self.version = weakref.ref(storage), version
        self.values: dict[Geometry, RecordedTensor] = {}
        self.measurements: dict[object, Measurement] = {}
        self.writers: list[RecordedTensor] = []
        """These are the outputs that the content is made of."""

    def keep_untouched(self, earlier: "Block", written: Geometry) -> None:
        """Take over the values that a write has missed, such as the other gradients in FSDP's flat buffer."""
        start, stop = byte_range(*written)
        for geometry, value in earlier.values.items():
            first, last = byte_range(*geometry)
            if last <= start or stop <= first:
                self.values.setdefault(geometry, value)


Location = tuple[Tensor, Block, Geometry]


class TensorTracker:
    def __init__(self, record: StepRecord, values: ValueFiles | None, in_flight: InFlight, *, by_version: bool) -> None:
        """With `values`, it keeps every tensor. Unless `by_version`, it must be told of each write."""
        self._record, self._values, self._by_version = record, values, by_version
        self._in_flight = in_flight
        self._blocks: dict[int, Block] = {}
        self._stored: dict[tuple[bytes, str], tuple[int, str] | None] = {}
        self._device = DeviceMeasurer(fingerprints_all=os.environ.get("DUMPLINE_FINGERPRINTS") == "all")
        self._batches: list[RecordedTensor] = []
        """These inputs are on an accelerator, so it is not yet known whether they have a bad row."""
        self.grouped = self._device.grouped
        self.on_device: Callable[[RecordedTensor, Tensor], object] = lambda value, tensor: None

    def locate(self, tensor: Tensor, *, written: bool = False) -> Location | None:
        """Return where a tensor's elements lie, or None if it has no memory to read."""
        if (plain := local(tensor)) is None:
            return None
        try:
            storage = plain.untyped_storage()
        except RuntimeError:  # it stands for others
            return None
        version = tensor._version if self._by_version and not tensor.is_inference() else 0
        block = self._blocks.get(id(storage))
        if written or block is None or block.version != version or block.storage() is not storage:
            block = self._blocks[id(storage)] = Block(storage, version)
        return plain, block, (plain.storage_offset(), plain.shape, plain.stride(), plain.dtype)

    def find(self, tensor: Tensor) -> RecordedTensor | None:
        location = self.locate(tensor)
        return location[1].values.get(location[2]) if location else None

    def output(
        self, call: RecordedNode, tensor: Tensor, *, written: bool = False, measured: bool = True, known: bool = True
    ) -> RecordedTensor:
        """Add the call's next output. If `known`, the tensor is known as that from now on."""
        measured = measured and call.wanted
        value = self.value(call, len(call.outputs), tensor, written=written, measured=measured, known=known)
        call.outputs.append(value)
        return value

    def receive(self, call: RecordedNode, collective: Collective, *, known: bool = True) -> list[RecordedTensor]:
        """Give a collective's node its outputs. They are measured once the job has waited for them."""
        for tensor in collective.received if collective.in_place else ():
            self.locate(tensor, written=True)
        for tensor in collective.received:
            measured = call.wanted and collective.awaitable
            value = self.value(call, len(call.outputs), tensor, measured=measured, known=known)
            call.outputs.append(value)
            if known and self._by_version and value.where and (write := self._in_flight.find(local(tensor))):
                write.callbacks.append(partial(self._recognise, value, tensor))
        return call.outputs

    def note_read(self, tensor: Tensor) -> None:
        """The job is about to compute with the tensor, so no collective is still writing it."""
        if self._in_flight.by_storage and (location := self.locate(tensor)):
            self._in_flight.note_read(location[0])

    def follow(self, call: RecordedNode, tensor: Tensor, location: Location | None) -> RecordedTensor:
        """Do as `output` does, for a tensor that has just been located."""
        call.outputs.append(self.value(call, len(call.outputs), tensor, measured=call.wanted, location=location))
        return call.outputs[-1]

    def value(
        self,
        call: RecordedNode,
        slot: int,
        tensor: Tensor,
        *,
        written: bool = False,
        measured: bool,
        known: bool = True,
        location: Location | None = None,
    ) -> RecordedTensor:
        if location := location or self.locate(tensor, written=written):
            _, block, geometry = location
            value = RecordedTensor(
                call, slot, DTYPES.get(geometry[3]) or str(geometry[3]).removeprefix("torch."), (*geometry[1],)
            )
            value.where = block, geometry
            if known:
                block.values[geometry] = value
        else:
            value = RecordedTensor(call, slot, str(tensor.dtype).removeprefix("torch."), ())
        if measured:
            self._measure(value, tensor, location)
        return value

    def measure(self, value: RecordedTensor, tensor: Tensor) -> None:
        """Measure a value if that is still to do. The tensor must be the one that the value was found by."""
        if value.measurement is None:
            plain = local(tensor) if value.where else None
            self._measure(value, tensor, None if plain is None else (plain, *value.where))

    def note_bad_row(self, value: RecordedTensor, tensor: Tensor) -> None:
        """Gives a batch the detail `first_bad_row`, if it is not finite."""
        plain, measurement = local(tensor), value.measurement
        if plain is None or not measurement or not plain.is_floating_point() or not (plain.dim() and plain.numel()):
            return
        if not measurement.packed:
            self._batches.append(value)
        elif measurement.kinds:
            value.details = (value.details or {}) | {"first_bad_row": first_bad_row(plain)}

    def fetch(self) -> None:
        """Complete the measurements that were taken on accelerators."""
        if not self._device.fetch():
            self._record.problems[_CAPTURED] = None
        for value in self._batches:
            if value.measurement and value.kinds and (row := self._device.first_bad_row(value.measurement)) is not None:
                value.details = (value.details or {}) | {"first_bad_row": row}

    def release(self) -> None:
        for block in self._blocks.values():
            block.values.clear()
            block.writers.clear()
        self._blocks.clear()
        self._in_flight.end_step()

    def _recognise(self, value: RecordedTensor, tensor: Tensor) -> None:
        """A backend's own writes can raise a tensor's version, which doesn't make it another value."""
        if location := self.locate(tensor):
            location[1].values.setdefault(location[2], value)

    def _measure(self, value: RecordedTensor, tensor: Tensor, location: Location | None) -> None:
        if location is None or value.dtype not in kernel.ITEMSIZE or location[0].is_meta:
            if tensor.is_floating_point():
                kind = f"a {type(tensor).__name__} of {value.dtype} on {tensor.device.type}"
                self._record.problems[f"has no statistics for {value.call.name}: {kind} cannot be measured"] = None
            return
        plain, block, (offset, shape, strides, dtype) = location
        (span, dense), width = extent(shape, strides), dtype.itemsize
        if span and (offset + span) * width > plain.untyped_storage().nbytes():
            return  # its memory has been given back, as FSDP does between uses
        on_device = not (plain.is_cpu and KERNEL_READS_HOST)
        if on_device and is_capturing(plain.device):
            self._record.problems[_CAPTURED] = None
            return
        if self._in_flight.by_storage and (write := self._in_flight.find(plain)):
            write.callbacks.append(partial(self._measure, value, plain, location))
            return
        exact = not (plain.is_conj() or plain.is_neg())
        flat = dense and exact and plain.is_contiguous()
        # Statistics don't depend on the order, so a transposed tensor is read as it lies, and has no fingerprint.
        permuted = dense and exact and not flat and self._values is None and not value.call.attributes.get("weight")
        permuted = permuted and not value.call.source
        key = (offset, span, dtype, flat) if flat or permuted else (*location[2], plain.is_conj(), plain.is_neg())
        if (measurement := block.measurements.get(key)) is None:
            measurement = block.measurements[key] = Measurement(ordered=not permuted)
            if permuted and (same := block.measurements.get((offset, span, dtype, True))) and same.packed:
                measurement.packed = same.packed
            elif on_device and self._values is None:
                compared = value.call.role == "weight" or value.call.kind == "collective"
                self._device.measure(measurement, plain, compared=compared, batch=value.call.role == "input")
            else:
                self._read(measurement, value, plain, span * width if flat or permuted else None)
        value.measurement = measurement
        if not measurement.packed:
            self.on_device(value, plain)

    def _read(self, measurement: Measurement, value: RecordedTensor, plain: Tensor, size: int | None) -> None:
        """`size` is that of the memory which holds all elements and nothing else."""
        if not plain.is_cpu and plain.nbytes > COPIED_BYTES and 0 in plain.stride():
            size = None  # `as_numpy` copies an expanded tensor at its own size
        elif not plain.is_cpu or (size is None and plain.nbytes <= COPIED_BYTES):
            plain = plain.detach().resolve_conj().resolve_neg().contiguous().cpu()
            size = plain.numel() * plain.itemsize
        if size is None:
            array = as_numpy(plain)
            measurement.packed, size, chunks = kernel.measure_array(array), array.nbytes, chunks_of(array)
        else:
            memory = memory_of(plain, size)
            measurement.packed, chunks = kernel.measure(value.dtype, memory), iter((memory,))
        if self._values:
            same = (measurement.packed, value.dtype)  # the measurement includes a hash of the bytes
            if same not in self._stored:
                self._stored[same] = self._values.add(value.dtype, value.shape, size, chunks)
            measurement.stored = self._stored[same]
