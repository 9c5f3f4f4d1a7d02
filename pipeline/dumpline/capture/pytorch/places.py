"""The names of a model's modules, which are the same whatever wraps them."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from types import CodeType

from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel

from dumpline.capture.marks import mark_of

LOOP = "loop"
"""The scope of what happens outside the model."""
_WRAPPED = {
    "OptimizedModule": "_orig_mod",
    "DistributedDataParallel": "module",
    "DataParallel": "module",
    "FullyShardedDataParallel": "_fsdp_wrapped_module",
    "ActivationWrapper": "_checkpoint_wrapped_module",
}


@dataclass(eq=False)
class Place:
    module: Module
    path: str
    """As in a state dict. Empty for the model itself."""
    scope: str
    children: list["Place"] = field(default_factory=list)
    compiled: list[Module] = field(default_factory=list)
    """The wrappers that `torch.compile` put round it."""
    parallel: bool = False
    """Whether it is in a DDP wrapper that is not compiled, and so shows when it is running."""

    @cached_property
    def label(self) -> str:
        """The name of its class, past those that FSDP and parametrization make up."""
        made_up = ("torch.distributed.fsdp", "torch.nn.utils.parametrize", "torch.distributed._composable")
        kinds = [each for each in type(self.module).__mro__ if not each.__module__.startswith(made_up)]
        return kinds[0].__name__

    @cached_property
    def name(self) -> str:
        return self.path or self.label

    @property
    def mark(self) -> bool | None:
        return mark_of(self.module)

    @cached_property
    def code(self) -> CodeType | None:
        return getattr(inspect.unwrap(type(self.module).forward), "__code__", None)

    def argument_name(self, position: int) -> str:
        names = self.code.co_varnames[1 : self.code.co_argcount] if self.code else ()
        return names[position] if position < len(names) else f"arg{position}"

    def walk(self) -> Iterator["Place"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def qualified(self, name: str) -> str:
        return f"{self.path}.{name}" if self.path else name


def place_of(
    module: Module, path: str = "", scope: str = "", seen: set[Module] | None = None, *, parallel: bool = False
) -> Place:
    """A module that is registered twice has its first name."""
    seen, compiled = set() if seen is None else seen, list[Module]()
    while inner := _inner_name(module):
        if isinstance(module, DistributedDataParallel):
            parallel = not (compiled or getattr(module, "_use_python_reducer", False))
        compiled += [module] * (inner == "_orig_mod")
        module = module._modules[inner]
    seen.add(module)
    place = Place(module, path, scope, compiled=compiled, parallel=parallel)
    place.scope = scope or place.label
    for name, child in module._modules.items():
        if child is not None and seen.isdisjoint(_unwrapped(child)):
            names = place.qualified(name), f"{place.scope}/{name}"
            place.children.append(place_of(child, *names, seen, parallel=parallel))
    return place


def _unwrapped(module: Module) -> Iterator[Module]:
    yield module
    if inner := _inner_name(module):
        yield from _unwrapped(module._modules[inner])


def _inner_name(module: Module) -> str | None:
    names = (_WRAPPED.get(kind.__name__) for kind in type(module).__mro__ if kind.__module__.startswith("torch."))
    return next((name for name in names if name in module._modules), None)
