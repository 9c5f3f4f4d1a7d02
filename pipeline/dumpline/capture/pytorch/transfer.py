"""Bring a step's results back from the accelerators, in one copy from each."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from dumpline.capture.pytorch.streams import current_stream, is_capturing


class Address(NamedTuple):
    """This says where a tensor lies among the bytes that come from a device."""

    device: torch.device
    start: int
    stop: int
    dtype: torch.dtype


class Transfer:
    def __init__(self) -> None:
        self._pieces: dict[torch.device, list[Tensor]] = {}
        self._sizes: dict[torch.device, int] = {}
        self._streams: dict[torch.device, set[Any]] = {}
        self._fetched: dict[torch.device, bytearray] = {}

    def send(self, result: Tensor) -> Address:
        """Take a contiguous tensor that nothing will change."""
        device = result.device
        start = self._sizes.get(device, 0)
        self._sizes[device] = start + result.nbytes
        self._pieces.setdefault(device, []).append(_bytes_of(result))
        self._streams.setdefault(device, set()).add(current_stream(device))
        return Address(device, start, self._sizes[device], result.dtype)

    def send_copies(self, tensors: list[Tensor]) -> list[Address]:
        """Copy tensors of one device as they are now, in one call."""
        if len(tensors) == 1:
            return [self.send(tensors[0].clone(memory_format=torch.contiguous_format))]
        device, start, _, _ = self.send(torch.cat([_bytes_of(tensor.contiguous()) for tensor in tensors]))
        addresses = []
        for tensor in tensors:
            addresses.append(Address(device, start, start + tensor.nbytes, tensor.dtype))
            start += tensor.nbytes
        return addresses

    def fetch(self) -> bool:
        """Wait for the devices and copy their new results. During a graph's capture, do neither and return False."""
        if any(map(is_capturing, self._pieces)):
            return False
        pieces, self._pieces = self._pieces, {}
        for device, results in pieces.items():
            current = current_stream(device)
            for stream in self._streams[device] - {current}:
                current.wait_stream(stream)
            self._fetched.setdefault(device, bytearray()).extend(torch.cat(results).cpu().numpy().data)
        return True

    def received(self, address: Address) -> bytearray:
        """Return a copy, which is aligned for any type."""
        return self._fetched[address.device][address.start : address.stop]


def _bytes_of(contiguous: Tensor) -> Tensor:
    # A contiguous tensor of one element may have any stride, which `view` would refuse.
    return contiguous.as_strided((contiguous.numel(),), (1,)).view(torch.uint8)
