"""Record the backward pass at the module level, with a node for each forward node that passes gradients on."""

from collections import deque
from functools import partial
from typing import Any, NamedTuple, cast

from torch import Tensor

from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.collectives import Collective
from dumpline.capture.pytorch.step_context import Guard, StepContext
from dumpline.capture.pytorch.weight_gradients import WeightGradients
from dumpline.capture.pytorch.weights import Sources
from dumpline.capture.step_record import RecordedNode, RecordedTensor


class _Exchange(NamedTuple):
    """This is a collective of the backward pass that is not in the graph yet."""

    call: RecordedNode
    given: list[RecordedTensor]
    autograd_node: int


class ModuleGradients:
    """Autograd's hooks measure the gradients as they pass. The nodes are put in order once the pass is over."""

    def __init__(self, context: StepContext, sources: Sources, weight_gradients: WeightGradients, guard: Guard) -> None:
        self._context, self._sources, self._weight_gradients, self._guard = context, sources, weight_gradients, guard
        self.passes: dict[RecordedTensor, RecordedTensor] = {}
        """This maps an output to the same tensor as its call got it, from a child or as an argument."""
        self.deferred: list[RecordedNode] = []
        self._shared: dict[RecordedNode, dict[RecordedNode, None]] = {}
        self._calls: dict[RecordedNode, RecordedNode] = {}
        self._parts: dict[RecordedTensor, list[RecordedTensor]] = {}
        self._totals: dict[RecordedTensor, RecordedTensor] = {}
        self._slots: dict[RecordedTensor, int] = {}
        self._recent: deque[Tensor] = deque(maxlen=2)
        """These gradients are kept alive in case a module's backward pass proves to be the offender."""
        self._exchanges: dict[RecordedNode, list[_Exchange]] = {}
        """These are the collectives that ran in each forward call's backward pass."""
        self._latest_exchanges: list[_Exchange] = []
        self._hooked: dict[RecordedTensor, list[_Exchange]] = {}
        """These collectives ran on a value's gradient before it reached the call that made the value."""
        self._earlier: dict[RecordedTensor, RecordedTensor] = {}
        """This holds each value's gradient in the latest pass that reached it."""
        self.of_received: list[RecordedTensor] = []
        """These are the last backward pass's gradients for tensors that came from other ranks."""

    def watch_border(self, node: Any, call: RecordedNode, borders: list[tuple[int, RecordedTensor]]) -> None:
        node.register_hook(partial(self._guard, self._crossed, call, borders))

    def watch_total(self, node: Any, number: int, value: RecordedTensor) -> None:
        if not value.call.source:
            node.register_prehook(partial(self._guard, self._totalled, number, value))

    def share(self, owner: RecordedNode, other: RecordedNode) -> None:
        """Part of `other`'s backward pass runs in autograd nodes that count as `owner`'s."""
        self._shared.setdefault(owner, {})[other] = None

    def note_collective(
        self, collective: Collective, forward: RecordedNode, node: Any, stack: int, output: RecordedTensor | None
    ) -> None:
        """A collective runs in an autograd node: in `forward`'s backward pass, or on the gradient of its `output`."""
        context, op_type = self._context, collective.op_type
        stem, scope = f"Gradients/{forward.name.rpartition('/')[0]}/{op_type}", f"Gradients/{forward.scope}"
        call = context.record.draft(stem, op_type, "collective", "gradient", scope, stack, None, forward.micro_batch)
        call.wanted = forward.wanted
        call.attributes |= collective.attributes | {"forward": forward.name}
        given = [
            context.tracker.value(call, 0, tensor, measured=call.wanted, known=False) for tensor in collective.given
        ]

        def conclude() -> None:
            context.tracker.receive(call, collective, known=False)
            exchanges = self._hooked.setdefault(output, []) if output else self._exchanges.setdefault(forward, [])
            exchanges.append(_Exchange(call, given, node._sequence_nr()))
            self._latest_exchanges = [] if output else exchanges

        collective.conclude = conclude

    def place_all(self) -> None:
        if not (self._calls or self._totals or self.deferred):
            return
        self.of_received = []
        record, gradients = self._context.record, dict[RecordedTensor, RecordedTensor]()
        for forward in reversed(record.calls[:]):
            if forward.source or forward.role != "activation":
                continue
            for value in forward.outputs:
                if self._context.resumes_backward and value in self._earlier and value not in self._parts:
                    gradients[value] = self._earlier[value]
                elif total := self._total(value):
                    gradients[value] = self._earlier[value] = total
                    if forward.kind == "collective":
                        self._note_for_sender(total)
                    if given := self.passes.get(value):
                        self._contribute(forward, given, self._backward(forward).pass_on(total))
            exchanges = self._exchanges.pop(forward, None)
            if call := self._calls.pop(forward, None):
                outputs = [value for sharer in (forward, *self._shared.get(forward, ())) for value in sharer.outputs]
                call.inputs, saved = [gradients[value] for value in outputs if value in gradients], []
                if not all(value in self.passes for value in forward.outputs):
                    saved = [value for slot, value in enumerate(forward.inputs) if slot not in forward.links]
                    saved += forward.outputs
                if exchanges:
                    call.inputs = self._place_exchanges(exchanges, forward, call.inputs, saved)
                call.quiet = len(call.inputs)
                call.inputs += saved
                call.outputs.sort(key=self._slots.__getitem__)
                for slot, value in enumerate(call.outputs):
                    value.slot = slot
                record.place(call)
        for call in self.deferred:
            record.place(call)
        for collection in (self.deferred, self._parts, self._totals, self._slots, self._recent, self._hooked):
            collection.clear()

    def _note_for_sender(self, gradient: RecordedTensor) -> None:
        """Let a `.grad` that the job sends back be found by its memory."""
        self.of_received.append(gradient)
        if gradient.where:
            block, geometry = gradient.where
            block.values.setdefault(geometry, gradient)

    def _place_exchanges(
        self,
        exchanges: list[_Exchange],
        forward: RecordedNode,
        gradients: list[RecordedTensor],
        saved: list[RecordedTensor],
    ) -> list[RecordedTensor]:
        """Place the collectives, each after a node for the code that made its input. Return all gradients in reach."""
        record, gradients = self._context.record, list(gradients)
        for call, given, _ in exchanges:
            part = None
            for value in given:
                same = next(
                    (known for known in gradients if value.measurement and known.measurement is value.measurement), None
                )
                if not same and not part:
                    part = record.mirror(forward, "PartBackward", f"{forward.op_type}Grad", "module")
                    part.inputs, part.quiet = [*gradients, *saved], len(gradients)
                    record.place(part)
                call.read(same or cast(RecordedNode, part).pass_on(value))
            gradients += record.place(call).outputs
        return gradients

    def _crossed(
        self, forward: RecordedNode, borders: list[tuple[int, RecordedTensor]], gradients: tuple[Any, ...], _: object
    ) -> None:
        context = self._context
        for index, given in borders if context.record.open and forward.position >= 0 else ():
            if gradients[index] is not None:
                call = self._backward(forward)  # it has no place yet, so no forward call may come to read from it
                value = context.tracker.value(call, 0, gradients[index], measured=call.wanted, known=False)
                call.outputs.append(value)
                self._contribute(forward, given, value)
                if value.kinds:
                    totals = [self._totals[output] for output in forward.outputs if output in self._totals]
                    parts = [part for output in forward.outputs for part in self._parts.get(output, ())]
                    context.evidence_buffer.examine(
                        value, [*parts, *totals, *forward.inputs], [*call.outputs, *forward.outputs]
                    )

    def _totalled(self, number: int, value: RecordedTensor, gradients: tuple[Any, ...]) -> None:
        if self._context.record.open and (gradient := gradients[number]) is not None:
            wanted = value.call.wanted
            self._totals[value] = self._context.tracker.value(value.call, 0, gradient, measured=wanted, known=False)
            self._recent.append(gradient)
            self._note_sources(value, self._totals[value])

    def _note_sources(self, value: RecordedTensor, total: RecordedTensor) -> None:
        """Find out whether a gradient came from a collective: one in a tensor's hook, or the loop's own."""
        exchanges = self._latest_exchanges
        while exchanges and exchanges[-1].autograd_node == private.current_autograd_node()._sequence_nr():
            self._hooked.setdefault(value, []).insert(0, exchanges.pop())
        known = total.where[0].values.get(total.where[1]) if total.where else None
        if known and known.call.kind == "collective" and known.call.position >= 0 and value not in self._parts:
            self._parts[value] = [known]

    def _contribute(self, forward: RecordedNode, given: RecordedTensor, value: RecordedTensor) -> None:
        slots = (
            at for at, source in enumerate(forward.inputs) if source.call is given.call and source.slot == given.slot
        )
        self._slots[value] = next(slots)
        value.details = {"of": given.call.name}
        if weight := self._sources.weights.get(given.call):
            self._weight_gradients.arrive(weight, value)
        else:
            self._parts.setdefault(given, []).append(value)

    def _backward(self, forward: RecordedNode) -> RecordedNode:
        if forward not in self._calls:
            self._calls[forward] = self._context.record.mirror(forward, "Backward", f"{forward.op_type}Grad", "module")
        return self._calls[forward]

    def _total(self, value: RecordedTensor) -> RecordedTensor | None:
        """Return the whole gradient of a value, which is what its one reader gave, or else a sum."""
        parts, measured, given = self._parts.get(value, []), self._totals.get(value), value
        while parts and not measured and given in self.passes and (given := self.passes[given]) not in self._parts:
            measured = self._totals.get(given)
        if exchanges := self._hooked.pop(given if measured else value, None):
            parts = self._place_exchanges(exchanges, value.call, parts, [])
        if len(parts) == 1 and (not measured or _same(parts[0], measured)):
            parts[0].measurement = parts[0].measurement or (measured.measurement if measured else None)
            return parts[0]
        if not parts and not measured:
            return None
        call = self._context.record.mirror(
            value.call, "Sum" if parts else "Seed", "AddN" if parts else "Seed", "bookkeeping"
        )
        call.inputs, call.quiet = parts, 0
        return self._context.record.place(call).pass_on(measured or RecordedTensor(call, 0, value.dtype, value.shape))


def _same(part: RecordedTensor, total: RecordedTensor) -> bool:
    one, other = part.measurement, total.measurement
    return not one or not other or one is other or (bool(one.packed) and one.packed == other.packed)
