"""Record what one call of an optimizer's `step` does to each weight."""

from typing import Any

from torch import Tensor

from dumpline.capture.call_stacks import NOWHERE
from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.collectives import Collective
from dumpline.capture.pytorch.step_context import StepContext, with_type
from dumpline.capture.pytorch.streams import is_capturing
from dumpline.capture.pytorch.tensors import kinds_apart, local
from dumpline.capture.pytorch.weights import Inventory, Sources, Weight
from dumpline.capture.step_record import RecordedNode, RecordedTensor
from dumpline.formats.recorded.layout import SETTINGS

COPIED_BYTES = 256 << 20
"""Measuring a change takes a copy of the weights. Of a larger model, evenly spaced elements are copied."""


def weights_of(optimizer: Any, inventory: Inventory) -> dict[Weight, dict[str, Any]]:
    """Return each weight with its group. One that the model lacks is named by its position in the optimizer."""
    found = {}
    for number, group in enumerate(optimizer.param_groups):
        for position, parameter in enumerate(group["params"]):
            found[inventory.find(parameter) or inventory.add(f"param_groups.{number}.{position}", parameter)] = group
    return found


class Update:
    """Records one update. It is made just before the weights change."""

    def __init__(
        self, context: StepContext, sources: Sources, optimizer: Any, groups: dict[Weight, dict[str, Any]], stack: int
    ) -> None:
        self._context, self._sources, self.optimizer, self._groups, self._stack = (
            context,
            sources,
            optimizer,
            groups,
            stack,
        )
        self._calls: dict[Weight, RecordedNode] = {}
        self._collectives: tuple[str, ...] = ()
        """These are the types of the optimizer's collectives that have no node."""
        self.changes: dict[Weight, Tensor] = {}
        """These are the old weights negated, until `finish` adds the new ones."""
        trained = (local(weight.parameter) for weight in groups if weight.parameter.grad is not None)
        # An odd spacing doesn't fall in step with rows whose length is a power of two.
        self._every = (
            -(-sum(tensor.numel() * tensor.itemsize for tensor in trained if tensor is not None) // COPIED_BYTES) | 1
        )

    def take(self, gradients: dict[Weight, RecordedTensor]) -> None:
        """Take the gradients that the update reads. This is called again if the optimizer asks for newer ones."""
        label, copied = type(self.optimizer).__name__, []
        for weight, gradient in gradients.items():
            if weight in self._calls:
                self._calls[weight].inputs[1] = gradient
                continue
            entry = weight.entry
            stem, scope = f"Optimizer/{weight.name}/{label}", f"Optimizer/{entry.scope}"
            call = self._context.record.draft(stem, label, "update", "optimizer", scope, self._stack, entry.mark, 0)
            call.attributes |= {"weight": weight.name, "sharded": weight.sharded}
            call.read(self._sources.edge_to(weight), "written")
            call.read(gradient)
            self._calls[weight] = call
            if call.wanted and (plain := local(weight.parameter)) is not None and not is_capturing(plain.device):
                copied.append((weight, self._sampled(plain)))
        for weights, tensors in kinds_apart(copied):
            self.changes.update(zip(weights, private.foreach_neg(tensors), strict=True))

    def note_collective(self, collective: Collective, weights: list[Weight]) -> None:
        """The optimizer runs a collective, as DTensor makes it do for the partial gradients of `weights`."""
        updates = [self._calls[weight] for weight in weights if weight in self._calls]
        if not updates or collective.in_place:
            self._collectives = with_type(self._collectives, collective.op_type)
            return
        context, entry, op_type = self._context, weights[0].entry, collective.op_type
        stem, scope = f"Optimizer/{weights[0].name}/{op_type}", f"Optimizer/{entry.scope}"
        call = context.record.draft(stem, op_type, "collective", "gradient", scope, self._stack, entry.mark, 0)
        call.attributes |= collective.attributes
        call.inputs, call.quiet = [update.inputs[1] for update in updates], 0

        def conclude() -> None:
            received = context.tracker.receive(context.record.place(call), collective)
            for update in updates:
                update.inputs += received

        collective.conclude = conclude

    def finish(self, *, with_state: bool) -> None:
        updated = ((weight, local(weight.parameter)) for weight in self.changes)
        sampled = [(weight, self._sampled(plain)) for weight, plain in updated if plain is not None]
        changes = {weight: self.changes.pop(weight) for weight, _ in sampled}
        for weights, tensors in kinds_apart(sampled):
            private.foreach_add_([changes[weight] for weight in weights], tensors)
        with self._context.tracker.grouped():
            self._add_outputs(changes, with_state)

    def _add_outputs(self, changes: dict[Weight, Tensor], with_state: bool) -> None:
        context, tracker = self._context, self._context.tracker
        for weight, call in self._calls.items():
            source = self._sources.call(weight)
            source.shown = tracker.value(source, 0, weight.parameter, written=True, measured=source.wanted)
            if with_state:
                self._add_state(weight, call)
            if self._collectives:
                call.attributes["collectives"] = self._collectives
            context.record.place(call)
            if weight not in changes:
                call.give(source.shown.dtype, source.shown.shape)
                continue
            change, group = tracker.output(call, changes.pop(weight)), self._groups[weight]
            given = group | dict(zip(("beta1", "beta2"), group.get("betas") or (), strict=False))
            change.details = {key: given[key] for key in SETTINGS if isinstance(given.get(key), int | float)}
            if self._every > 1:
                change.details["every"] = self._every
            context.examine(call)

    def _sampled(self, tensor: Tensor) -> Tensor:
        return tensor.detach() if self._every == 1 else tensor.detach().reshape(-1)[:: self._every]

    def _add_state(self, weight: Weight, call: RecordedNode) -> None:
        context, entry = self._context, weight.entry
        for key, tensor in self.optimizer.state.get(weight.parameter, {}).items():
            if isinstance(tensor, Tensor) and key != "step":
                name, scope = f"Optimizer/{weight.name}/{key}", f"Optimizer/{entry.scope}"
                state = context.record.source(name, "optimizer", scope, NOWHERE, entry.mark, 0)
                state.attributes |= {"weight": weight.name, "state": str(key), "sharded": weight.sharded}
                state.shown = context.tracker.output(state, tensor, written=True)
                context.record.endings.append(state)
                call.read(RecordedTensor(state, 0, state.shown.dtype, state.shown.shape), "written")
