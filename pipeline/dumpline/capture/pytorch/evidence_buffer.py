"""Hold the tensors that may turn out to be evidence, and save those that do."""

import numpy as np
import torch
from torch import Tensor

from dumpline import kernel
from dumpline.capture.evidence import is_birth
from dumpline.capture.pytorch.tensors import as_numpy, extent, local
from dumpline.capture.step_record import Measurement, RecordedNode, RecordedTensor
from dumpline.capture.value_files import ValueFiles
from dumpline.kernel.arrays import chunks_of
from dumpline.kernel.record import COUNTS, unpack
from dumpline.model.tensors import NEG_INF


class EvidenceBuffer:
    """On the host, a call that makes a non-finite value is seen at once, and its tensors are copied.

    On an accelerator nothing is known until the step ends, so the step's first tensors are kept alive instead.
    """

    def __init__(self, budget: int, masks: set[str]) -> None:
        """`masks` names the calls whose -Inf was harmless at an earlier step."""
        self._budget, self._room, self._masks = budget, budget, masks
        self._held: dict[RecordedTensor, Tensor] = {}
        self._mild: list[RecordedTensor] = []
        self._batch: list[RecordedTensor] = []
        self.suspects: set[str] = set()

    def hold(self, value: RecordedTensor, tensor: Tensor | None, *, copy: bool = False) -> bool:
        if tensor is None or value in self._held or not self._budget:
            return False
        size = tensor.numel() * tensor.itemsize
        if size > self._room:
            return False
        self._room -= size
        self._held[value] = tensor.detach().clone() if copy else tensor.detach()
        return True

    def hold_batch(self, value: RecordedTensor, tensor: Tensor) -> None:
        self._batch.append(value)
        self.hold(value, local(tensor))

    def examine(self, value: RecordedTensor, inputs: list[RecordedTensor], outputs: list[RecordedTensor]) -> None:
        """Hold a call's tensors if it made the non-finite `value`. A backward call adds its forward outputs."""
        mild = value.kinds == NEG_INF
        if not self._budget or (mild and value.call.name in self._masks) or not is_birth(value, inputs):
            return
        if mild:
            self.suspects.add(value.call.name)
        nearby = (value, *inputs, *outputs)
        wanted = {involved: tensor for involved in nearby if (tensor := _still_there(involved)) is not None}
        needed = sum(tensor.numel() * tensor.itemsize for tensor in wanted.values())
        while not mild and self._mild and needed > self._room:
            dropped = self._held.pop(self._mild.pop())
            self._room += dropped.numel() * dropped.itemsize
        for involved, tensor in wanted.items():
            if self.hold(involved, tensor, copy=True) and mild:
                self._mild.append(involved)
            elif not mild and involved in self._mild:
                self._mild.remove(involved)

    def keep(self, offenders: list[RecordedNode], values: ValueFiles) -> None:
        """Writes what is held of those calls and of the batch, unless it has changed since it was measured."""
        for call in offenders:
            call.quiet = len(call.inputs)  # so that each input that a verdict lists can be looked up
        chosen = [value for call in offenders for value in (*call.outputs, *call.inputs)]
        for value in dict.fromkeys([*chosen, *self._batch]):
            tensor = self._held.get(value)
            if tensor is None or value.measurement is None or value.measurement.stored or not _has_memory(tensor):
                continue
            array = as_numpy(tensor)
            measurement = Measurement(kernel.measure_array(array))
            if array.shape == value.shape and _agree(measurement, value.measurement):
                measurement.stored = values.add(value.dtype, value.shape, array.nbytes, chunks_of(array))
                value.measurement = measurement

    def release(self) -> None:
        self._held.clear()


def _still_there(value: RecordedTensor) -> Tensor | None:
    if not value.where or not value.measurement:
        return None
    block, (offset, shape, strides, dtype) = value.where
    if (storage := block.storage()) is None or (offset + extent(shape, strides)[0]) * dtype.itemsize > storage.nbytes():
        return None
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, offset, shape, strides)


def _has_memory(tensor: Tensor) -> bool:
    return bool(tensor.untyped_storage().nbytes() or not tensor.numel())


def _agree(fresh: Measurement, old: Measurement) -> bool:
    """Compare by statistics, since an accelerator's measurement has another kind of fingerprint."""
    new, known = unpack(fresh.packed)[0], unpack(old.packed)[0]
    sums = [[head[name] for name in ("abs_mean", "l2")] for head in (new, known)]
    exact = [[head[name] for name in (*COUNTS, "min", "max")] for head in (new, known)]
    return np.array_equal(exact[0], exact[1], equal_nan=True) and np.allclose(sums[0], sums[1], 1e-5, 0, equal_nan=True)
