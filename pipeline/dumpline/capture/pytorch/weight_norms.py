"""Follow the norms of the trainable weights from step to step."""

import math
from typing import Any

import torch

from dumpline import kernel
from dumpline.capture.pytorch import tensor_tracker
from dumpline.capture.pytorch.grouped import norms_of
from dumpline.capture.pytorch.tensors import DTYPES, memory_of
from dumpline.capture.pytorch.weights import Inventory, Weight
from dumpline.capture.step_record import Measurement
from dumpline.capture.surprise_watch import NormHistory
from dumpline.model.observations import Mover

SAMPLED = 4_096

Norms = dict[Weight, float]


class WeightNorms:
    """On the host, reading all weights costs as much as the rest of a light step, so `samples` reads a part of each."""

    def __init__(self, inventory: Inventory, *, samples: bool) -> None:
        self._inventory, self._samples = inventory, samples
        self.is_sampled = False
        """True once a norm has been estimated."""
        self.latest: Norms = {}
        """These are as the last step left them. One that is not finite is NaN or Inf."""
        self._before: Norms = {}
        self._history = NormHistory()

    @property
    def trainable(self) -> list[Weight]:
        return [weight for weight in self._inventory.weights if weight.parameter.requires_grad]

    def measure(self) -> Norms:
        """This waits for the device."""
        norms = {weight: self._estimate(weight.parameter) if self._samples else None for weight in self.trainable}
        others = [weight for weight, norm in norms.items() if norm is None]
        whole = iter(norms_of([weight.parameter for weight in others]).numbers().tolist() if others else ())
        return {weight: next(whole) if norm is None else norm for weight, norm in norms.items()}

    def end_step(self, step: int, norms: Norms) -> None:
        self._before, self.latest = self.latest, norms
        self._history.add(step, {weight.name: norm for weight, norm in norms.items()})

    def stood_still(self, weight: Weight) -> bool:
        """True if it is known that the last step did not change it."""
        return weight in self._before and self._before[weight] == self.latest.get(weight)

    def has_moved(self, weight: Weight) -> bool:
        """True if it is known that the last step changed it."""
        return weight in self._before and not self.stood_still(weight)

    def mover(self, step: int) -> Mover | None:
        """Look back from the weights as they are now."""
        return self._history.mover(step, {weight.name: norm for weight, norm in self.measure().items()})

    def _estimate(self, weight: Any) -> float | None:
        """Return None for a weight that the kernel cannot read."""
        is_plain = type(weight) is torch.nn.Parameter and weight.is_cpu and weight.layout is torch.strided
        dtype = DTYPES.get(weight.dtype) if is_plain and tensor_tracker.KERNEL_READS_HOST else None
        if not (dtype and weight.is_contiguous() and weight.untyped_storage().nbytes() and (count := weight.numel())):
            return None
        read = min(count, SAMPLED)
        self.is_sampled |= read < count
        return Measurement(kernel.measure(dtype, memory_of(weight, read * weight.itemsize))).norm * math.sqrt(
            count / read
        )
