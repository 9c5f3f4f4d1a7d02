"""A node for each call of a module. The edges come from autograd's graph, which the forward pass builds anyway."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dumpline.capture.evidence import is_birth
from dumpline.capture.pytorch.module_gradients import ModuleGradients
from dumpline.capture.pytorch.places import Place
from dumpline.capture.pytorch.saved import saved_before, saved_by
from dumpline.capture.pytorch.scene import Guard, Scene, Visit
from dumpline.capture.pytorch.tensors import is_spoilt
from dumpline.capture.pytorch.weight_gradients import WeightGradients
from dumpline.capture.pytorch.weights import Sources
from dumpline.capture.tape import Call, Value

_LEAF = torch._C._functions.AccumulateGrad
MAX_LOOSE = 8
MAX_OPERATORS = 24
FUNCTIONAL = "Functional"
"""The type of a node for the code between two modules."""


class _Note:
    """What one step knows of an autograd node. It is kept on that node, so that the recorder keeps no graph alive."""

    __slots__ = ("level", "owner", "values")

    def __init__(self, level: object) -> None:
        self.level = level
        self.values: dict[int, Value] = {}
        self.owner: Call | None = None


class ModuleLevel:
    sees_writes = False

    def __init__(self, scene: Scene, sources: Sources, weight_gradients: WeightGradients, guard: Guard) -> None:
        self._scene, self._sources, self._token = scene, sources, object()
        self._gradients = ModuleGradients(scene, sources, weight_gradients, guard)
        self.place_gradient: Callable[[Call], object] = self._gradients.deferred.append
        self.end_backward = self._gradients.place
        self._untracked: dict[Place, list[tuple[int, Call, list[Value]]]] = {}
        """Calls made without autograd, which a reentrant checkpoint makes again with it."""

    def enter(self, visit: Visit, parent: Visit, tensors: list[Tensor]) -> None:
        if self._scene.in_backward:
            self._enter_again(visit, tensors)
            return
        visit.arguments = [self.value_of(tensor, parent, visit.site) for tensor in tensors]
        assert visit.place
        stem = f"{visit.name}/{visit.place.label}{visit.suffix}"
        wanted = self._scene.tape.will_want(stem, visit.place.label, visit.mark)
        for value, tensor in zip(visit.arguments, tensors, strict=True):
            if wanted:
                self._scene.gauge.measure(value, tensor)
            if not (tensor.requires_grad and torch.is_grad_enabled()):
                visit.loose.append(value)
        for value, tensor in visit.buffers if wanted else ():
            self._scene.gauge.measure(value, tensor)

    def leave(self, visit: Visit, parent: Visit, tensors: list[Tensor]) -> list[Value]:
        scene, place = self._scene, visit.place
        assert place
        if scene.in_backward:
            self._leave_again(visit, tensors)
            return []
        call = scene.draft(visit, place.label, place.label, scene.sites.inside(place.code, visit.site))
        for value in visit.arguments:
            call.read(value, "control" if visit.has_children else None)
        for each in [place] if visit.has_children else place.walk():
            buffers = visit.buffers if each is place else self._sources.buffers(each)
            self._read_own(call, each, buffers, "inferred" if visit.has_children else None)
        call.quiet = len(call.inputs)
        spots = [scene.gauge.spot(tensor) for tensor in tensors]
        given = [spot[1].values.get(spot[2]) if spot else None for spot in spots]
        for tensor, known in zip(tensors, given, strict=True):
            if known:
                self._bind(tensor, known)
                _connect(call, known)
        if made := [tensor for tensor, known in zip(tensors, given, strict=True) if not known]:
            self._trace(call, made, visit)
        scene.tape.place(call)
        for tensor, spot, known in zip(tensors, spots, given, strict=True):
            value = scene.gauge.follow(call, tensor, spot)
            if known:
                self._gradients.passes[value] = known
            self._bind(tensor, value, again=True)
            if not tensor.requires_grad:
                parent.loose.append(value)
        scene.examine(call)
        if not torch.is_grad_enabled():
            self._untracked.setdefault(place, []).append((torch.autograd._get_sequence_nr(), call, visit.arguments))
        return call.outputs

    def value_of(self, tensor: Tensor, visit: Visit, site: int, op_type: str = FUNCTIONAL) -> Value:
        """What a tensor is known as, or else a node for the code that made it."""
        scene = self._scene
        if (value := scene.gauge.find(tensor)) is None:
            if weight := self._sources.inventory.find(tensor):
                return self._sources.as_read(weight, tensor)
            call = scene.draft(visit, op_type, op_type, site)
            call.quiet = 0
            self._trace(call, [tensor], visit)
            value = self._conclude(call, tensor, visit)
            scene.examine(call)
        self._bind(tensor, value)
        return value

    def loss_of(self, tensor: Tensor, site: int) -> Call:
        scene = self._scene
        known = scene.gauge.find(tensor)
        call = scene.draft(scene.visits[0], "Loss", "Loss", site)
        call.wanted, call.quiet = True, 0
        if known:
            self._bind(tensor, known)
            call.read(known)
        else:
            self._trace(call, [tensor], scene.visits[0])
        value = self._conclude(call, tensor, scene.visits[0])
        if known:
            self._gradients.passes[value] = known
        self._bind(tensor, value, again=True)
        scene.examine(call)
        return call

    def _conclude(self, call: Call, tensor: Tensor, visit: Visit) -> Value:
        """Places a call. If the loop's own code has failed, it first looks for what came in unseen and is to blame."""
        scene = self._scene
        value = scene.gauge.output(call, tensor)
        if visit.place is None and is_birth(value, call.inputs):
            for saved in filter(is_spoilt, saved_before(tensor, self._value_at)):
                self._read_saved(call, "tensor", saved)
        scene.tape.place(call)
        return value

    def _read_own(self, call: Call, place: Place, buffers: list[tuple[Value, Tensor]], link: Any) -> None:
        gauge, sources = self._scene.gauge, self._sources
        weights = [(sources.as_read(weight, tensor), tensor) for weight, tensor in sources.inventory.of(place)]
        for value, tensor in (*weights, *buffers):
            call.read(value, link)
            self._bind(tensor, value)
            if call.wanted:
                gauge.measure(value, tensor)

    def _trace(self, call: Call, tensors: list[Tensor], visit: Visit) -> None:
        """Edges that autograd shows, and inferred ones from what it doesn't track."""
        if operators := self._walk(call, tensors):
            call.attributes["operators"] = tuple(operators)[:MAX_OPERATORS]
        tracked = all(each.grad_fn is not None for each in tensors)
        loose = visit.loose if len(visit.loose) <= 2 * MAX_LOOSE else visit.loose[:MAX_LOOSE] + visit.loose[-MAX_LOOSE:]
        for value in loose:
            if not (tracked and "int" in value.dtype):
                _connect(call, value, "inferred")
        if not tracked:
            for value in visit.arguments:
                _connect(call, value, "inferred")

    def _walk(self, call: Call, tensors: list[Tensor]) -> dict[str, None]:
        """Back from the tensors to values that are known. Returns the types of the operators in between."""
        waiting = [each.grad_fn for each in tensors if each.grad_fn is not None]
        seen, operators = set(waiting), dict[str, None]()
        while waiting:
            node = waiting.pop()
            operators[node.name().partition("Backward")[0].rpartition(":")[2]] = None
            borders = []
            for index, (earlier, number) in enumerate(node.next_functions):
                if earlier is None:
                    continue
                if value := self._value_at(earlier, number):
                    if call.position < 0 or value.call.position < call.position:
                        _connect(call, value)
                        borders.append((index, value))
                elif earlier not in seen and type(earlier) is not _LEAF:
                    seen.add(earlier)
                    waiting.append(earlier)
            if call.op_type == "Loss":
                self._read_target(call, node)
            if borders:
                note = self._note(node)
                if note.owner is None:
                    note.owner = call
                    self._gradients.watch_border(node, call, borders)
                elif note.owner is not call:
                    self._gradients.share(note.owner, call)
        return operators

    def _value_at(self, node: Any, number: int) -> Value | None:
        if type(node) is not _LEAF:
            note = node.metadata.get("dumpline")
            return note.values.get(number) if note and note.level is self._token else None
        if weight := self._sources.inventory.find(leaf := node.variable):
            return self._sources.edge_to(weight)
        return self._scene.gauge.find(leaf)

    def _read_target(self, call: Call, node: Any) -> None:
        """The labels, which PyTorch's losses save for their backward pass."""
        if (target := saved_by(node, "target")) is not None:
            self._read_saved(call, "target", target)

    def _read_saved(self, call: Call, name: str, tensor: Tensor) -> None:
        """One that nothing recorded has made becomes an input of that name."""
        scene = self._scene
        _connect(call, scene.gauge.find(tensor) or scene.model_input(name, call.site, None, tensor))

    def _bind(self, tensor: Tensor, value: Value, *, again: bool = False) -> None:
        """Lets a walk know the value when it comes to the tensor's autograd node."""
        if (node := tensor.grad_fn) is not None:
            values = self._note(node).values
            if tensor.output_nr not in values:
                values[tensor.output_nr] = value
                self._gradients.watch_total(node, tensor.output_nr, value)
            elif again:
                values[tensor.output_nr] = value

    def _note(self, node: Any) -> _Note:
        note: _Note | None = node.metadata.get("dumpline")
        if note is None or note.level is not self._token:
            note = node.metadata["dumpline"] = _Note(self._token)
        return note

    def _enter_again(self, visit: Visit, tensors: list[Tensor]) -> None:
        node = torch._C._current_autograd_node()
        calls = self._untracked.get(visit.place, []) if visit.place and node and torch.is_grad_enabled() else []
        at = next((at for at, (number, _, _) in enumerate(calls) if number > node._sequence_nr()), None)
        if at is None:
            return
        _, visit.original, arguments = calls.pop(at)
        for value, tensor in zip(arguments, tensors, strict=False):
            self._repeat(value, tensor, value.call.op_type == FUNCTIONAL)

    def _leave_again(self, visit: Visit, tensors: list[Tensor]) -> None:
        for value, tensor in zip(visit.original.outputs if visit.original else (), tensors, strict=False):
            self._repeat(value, tensor, value not in self._gradients.passes)

    def _repeat(self, value: Value, tensor: Tensor, made: bool) -> None:
        if tensor.grad_fn is not None:
            if made and not self._value_at(tensor.grad_fn, tensor.output_nr):
                self._walk(value.call, [tensor])
            self._bind(tensor, value, again=True)


def _connect(call: Call, value: Value, link: Any = None) -> None:
    """Adds an edge, or makes one that is there surer."""
    for slot, each in enumerate(call.inputs):
        if each.call is value.call and each.slot == value.slot:
            if link is None:
                call.links.pop(slot, None)
            elif slot in call.links:
                call.links[slot] = link
            return
    call.read(value, link)
