"""A model's weights and buffers as the sources of a step."""

from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

from torch import Tensor
from torch.nn import Module, Parameter
from torch.utils.weak import WeakTensorKeyDictionary

from dumpline.capture.pytorch import parallelism
from dumpline.capture.pytorch.parallelism import Declaration
from dumpline.capture.pytorch.places import Place
from dumpline.capture.pytorch.scene import Scene
from dumpline.capture.sites import NOWHERE
from dumpline.capture.tape import Call, Value


@dataclass(eq=False, slots=True)
class Weight:
    name: str
    place: Place
    parameter: Parameter
    """The one that the optimizer updates."""
    stand_in: Parameter | None = None
    """What FSDP puts in its place while the module runs."""
    sharded: bool = False
    declarations: list[Declaration] = field(default_factory=list)
    layout: dict[str, Any] = field(default_factory=dict)
    """The attributes that say how it is spread over ranks."""
    reduction_group: str = ""

    @property
    def under_ddp(self) -> bool:
        return any(declaration.ddp for declaration in self.declarations)

    @property
    def under_fsdp(self) -> bool:
        return any(not declaration.ddp for declaration in self.declarations)

    def read_layout(self) -> None:
        self.sharded = _is_sharded(self.parameter)
        self.layout = parallelism.layout_attributes(self.parameter, self.declarations)
        self.reduction_group = parallelism.reduction_group(self.parameter, self.declarations)


def _is_sharded(parameter: Parameter) -> bool:
    if placements := getattr(parameter, "placements", None):
        return not all(each.is_replicate() for each in placements)
    return any(getattr(parameter, flag, False) for flag in ("_is_flat_param", "_fsdp_flattened"))


class Inventory:
    """Lasts from step to step. A tied weight has its first name."""

    def __init__(self, root: Place) -> None:
        self.root = root
        self.weights: list[Weight] = []
        self._by_id: dict[int, Weight] = {}
        self._slots: dict[Place, dict[str, Weight]] = {}
        self._strangers: set[int] = set()
        self._wrappers: WeakSet[Module] = WeakSet()
        self._searched = False
        self._declared: WeakTensorKeyDictionary = WeakTensorKeyDictionary()
        self.has_ddp = False
        """Whether any weight belongs to a DDP wrapper whose reductions the recorder can see."""
        self.refresh()

    def refresh(self) -> None:
        """Takes in the parameters that have been added or replaced. No module may be running."""
        self._strangers.clear()
        for place in self.root.walk():
            slots = self._slots.setdefault(place, {})
            for name, parameter in place.module._parameters.items():
                if not isinstance(parameter, Parameter) or (id(parameter) in self._by_id and name in slots):
                    continue
                if (old := slots.get(name)) and not old.sharded and old.place is place:
                    del self._by_id[id(old.parameter)]
                    old.parameter, self._by_id[id(parameter)] = parameter, old
                    self._describe(old)
                elif not old:
                    slots[name] = self._by_id.get(id(parameter)) or self.add(place.qualified(name), parameter, place)

    def add(self, name: str, parameter: Parameter, place: Place | None = None) -> Weight:
        weight = self._by_id[id(parameter)] = Weight(name, place or self.root, parameter)
        self.weights.append(weight)
        self._describe(weight)
        return weight

    def find_wrappers(self, running: Module | None) -> bool:
        """Search for the model's wrappers once, and take in one that is running. Return whether any is new."""
        found = [] if running is None else [running]
        if not self._searched and parallelism.is_distributed():
            self._searched = True
            known = (module for place in self.root.walk() for module in (*place.wrappers, place.module))
            found += parallelism.find_wrappers(known)
        if not (new := [wrapper for wrapper in dict.fromkeys(found) if wrapper not in self._wrappers]):
            return False
        self._wrappers.update(new)
        for wrapper in new:
            for parameter, declaration in parallelism.declarations_of(wrapper):
                self._declared.setdefault(parameter, []).append(declaration)
                if declaration.ddp and id(parameter) in self._by_id:
                    self.has_ddp |= not getattr(wrapper, "_use_python_reducer", False)
        for weight in self.weights:
            self._describe(weight)
        return True

    def _describe(self, weight: Weight) -> None:
        weight.declarations = self._declared.get(weight.parameter, [])
        weight.read_layout()

    def of(self, place: Place) -> list[tuple[Weight, Tensor]]:
        """A module's own weights, as it holds them now."""
        held = place.module._parameters
        found = [(weight, held[name]) for name, weight in self._slots[place].items() if held.get(name) is not None]
        for weight, tensor in found:
            if tensor is not weight.parameter and isinstance(tensor, Parameter) and id(tensor) not in self._by_id:
                self._by_id.pop(id(weight.stand_in), None)
                weight.stand_in, self._by_id[id(tensor)] = tensor, weight
        return found

    def find(self, tensor: Tensor) -> Weight | None:
        known = self._by_id.get(id(tensor))
        if known or not isinstance(tensor, Parameter) or id(tensor) in self._strangers:
            return known
        for place in self._slots:
            self.of(place)
        if id(tensor) not in self._by_id:
            self._strangers.add(id(tensor))
        return self._by_id.get(id(tensor))


class Sources:
    """One step's nodes for them."""

    def __init__(self, scene: Scene, inventory: Inventory) -> None:
        self._scene, self.inventory = scene, inventory
        self.calls: dict[Weight, Call] = {}
        self.weights: dict[Call, Weight] = {}
        self._buffers: dict[tuple[Place, str], Call] = {}
        for weight in inventory.weights:
            self.call(weight)

    def call(self, weight: Weight) -> Call:
        if weight not in self.calls:
            scene = self._scene
            call = scene.tape.source(weight.name, "weight", weight.place.scope, NOWHERE, weight.place.mark, 0)
            call.attributes |= {
                "frozen": not weight.parameter.requires_grad,
                "sharded": weight.sharded,
                **weight.layout,
            }
            scene.gauge.output(call, weight.parameter, measured=False)
            scene.tape.endings.append(call)
            self.calls[weight], self.weights[call] = call, weight
        return self.calls[weight]

    def find_wrappers(self, running: Module | None = None) -> None:
        if self.inventory.find_wrappers(running):
            for weight, call in self.calls.items():
                call.attributes |= weight.layout

    def as_read(self, weight: Weight, tensor: Tensor) -> Value:
        gauge, call = self._scene.gauge, self.call(weight)
        known = gauge.find(tensor)
        if known and (known.call is call or known.call.kind == "collective"):
            return known
        return gauge.value(call, 0, tensor, measured=False)

    def edge_to(self, weight: Weight) -> Value:
        """For an input that has no row."""
        return self.call(weight).outputs[0]

    def buffers(self, place: Place) -> list[tuple[Value, Tensor]]:
        """A buffer's own row shows it as it was first read."""
        scene, found = self._scene, []
        for name, tensor in place.module._buffers.items():
            if tensor is None:
                continue
            if call := self._buffers.get((place, name)):
                value = scene.gauge.find(tensor) or scene.gauge.value(call, 0, tensor, measured=False)
            else:
                call = scene.tape.source(place.qualified(name), "constant", place.scope, NOWHERE, place.mark, 0)
                call.attributes["buffer"] = True
                value = call.shown = scene.gauge.output(call, tensor)
                self._buffers[place, name] = call
            found.append((value, tensor))
        return found

    def show_endings(self) -> None:
        """Measures the weights that no update has."""
        for weight, call in self.calls.items():
            if call.wanted and call.shown is None:
                call.shown = self._scene.gauge.value(call, 0, weight.parameter, measured=True, known=False)
