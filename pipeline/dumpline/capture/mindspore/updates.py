"""Record each weight's gradient, from the backward pass to the optimizer, and what the update does to the weight."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dumpline.capture.call_stacks import NOWHERE
from dumpline.capture.mindspore.cell_tree import Weight
from dumpline.capture.mindspore.gradient_nodes import Arrivals
from dumpline.capture.mindspore.step_context import StepContext
from dumpline.capture.mindspore.tensors import as_array
from dumpline.capture.step_record import RecordedNode, RecordedTensor
from dumpline.formats.recorded.layout import Kind

COPIED_BYTES = 256 << 20
"""Measuring a change takes a copy of the weights. Of a larger model, evenly spaced elements are copied."""

Gradients = dict[Weight, Any]


class Updates:
    def __init__(self, context: StepContext, *, has_peers: bool) -> None:
        self._context, self._has_peers = context, has_peers
        self.latest: dict[Weight, list[RecordedTensor]] = {}
        """The job itself adds up these gradients, one from each micro-batch."""
        self._synchronised: set[Weight] = set()
        self._pending: list[tuple[Weight, RecordedNode, NDArray[Any] | None, dict[str, float]]] = []
        self._every = 1

    def arrive(self, gradients: Gradients, arrivals: Arrivals) -> None:
        """A leaf shows only the last part of its name, so its gradient is known by its values, or by name and shape."""
        by_shape: dict[tuple[int, ...], Arrivals] = {}
        for name, value in arrivals:
            by_shape.setdefault(value.shape, []).append((name.rpartition(".")[2], value))
        for weight, gradient in gradients.items():
            call = self._draft(weight, "AccumulateGrad", "bookkeeping", self._context.record.micro_batch)
            value = self._conclude(call, gradient)
            alike = by_shape.get(value.shape, [])
            same = [share for _, share in alike if _packed(share) == _packed(value)]
            named = [share for name, share in alike if name == weight.name.rpartition(".")[2]]
            for share in same or named or [share for _, share in alike]:
                call.read(share, None if len(same) == 1 else "inferred")
            call.quiet = 0
            self.latest.setdefault(weight, []).append(value)

    def reduce(self, gradients: Gradients) -> None:
        for weight, gradient in gradients.items():
            call = self._draft(weight, "AllReduce", "collective", self._context.record.micro_batch)
            call.inputs = self.latest.get(weight, [])
            self.latest[weight] = [self._conclude(call, gradient)]
        self._synchronised.update(gradients)

    def finish_gradients(self, gradients: Gradients) -> dict[Weight, RecordedTensor]:
        """Clipping, or the job's own all-reduce, may have mixed those that have changed since."""
        context, mixture, finished = self._context, None, {}
        for weight, gradient in gradients.items():
            call = self._draft(weight, "Gradient", "bookkeeping", 0)
            call.inputs = list(self.latest.get(weight, []))
            seen = context.tracker.see(gradient, wanted=call.wanted)
            if list(map(_packed, call.inputs)) != [seen.measurement.packed]:
                mixture = mixture or self._mix()
                call.read(mixture, "inferred")
            value = finished[weight] = seen.given_by(context.record.place(call))
            value.details = {"synchronised": weight in self._synchronised or None}
        for weight in gradients:
            self.latest.pop(weight, None)
        return finished

    def before_update(
        self, label: str, gradients: Gradients, settings: dict[Weight, dict[str, float]], stack: int, *, is_over: bool
    ) -> None:
        """If the update `is_over`, its changes cannot be measured."""
        context = self._context
        # An odd spacing doesn't fall in step with rows whose length is a power of two.
        self._every = -(-sum(weight.parameter.nbytes for weight in gradients) // COPIED_BYTES) | 1
        for weight, gradient in self.finish_gradients(gradients).items():
            stem, scope = f"Optimizer/{weight.name}/{label}", f"Optimizer/{weight.entry.scope}"
            call = context.record.draft(stem, label, "update", "optimizer", scope, stack, weight.entry.mark, 0)
            call.attributes["weight"] = weight.name
            call.read(context.source_of(weight).outputs[0], "written")
            call.read(gradient)
            old = np.array(self._sampled(weight)) if call.wanted and not is_over else None
            self._pending.append((weight, call, old, settings.get(weight, {})))

    def after_update(self) -> None:
        context, pending, self._pending = self._context, self._pending, []
        for weight, call, old, settings in pending:
            shown = context.show(weight)
            context.record.place(call)
            if old is None:
                call.give(shown.dtype, shown.shape)
                continue
            with np.errstate(all="ignore"):
                change = np.asarray(self._sampled(weight) - old)
            value = context.tracker.see_array(change, wanted=True).given_by(call)
            value.details = settings | ({"every": self._every} if self._every > 1 else {})

    def _sampled(self, weight: Weight) -> NDArray[Any]:
        array = as_array(weight.parameter)
        return array if self._every == 1 else array.reshape(-1)[:: self._every]

    def _mix(self) -> RecordedTensor:
        record, scope = self._context.record, "Gradients/loop"
        call = record.draft(f"{scope}/Rescale", "Rescale", "bookkeeping", "gradient", scope, NOWHERE, None, 0)
        for value in (value for values in self.latest.values() for value in values):
            call.read(value, "inferred")
        if self._has_peers and not self._synchronised:
            call.attributes["collectives"] = ("AllReduce",)
        call.quiet = 0
        return record.place(call).give("", ())

    def _draft(self, weight: Weight, op_type: str, kind: Kind, micro_batch: int) -> RecordedNode:
        stem, scope = f"Gradients/{weight.name}/{op_type}", f"Gradients/{weight.entry.scope}"
        call = self._context.record.draft(
            stem, op_type, kind, "gradient", scope, NOWHERE, weight.entry.mark, micro_batch
        )
        call.attributes["weight"] = weight.name
        return call

    def _conclude(self, call: RecordedNode, gradient: Any) -> RecordedTensor:
        return self._context.tracker.see(gradient, wanted=call.wanted).given_by(self._context.record.place(call))


def _packed(value: RecordedTensor) -> bytes:
    return value.measurement.packed if value.measurement else b""
