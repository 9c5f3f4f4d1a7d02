"""Name a network's cells and weights by their paths, as a PyTorch model's are named."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from types import CodeType
from typing import Any

from mindspore import nn

from dumpline.capture.mindspore import private

LOOP = "loop"
"""This is the scope of what happens outside the model."""
MAX_STATE_BYTES = 1 << 20
_STATISTICS = ("moving_mean", "moving_variance", "running_mean", "running_var", "num_batches_tracked")


@dataclass(eq=False)
class Weight:
    name: str
    parameter: Any
    entry: "CellEntry"

    @property
    def is_state(self) -> bool:
        """True for a parameter that a forward pass may change. A large one is taken for a frozen weight."""
        return not self.parameter.requires_grad and self.parameter.nbytes <= MAX_STATE_BYTES

    @property
    def is_buffer(self) -> bool:
        """MindSpore keeps a normalisation's running statistics as parameters."""
        return self.name.endswith(_STATISTICS) and not self.parameter.requires_grad


@dataclass(eq=False)
class CellEntry:
    cell: Any
    path: str
    """This is empty for the network itself."""
    scope: str
    children: list["CellEntry"] = field(default_factory=list)
    weights: list[Weight] = field(default_factory=list)
    """A weight that is tied has the name, and the entry, of the first cell that holds it."""

    @cached_property
    def label(self) -> str:
        return type(self.cell).__name__

    @cached_property
    def name(self) -> str:
        return self.path or self.label

    @cached_property
    def builtin(self) -> str | None:
        """Return the name of MindSpore's class whose `construct` runs, or None if that is the job's own code."""
        construct = type(self.cell).construct
        own = (kind for kind in type(self.cell).__mro__ if kind.__module__.startswith("mindspore."))
        kind = next((kind for kind in own if getattr(kind, "construct", None) is construct), nn.Cell)
        return None if kind is nn.Cell else f"mindspore.{kind.__name__}"

    @cached_property
    def code(self) -> CodeType | None:
        return getattr(inspect.unwrap(type(self.cell).construct), "__code__", None)

    @property
    def is_compiled(self) -> bool:
        return hasattr(self.cell.construct, "__wrapped__")

    @property
    def mark(self) -> bool | None:
        mark: bool | None = self.cell.get_flags().get("dump")
        return mark

    def walk(self) -> Iterator["CellEntry"]:
        yield self
        for child in self.children:
            yield from child.walk()


class CellTree:
    def __init__(self, network: Any) -> None:
        self.entries: dict[int, CellEntry] = {}
        self.weights: dict[int, Weight] = {}
        """Both go by the identity of the cell or the parameter."""
        self.root = (
            self._add_all(network) if isinstance(network, dict) else self._add(network, "", type(network).__name__)
        )
        self.blocks = _layers_of(self.root)

    def weight_of(self, parameter: Any) -> Weight:
        """One that the network lacks goes by MindSpore's own name."""
        if id(parameter) not in self.weights:
            self.weights[id(parameter)] = Weight(f"{LOOP}.{parameter.name}", parameter, self.root)
        return self.weights[id(parameter)]

    def _add_all(self, networks: dict[str, Any]) -> CellEntry:
        """Putting several in a `CellDict` would rename their parameters, and so change the job's checkpoints."""
        children = [self._add(network, name, f"Cell/{name}") for name, network in networks.items()]
        return CellEntry(nn.Cell(), "", "Cell", children)

    def _add(self, cell: Any, path: str, scope: str) -> CellEntry:
        entry = self.entries[id(cell)] = CellEntry(cell, path, scope)
        prefix = f"{path}." if path else ""
        for name, parameter in private.own_parameters(cell).items():
            entry.weights.append(self.weights.setdefault(id(parameter), Weight(prefix + name, parameter, entry)))
        for name, child in cell.name_cells().items():
            if id(child) not in self.entries and name != "_recompute_cell":
                entry.children.append(self._add(child, prefix + name, f"{scope}/{name}"))
        return entry


def argument_names(code: CodeType | None, count: int, *, is_method: bool) -> list[str]:
    names = code.co_varnames[is_method : code.co_argcount] if code else ()
    return [names[at] if at < len(names) else str(at) for at in range(count)]


def _blocks_of(entry: CellEntry) -> Iterator[CellEntry]:
    for child in entry.children:
        yield from _blocks_of(child) if type(child.cell) in (nn.CellList, nn.CellDict, nn.SequentialCell) else [child]


def _layers_of(entry: CellEntry) -> list[CellEntry]:
    """Return the blocks, looking into a backbone that has most of the network."""
    blocks, size = [], len(list(entry.walk()))
    for block in _blocks_of(entry):
        is_backbone = block.children and 2 * len(list(block.walk())) > size and len(entry.children) < 8
        blocks += _layers_of(block) if is_backbone else [block]
    return blocks
