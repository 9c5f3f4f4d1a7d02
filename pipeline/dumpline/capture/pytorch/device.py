"""Measure tensors on an accelerator, in at most three reads of each. Nothing waits for it until the step ends."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dumpline import kernel
from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.summary import Summary, summing_type
from dumpline.capture.pytorch.tensors import DTYPES, as_integers, extent, first_bad_row, kinds_apart, unexpanded
from dumpline.capture.pytorch.transfer import Address, Transfer
from dumpline.capture.step_record import Measurement

SMALL_BYTES = 16 << 10
"""A tensor of at most this size is copied to the host, which costs less than reducing it and gives every field."""
PIECE_BYTES = 256 << 20
"""A larger tensor is cleared of NaN a piece at a time, which bounds the memory of the copy."""
CHECKSUMS = 64
"""A fingerprint is made of the sums of at most this many stretches of a tensor."""
_UNORDERED = (torch.uint16, torch.uint32, torch.uint64)
"""PyTorch cannot find the extremes of these types."""


@dataclass(eq=False, slots=True)
class _Awaited:
    """This is a measurement that has been asked for, with the addresses of its results."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    fingerprinted: bool
    nan_as_zero: bool
    by_row: bool
    repeats: int = 1
    copy: Address | None = None
    checksums: Address | None = None
    lows: list[Address] = field(default_factory=list)
    highs: list[Address] = field(default_factory=list)
    norms: list[Address] = field(default_factory=list)


class DeviceMeasurer:
    """Takes one step's measurements on accelerators."""

    def __init__(self, *, fingerprints_all: bool = False) -> None:
        self._fingerprints_all = fingerprints_all
        self._transfer = Transfer()
        self._awaited: dict[Measurement, _Awaited] = {}
        self._group: list[tuple[_Awaited, Tensor]] | None = None

    def measure(self, measurement: Measurement, tensor: Tensor, *, compared: bool = False, batch: bool = False) -> None:
        """Begin a measurement, which `fetch` completes. Rules compare a `compared` tensor bit for bit."""
        if not tensor.numel():
            measurement.packed = kernel.measure(DTYPES[tensor.dtype], b"")
            return
        # With no norm, the extremes alone would make most tensors of integers look equal.
        fingerprinted = compared or self._fingerprints_all or not _is_inexact(tensor)
        # The fingerprint takes the read that clearing NaN would take.
        nan_as_zero = self._fingerprints_all or not compared
        by_row = batch and tensor.is_floating_point() and tensor.dim() > 0
        awaited = _Awaited(tensor.dtype, (*tensor.shape,), fingerprinted, nan_as_zero, by_row)
        self._awaited[measurement] = awaited
        if self._group is None:
            self._launch([(awaited, tensor.detach())])
        else:
            self._group.append((awaited, tensor.detach()))

    @contextlib.contextmanager
    def grouped(self) -> Iterator[None]:
        """Put off the work until the block ends, so that tensors share calls. None of them may change in it."""
        group: list[tuple[_Awaited, Tensor]] = []
        self._group = group
        try:
            yield
        finally:
            self._group = None
            self._launch(group)

    def fetch(self) -> bool:
        """Complete the measurements. During a graph's capture, leave them empty and return False."""
        if not self._transfer.fetch():
            return False
        for measurement, awaited in self._awaited.items():
            if awaited.copy:
                measurement.packed = kernel.measure(DTYPES[awaited.dtype], self._transfer.received(awaited.copy))
            else:
                measurement.packed = self._summary(awaited).packed()
        return True

    def first_bad_row(self, measurement: Measurement) -> int | None:
        """Return the row of a batch that is not finite, once it has been fetched."""
        awaited = self._awaited[measurement]
        if awaited.copy:
            return first_bad_row(self._received(awaited.copy).view(awaited.shape))
        return self._summary(awaited).first_bad_row() if awaited.by_row else None

    def _launch(self, group: list[tuple[_Awaited, Tensor]]) -> None:
        small: list[tuple[_Awaited, Tensor]] = []
        normed: list[tuple[_Awaited, Tensor]] = []
        for awaited, tensor in group:
            if tensor.nbytes <= SMALL_BYTES:
                small.append((awaited, tensor.resolve_conj().resolve_neg()))
                continue
            elements = self._reduce(awaited, tensor)
            if awaited.by_row:
                norms = torch.linalg.vector_norm(elements, dim=1, dtype=summing_type(tensor.dtype))
                awaited.norms.append(self._transfer.send(norms))
            elif _is_inexact(tensor):
                normed.append((awaited, elements))
        for owners, tensors in kinds_apart(small):
            for awaited, address in zip(owners, self._transfer.send_copies(tensors), strict=True):
                awaited.copy = address
        for owners, tensors in kinds_apart(normed):
            for awaited, norm in zip(owners, _norms(tensors), strict=True):
                awaited.norms.append(self._transfer.send(norm))

    def _reduce(self, awaited: _Awaited, tensor: Tensor) -> Tensor:
        """Launch all but the norm, and return the elements to take that of."""
        elements = unexpanded(tensor).resolve_conj().resolve_neg()
        awaited.repeats = tensor.numel() // elements.numel()
        if elements.is_complex():
            elements = torch.view_as_real(elements)
        if awaited.fingerprinted and awaited.repeats == 1:
            elements = elements.contiguous()
            bits = as_integers(elements.view(math.gcd(elements.numel(), CHECKSUMS), -1))
            awaited.checksums = self._transfer.send(bits.sum(1, dtype=bits.dtype))
        if awaited.by_row:
            elements = elements.reshape(len(elements), -1)
        elif extent(elements.shape, elements.stride())[1]:  # the order doesn't matter, so it is read as it lies
            elements = elements.as_strided((elements.numel(),), (1,))
        if elements.itemsize == 1 and elements.is_floating_point():  # float8 has no reductions
            elements = elements.to(torch.bfloat16)
        if elements.dtype not in _UNORDERED:
            self._find_extremes(awaited, elements)
        return elements

    def _find_extremes(self, awaited: _Awaited, elements: Tensor) -> None:
        """The norm shows whether there is a NaN, so the extremes are free to show the infinities beside it."""
        clears = awaited.nan_as_zero and elements.is_floating_point()
        rows = max(1, len(elements) * PIECE_BYTES // elements.nbytes)
        for piece in elements.split(rows) if clears and rows < len(elements) else (elements,):
            cleared = piece.nan_to_num(0.0, math.inf, -math.inf) if clears else piece
            low, high = cleared.aminmax(dim=1 if awaited.by_row else None)
            awaited.lows.append(self._transfer.send(low))
            awaited.highs.append(self._transfer.send(high))

    def _summary(self, awaited: _Awaited) -> Summary:
        lows, highs, norms = map(self._numbers, (awaited.lows, awaited.highs, awaited.norms))
        checksums = bytes(self._transfer.received(awaited.checksums)) if awaited.checksums else b""
        count = math.prod(awaited.shape)
        return Summary(awaited.dtype, count, awaited.repeats, lows, highs, norms, awaited.nan_as_zero, checksums)

    def _numbers(self, addresses: list[Address]) -> NDArray[np.float64]:
        return np.array([number for address in addresses for number in self._received(address).tolist()], np.float64)

    def _received(self, address: Address) -> Tensor:
        return torch.frombuffer(self._transfer.received(address), dtype=address.dtype)


def _is_inexact(tensor: Tensor) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def _norms(tensors: list[Tensor]) -> list[Tensor]:
    dtype = summing_type(tensors[0].dtype)
    if len(tensors) == 1:
        return [torch.linalg.vector_norm(tensors[0], dtype=dtype)]
    return list(private.foreach_norm(tensors, 2, dtype=dtype))
