"""The backward pass at the level of modules: a node for each forward node that passes gradients on."""

from collections import deque
from functools import partial
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from dumpline.capture.pytorch.collectives import Collective
from dumpline.capture.pytorch.scene import Guard, Scene
from dumpline.capture.pytorch.weight_gradients import WeightGradients
from dumpline.capture.pytorch.weights import Sources
from dumpline.capture.tape import Call, Value


class _Exchange(NamedTuple):
    """A collective of the backward pass, before it has its place."""

    call: Call
    given: list[Value]
    autograd_node: int


class ModuleGradients:
    """Autograd's hooks measure the gradients as they pass. The nodes are put in order once the pass is over."""

    def __init__(self, scene: Scene, sources: Sources, weight_gradients: WeightGradients, guard: Guard) -> None:
        self._scene, self._sources, self._weight_gradients, self._guard = scene, sources, weight_gradients, guard
        self.passes: dict[Value, Value] = {}
        """The outputs that are a tensor which their call was given, by a child or as an argument."""
        self.deferred: list[Call] = []
        self._shared: dict[Call, dict[Call, None]] = {}
        self._calls: dict[Call, Call] = {}
        self._parts: dict[Value, list[Value]] = {}
        self._totals: dict[Value, Value] = {}
        self._slots: dict[Value, int] = {}
        self._recent: deque[Tensor] = deque(maxlen=2)
        """Kept alive in case a module's backward pass proves to be the offender."""
        self._exchanges: dict[Call, list[_Exchange]] = {}
        """By the forward call in whose backward pass they ran."""
        self._latest_exchanges: list[_Exchange] = []
        self._hooked: dict[Value, list[_Exchange]] = {}
        """Those that ran on a value's gradient before it reached the call that made the value."""
        self._earlier: dict[Value, Value] = {}
        """Each value's gradient in the latest pass that reached it."""
        self.of_received: list[Value] = []
        """The last backward pass's gradients for tensors that came from other ranks."""

    def watch_border(self, node: Any, call: Call, borders: list[tuple[int, Value]]) -> None:
        node.register_hook(partial(self._guard, self._crossed, call, borders))

    def watch_total(self, node: Any, number: int, value: Value) -> None:
        if not value.call.source:
            node.register_prehook(partial(self._guard, self._totalled, number, value))

    def share(self, owner: Call, other: Call) -> None:
        """Part of `other`'s backward pass runs in autograd nodes that count as `owner`'s."""
        self._shared.setdefault(owner, {})[other] = None

    def note_collective(
        self, collective: Collective, forward: Call, node: Any, site: int, output: Value | None
    ) -> None:
        """A collective runs in an autograd node: in `forward`'s backward pass, or on the gradient of its `output`."""
        scene, op_type = self._scene, collective.op_type
        stem, scope = f"Gradients/{forward.name.rpartition('/')[0]}/{op_type}", f"Gradients/{forward.scope}"
        call = scene.tape.draft(stem, op_type, "collective", "gradient", scope, site, None, forward.turn)
        call.wanted = forward.wanted
        call.attributes |= collective.attributes | {"forward": forward.name}
        given = [scene.gauge.value(call, 0, tensor, measured=call.wanted, known=False) for tensor in collective.given]

        def conclude() -> None:
            scene.gauge.receive(call, collective, known=False)
            exchanges = self._hooked.setdefault(output, []) if output else self._exchanges.setdefault(forward, [])
            exchanges.append(_Exchange(call, given, node._sequence_nr()))
            self._latest_exchanges = [] if output else exchanges

        collective.conclude = conclude

    def place_all(self) -> None:
        if not (self._calls or self._totals or self.deferred):
            return
        self.of_received = []
        tape, gradients = self._scene.tape, dict[Value, Value]()
        for forward in reversed(tape.calls[:]):
            if forward.source or forward.role != "activation":
                continue
            for value in forward.outputs:
                if self._scene.resumes_backward and value in self._earlier and value not in self._parts:
                    gradients[value] = self._earlier[value]
                elif total := self._total(value):
                    gradients[value] = self._earlier[value] = total
                    if forward.kind == "collective":
                        self._note_for_sender(total)
                    if given := self.passes.get(value):
                        self._contribute(forward, given, self._backward(forward).pass_on(total))
            exchanges = self._exchanges.pop(forward, None)
            if call := self._calls.pop(forward, None):
                outputs = [value for each in (forward, *self._shared.get(forward, ())) for value in each.outputs]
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
                tape.place(call)
        for call in self.deferred:
            tape.place(call)
        for collection in (self.deferred, self._parts, self._totals, self._slots, self._recent, self._hooked):
            collection.clear()

    def _note_for_sender(self, gradient: Value) -> None:
        """Let a `.grad` that the job sends back be found by its memory."""
        self.of_received.append(gradient)
        if gradient.where:
            block, geometry = gradient.where
            block.values.setdefault(geometry, gradient)

    def _place_exchanges(
        self, exchanges: list[_Exchange], forward: Call, gradients: list[Value], saved: list[Value]
    ) -> list[Value]:
        """Place the collectives, each after a node for the code that made its input. Return all gradients in reach."""
        tape, gradients = self._scene.tape, list(gradients)
        for call, given, _ in exchanges:
            part = None
            for value in given:
                same = next((known for known in gradients if value.reading and known.reading is value.reading), None)
                if not same and not part:
                    part = tape.mirror(forward, "PartBackward", f"{forward.op_type}Grad", "module")
                    part.inputs, part.quiet = [*gradients, *saved], len(gradients)
                    tape.place(part)
                call.read(same or cast(Call, part).pass_on(value))
            gradients += tape.place(call).outputs
        return gradients

    def _crossed(self, forward: Call, borders: list[tuple[int, Value]], gradients: tuple[Any, ...], _: object) -> None:
        scene = self._scene
        for index, given in borders if scene.tape.open and forward.position >= 0 else ():
            if gradients[index] is not None:
                call = self._backward(forward)  # it has no place yet, so no forward call may come to read from it
                value = scene.gauge.value(call, 0, gradients[index], measured=call.wanted, known=False)
                call.outputs.append(value)
                self._contribute(forward, given, value)
                if value.kinds:
                    totals = [self._totals[each] for each in forward.outputs if each in self._totals]
                    parts = [each for output in forward.outputs for each in self._parts.get(output, ())]
                    scene.exhibits.examine(value, [*parts, *totals, *forward.inputs], [*call.outputs, *forward.outputs])

    def _totalled(self, number: int, value: Value, gradients: tuple[Any, ...]) -> None:
        if self._scene.tape.open and (gradient := gradients[number]) is not None:
            wanted = value.call.wanted
            self._totals[value] = self._scene.gauge.value(value.call, 0, gradient, measured=wanted, known=False)
            self._recent.append(gradient)
            self._note_sources(value, self._totals[value])

    def _note_sources(self, value: Value, total: Value) -> None:
        """Find out whether a gradient came from a collective: one in a tensor's hook, or the loop's own."""
        exchanges = self._latest_exchanges
        while exchanges and exchanges[-1].autograd_node == torch._C._current_autograd_node()._sequence_nr():
            self._hooked.setdefault(value, []).insert(0, exchanges.pop())
        known = total.where[0].values.get(total.where[1]) if total.where else None
        if known and known.call.kind == "collective" and known.call.position >= 0 and value not in self._parts:
            self._parts[value] = [known]

    def _contribute(self, forward: Call, given: Value, value: Value) -> None:
        places = (at for at, each in enumerate(forward.inputs) if each.call is given.call and each.slot == given.slot)
        self._slots[value] = next(places)
        value.details = {"of": given.call.name}
        if weight := self._sources.weights.get(given.call):
            self._weight_gradients.arrive(weight, value)
        else:
            self._parts.setdefault(given, []).append(value)

    def _backward(self, forward: Call) -> Call:
        if forward not in self._calls:
            self._calls[forward] = self._scene.tape.mirror(forward, "Backward", f"{forward.op_type}Grad", "module")
        return self._calls[forward]

    def _total(self, value: Value) -> Value | None:
        """The whole gradient of a value: what its one reader gave, or else a sum."""
        parts, measured, given = self._parts.get(value, []), self._totals.get(value), value
        while parts and not measured and given in self.passes and (given := self.passes[given]) not in self._parts:
            measured = self._totals.get(given)
        if exchanges := self._hooked.pop(given if measured else value, None):
            parts = self._place_exchanges(exchanges, value.call, parts, [])
        if len(parts) == 1 and (not measured or _same(parts[0], measured)):
            parts[0].reading = parts[0].reading or (measured.reading if measured else None)
            return parts[0]
        if not parts and not measured:
            return None
        call = self._scene.tape.mirror(
            value.call, "Sum" if parts else "Seed", "AddN" if parts else "Seed", "bookkeeping"
        )
        call.inputs, call.quiet = parts, 0
        return self._scene.tape.place(call).pass_on(measured or Value(call, 0, value.dtype, value.shape))


def _same(part: Value, total: Value) -> bool:
    one, other = part.reading, total.reading
    return not one or not other or one is other or (bool(one.packed) and one.packed == other.packed)
