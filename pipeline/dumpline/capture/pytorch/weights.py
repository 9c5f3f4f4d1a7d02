"""Keep track of a model's weights and buffers, and make them the sources of each step."""

from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

from torch import Tensor
from torch.nn import Module, Parameter
from torch.utils.weak import WeakTensorKeyDictionary

from dumpline.capture.call_stacks import NOWHERE
from dumpline.capture.pytorch import parallelism
from dumpline.capture.pytorch.module_tree import ModuleEntry
from dumpline.capture.pytorch.parallelism import Declaration
from dumpline.capture.pytorch.step_context import StepContext
from dumpline.capture.step_record import RecordedNode, RecordedTensor


@dataclass(eq=False, slots=True)
class Weight:
    name: str
    entry: ModuleEntry
    parameter: Parameter
    """This is the parameter that the optimizer updates."""
    stand_in: Parameter | None = None
    """FSDP puts this in the parameter's place while the module runs."""
    sharded: bool = False
    declarations: list[Declaration] = field(default_factory=list)
    layout: dict[str, Any] = field(default_factory=dict)
    """These attributes say how the weight is spread over ranks."""
    reduction_group: str = ""
    in_model: bool = True
    """False for one that only an optimizer holds."""
    in_backward: bool = True
    """False for one that only the optimizer holds, until a backward pass reaches it. None reaches a master copy."""

    @property
    def ddp(self) -> Declaration | None:
        """Return what its DDP wrapper declares. That is the same object for all of one wrapper's weights."""
        return next((declaration for declaration in self.declarations if declaration.ddp), None)

    @property
    def under_fsdp(self) -> bool:
        return any(not (declaration.ddp or declaration.ignored) for declaration in self.declarations)

    def read_layout(self) -> None:
        self.sharded = _is_sharded(self.parameter)
        self.layout = parallelism.layout_attributes(self.parameter, self.declarations)
        self.reduction_group = parallelism.reduction_group(self.parameter, self.declarations)


def _is_sharded(parameter: Parameter) -> bool:
    if placements := getattr(parameter, "placements", None):
        return not all(placement.is_replicate() for placement in placements)
    return any(getattr(parameter, flag, False) for flag in ("_is_flat_param", "_fsdp_flattened"))


class Inventory:
    """Lists the model's weights from step to step. A tied weight has its first name."""

    def __init__(self, root: ModuleEntry) -> None:
        self.root = root
        self.weights: list[Weight] = []
        self._by_id: dict[int, Weight] = {}
        self._slots: dict[ModuleEntry, dict[str, Weight]] = {}
        self._strangers: set[int] = set()
        self._wrappers: WeakSet[Module] = WeakSet()
        self._searched = False
        self._declared: WeakTensorKeyDictionary = WeakTensorKeyDictionary()
        self.called: set[ModuleEntry] = set()
        """The training loop has called these modules itself."""
        self.has_ddp = False
        """True if any weight belongs to a DDP wrapper whose reductions the recorder can see."""
        self.refresh()

    def refresh(self) -> None:
        """Takes in the parameters that have been added or replaced. No module may be running."""
        self._strangers.clear()
        shards = {} if self.weights else parallelism.shards_behind(entry.module for entry in self.root.walk())
        for entry in self.root.walk():
            slots = self._slots.setdefault(entry, {})
            for name, held in entry.module._parameters.items():
                parameter = shards.get(id(held), held)
                if not isinstance(parameter, Parameter) or (id(parameter) in self._by_id and name in slots):
                    continue
                if (old := slots.get(name)) and not old.sharded and old.entry is entry:
                    del self._by_id[id(old.parameter)]
                    old.parameter, self._by_id[id(parameter)] = parameter, old
                    self._describe(old)
                elif not old:
                    slots[name] = self._by_id.get(id(parameter)) or self.add(entry.qualified(name), parameter, entry)

    def add(self, name: str, parameter: Parameter, entry: ModuleEntry | None = None) -> Weight:
        weight = self._by_id[id(parameter)] = Weight(name, entry or self.root, parameter)
        weight.in_model = weight.in_backward = bool(entry)
        self.weights.append(weight)
        self._describe(weight)
        return weight

    def find_wrappers(self, running: Module | None) -> bool:
        """Search for the model's wrappers once, and take in one that is running. Return whether any is new."""
        found = [] if running is None else [running]
        if not self._searched and parallelism.is_distributed():
            self._searched = True
            known = (module for entry in self.root.walk() for module in (*entry.wrappers, entry.module))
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

    def of(self, entry: ModuleEntry) -> list[tuple[Weight, Tensor]]:
        """Return a module's own weights, as it holds them now."""
        held = entry.module._parameters
        found = [(weight, held[name]) for name, weight in self._slots[entry].items() if held.get(name) is not None]
        for weight, tensor in found:
            if tensor is not weight.parameter and isinstance(tensor, Parameter) and id(tensor) not in self._by_id:
                self._by_id.pop(id(weight.stand_in), None)
                weight.stand_in, self._by_id[id(tensor)] = tensor, weight
        return found

    def find(self, tensor: Tensor) -> Weight | None:
        known = self._by_id.get(id(tensor))
        if known or not isinstance(tensor, Parameter) or id(tensor) in self._strangers:
            return known
        for entry in self._slots:
            self.of(entry)
        if id(tensor) not in self._by_id:
            self._strangers.add(id(tensor))
        return self._by_id.get(id(tensor))


class Sources:
    """Holds one step's nodes for the weights and buffers."""

    def __init__(self, context: StepContext, inventory: Inventory) -> None:
        self._context, self.inventory = context, inventory
        self.calls: dict[Weight, RecordedNode] = {}
        self.weights: dict[RecordedNode, Weight] = {}
        self._buffers: dict[tuple[ModuleEntry, str], RecordedNode] = {}
        for weight in inventory.weights:
            self.call(weight)

    def call(self, weight: Weight) -> RecordedNode:
        if weight not in self.calls:
            context = self._context
            call = context.record.source(weight.name, "weight", weight.entry.scope, NOWHERE, weight.entry.mark, 0)
            call.attributes |= {
                "frozen": not weight.parameter.requires_grad,
                "sharded": weight.sharded,
                **weight.layout,
            }
            context.tracker.output(call, weight.parameter, measured=False)
            context.record.endings.append(call)
            self.calls[weight], self.weights[call] = call, weight
        return self.calls[weight]

    def find_wrappers(self, running: Module | None = None) -> None:
        if self.inventory.find_wrappers(running):
            for weight, call in self.calls.items():
                call.attributes |= weight.layout

    def as_read(self, weight: Weight, tensor: Tensor) -> RecordedTensor:
        tracker, call = self._context.tracker, self.call(weight)
        known = tracker.find(tensor)
        if known and (known.call is call or known.call.kind == "collective"):
            return known
        return tracker.value(call, 0, tensor, measured=False)

    def edge_to(self, weight: Weight) -> RecordedTensor:
        """Return the weight's value for an input that has an edge but no row."""
        return self.call(weight).outputs[0]

    def buffers(self, entry: ModuleEntry) -> list[tuple[RecordedTensor, Tensor]]:
        """A buffer's own row shows it as it was first read."""
        context, found = self._context, []
        for name, tensor in entry.module._buffers.items():
            if tensor is None:
                continue
            if call := self._buffers.get((entry, name)):
                value = context.tracker.find(tensor) or context.tracker.value(call, 0, tensor, measured=False)
            else:
                call = context.record.source(entry.qualified(name), "constant", entry.scope, NOWHERE, entry.mark, 0)
                call.attributes["buffer"] = True
                value = call.shown = context.tracker.output(call, tensor)
                self._buffers[entry, name] = call
            found.append((value, tensor))
        return found

    def show_endings(self) -> None:
        """Measure the weights that no update has measured."""
        tracker = self._context.tracker
        with tracker.grouped():
            for weight, call in self.calls.items():
                if call.wanted and call.shown is None:
                    call.shown = tracker.value(call, 0, weight.parameter, measured=True, known=False)
