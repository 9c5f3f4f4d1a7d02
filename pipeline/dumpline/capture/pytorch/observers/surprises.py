"""When the loss or the gradient norm leaves its band, keep the batch and look for a weight that has moved."""

import math
from typing import Any

import torch
from torch import Tensor

from dumpline import kernel
from dumpline.capture.call_stacks import NOWHERE
from dumpline.capture.pytorch.module_tree import ModuleEntry
from dumpline.capture.pytorch.observers.observer import JobView, Observer, nodes_before, plain
from dumpline.capture.pytorch.saved import saved_by
from dumpline.capture.pytorch.tensors import DTYPES, as_numpy, named_tensors, version_of
from dumpline.capture.step_record import Measurement, RecordedNode
from dumpline.kernel.arrays import chunks_of
from dumpline.model.bands import Band
from dumpline.model.observations import Observation, Surprise

STRICTNESS = 0.7
"""The rule decides from all ranks, so each rank looks a little sooner than it would."""
BUDGET, STEPS_TO_EARN_ONE = 8, 100
LOOKED_AT, GIVEN_UP = 2, 64
"""Of the steps in a row that are out of the band: how many are looked at, and after how many it begins anew."""
MAX_KEPT = 8
MAX_NODES = 8


class Surprises(Observer):
    def __init__(self, job: JobView) -> None:
        super().__init__(job)
        self._losses, self._norms = Band(), Band()
        self._batches: dict[int, dict[str, tuple[Tensor, int]]] = {}
        """By backward pass, these are the tensors that the model and the loss were given, each with its version."""
        self._size, self._budget, self._in_a_row = 0, float(BUDGET), 0
        self._found: list[Observation] = []

    def call_model(self, entry: ModuleEntry, args: Any, kwargs: dict[str, Any]) -> None:
        if torch.is_grad_enabled():
            given = {entry.argument_name(position): argument for position, argument in enumerate(args)} | kwargs
            for name, tensor in named_tensors(given):
                self._hold(name, tensor)

    def before_backward(self, losses: list[Tensor]) -> None:
        nodes = nodes_before((loss.grad_fn for loss in losses), lambda node: True, MAX_NODES)
        if (target := next((one for node in nodes if (one := saved_by(node, "target")) is not None), None)) is not None:
            self._hold("target", target)

    def before_update(self, optimizer: Any) -> None:
        """The weights are still those that made the loss."""
        if not self._found and self._budget >= 1 and self._in_a_row < LOOKED_AT and self._is_out(*self._numbers()):
            self._budget -= 1
            losses = self.job.tally.each_loss()
            worst = max(range(len(losses)), key=losses.__getitem__, default=0)
            source = self.job.source(self.job.tally.losses[worst].stack) if losses else None
            self._found.append(Surprise(self.job.weight_norms.mover(self.job.step), worst, self._keep(worst), source))

    def end_step(self) -> list[Observation]:
        loss, norm = self._numbers()
        self._in_a_row = self._in_a_row + 1 if self._is_out(loss, norm) else 0
        is_calm = not self._in_a_row or not self._is_out(loss, norm, 1.0)
        if self._in_a_row == GIVEN_UP:
            self._losses, self._norms, self._in_a_row = Band(), Band(), 0
        for band, number in ((self._losses, loss), (self._norms, norm)) if is_calm else ():
            if math.isfinite(number):
                band.add(number)
        self._budget = min(BUDGET, self._budget + 1 / STEPS_TO_EARN_ONE)
        found, self._found, self._batches, self._size = self._found, [], {}, 0
        return found

    def _numbers(self) -> tuple[float, float]:
        losses, norms = self.job.tally.each_loss(), self.job.tally.gradient_norms()
        return max(losses) * len(losses) if losses else math.nan, math.hypot(*norms.values()) if norms else math.nan

    def _is_out(self, loss: float, norm: float, strictness: float = STRICTNESS) -> bool:
        is_loss_out = math.isfinite(loss) and self._losses.is_left_by_loss(loss, strictness)
        return is_loss_out or (math.isfinite(norm) and self._norms.is_left_by_norm(norm, strictness))

    def _hold(self, name: str, tensor: Tensor) -> None:
        own = None if tensor.requires_grad else plain(tensor)
        if own is not None and self._size + own.nbytes <= self.job.evidence_bytes:
            batch = self._batches.setdefault(self.job.tally.pass_count, {})
            if name not in batch and len(batch) < MAX_KEPT:
                if own.untyped_storage().nbytes() > 2 * own.nbytes:  # a slice would keep the whole data set alive
                    own = own.clone()
                batch[name], self._size = (own, version_of(own)), self._size + own.nbytes

    def _keep(self, micro_batch: int) -> tuple[str, ...]:
        record, values, kept = self.job.record, self.job.values, []
        assert record and values
        for name, (tensor, version) in self._batches.get(micro_batch, {}).items():
            if version_of(tensor) != version or tensor.dtype not in DTYPES:
                continue
            array, dtype = as_numpy(tensor), DTYPES[tensor.dtype]
            value = RecordedNode(f"Batch/{name}", "", "input", "", micro_batch, NOWHERE, True).give(dtype, array.shape)
            value.measurement = Measurement(kernel.measure_array(array))
            value.measurement.stored = values.add(dtype, array.shape, array.nbytes, chunks_of(array))
            values.evidence_bytes += array.nbytes
            record.logged.append(value)
            kept.append(value.call.name)
        return (*kept,)
