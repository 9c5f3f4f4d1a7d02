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
from dumpline.capture.surprise_watch import SurpriseWatch
from dumpline.kernel.arrays import chunks_of
from dumpline.model.observations import Observation, Surprise

MAX_KEPT = 8
MAX_NODES = 8


class Surprises(Observer):
    def __init__(self, job: JobView) -> None:
        super().__init__(job)
        self._watch, self._size = SurpriseWatch(), 0
        self._batches: dict[int, dict[str, tuple[Tensor, int]]] = {}
        """By backward pass, these are the tensors that the model and the loss were given, each with its version."""
        self._found: list[Observation] = []

    def call_model(self, entry: ModuleEntry, args: Any, kwargs: dict[str, Any]) -> None:
        if torch.is_grad_enabled():
            for name, tensor in named_tensors(entry.named_arguments(args, kwargs)):
                self._hold(name, tensor)

    def before_backward(self, losses: list[Tensor]) -> None:
        nodes = nodes_before((loss.grad_fn for loss in losses), lambda node: True, MAX_NODES)
        if (target := next((one for node in nodes if (one := saved_by(node, "target")) is not None), None)) is not None:
            self._hold("target", target)

    def before_update(self, optimizer: Any) -> None:
        """The weights are still those that made the loss."""
        if not self._found and self._watch.takes_a_look(*self._numbers()):
            losses = self.job.tally.each_loss()
            worst = max(range(len(losses)), key=losses.__getitem__, default=0)
            source = self.job.source(self.job.tally.losses[worst].stack) if losses else None
            self._found.append(Surprise(self.job.weight_norms.mover(self.job.step), worst, self._keep(worst), source))

    def end_step(self) -> list[Observation]:
        self._watch.end_step(*self._numbers())
        found, self._found, self._batches, self._size = self._found, [], {}, 0
        return found

    def _numbers(self) -> tuple[float, float]:
        losses, norms = self.job.tally.each_loss(), self.job.tally.gradient_norms()
        return max(losses) * len(losses) if losses else math.nan, math.hypot(*norms.values()) if norms else math.nan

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
