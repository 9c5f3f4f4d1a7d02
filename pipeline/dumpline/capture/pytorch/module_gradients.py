"""The backward pass at the level of modules: a node for each forward node that passes gradients on."""

from collections import deque
from functools import partial
from typing import Any

from torch import Tensor

from dumpline.capture.pytorch.scene import Guard, Scene
from dumpline.capture.pytorch.weight_gradients import WeightGradients
from dumpline.capture.pytorch.weights import Sources
from dumpline.capture.tape import Call, Value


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

    def watch_border(self, node: Any, call: Call, borders: list[tuple[int, Value]]) -> None:
        node.register_hook(partial(self._guard, self._crossed, call, borders))

    def watch_total(self, node: Any, number: int, value: Value) -> None:
        if not value.call.source:
            node.register_prehook(partial(self._guard, self._totalled, number, value))

    def share(self, owner: Call, other: Call) -> None:
        """Part of `other`'s backward pass runs in autograd nodes that count as `owner`'s."""
        self._shared.setdefault(owner, {})[other] = None

    def place(self) -> None:
        if not (self._calls or self._totals or self.deferred):
            return
        tape, gradients = self._scene.tape, dict[Value, Value]()
        for forward in reversed(tape.calls[:]):
            if forward.source or forward.role != "activation":
                continue
            for value in forward.outputs:
                if total := self._total(value):
                    gradients[value] = total
                    if given := self.passes.get(value):
                        self._contribute(forward, given, self._backward(forward).pass_on(total))
            if call := self._calls.pop(forward, None):
                outputs = [value for each in (forward, *self._shared.get(forward, ())) for value in each.outputs]
                call.inputs = [gradients[value] for value in outputs if value in gradients]
                call.quiet = len(call.inputs)
                if not all(value in self.passes for value in forward.outputs):
                    call.inputs += [value for slot, value in enumerate(forward.inputs) if slot not in forward.links]
                    call.inputs += forward.outputs
                call.outputs.sort(key=self._slots.__getitem__)
                for slot, value in enumerate(call.outputs):
                    value.slot = slot
                tape.place(call)
        for call in self.deferred:
            tape.place(call)
        for collection in (self.deferred, self._parts, self._totals, self._slots, self._recent):
            collection.clear()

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
            self._calls[forward] = self._scene.tape.mirror(forward, "Backward", f"{forward.op_type}Grad")
        return self._calls[forward]

    def _total(self, value: Value) -> Value | None:
        """The whole gradient of a value: what its one reader gave, or else a sum."""
        parts, measured, given = self._parts.get(value, []), self._totals.get(value), value
        while parts and not measured and given in self.passes and (given := self.passes[given]) not in self._parts:
            measured = self._totals.get(given)
        if len(parts) == 1 and (not measured or _same(parts[0], measured)):
            parts[0].reading = parts[0].reading or (measured.reading if measured else None)
            return parts[0]
        if not parts and not measured:
            return None
        call = self._scene.tape.mirror(value.call, "Sum" if parts else "Seed", "AddN" if parts else "Seed")
        call.inputs, call.quiet = parts, 0
        return self._scene.tape.place(call).pass_on(measured or Value(call, 0, value.dtype, value.shape))


def _same(part: Value, total: Value) -> bool:
    one, other = part.reading, total.reading
    return not one or not other or one is other or (bool(one.packed) and one.packed == other.packed)
