"""Name a model's modules in the same way whatever wraps them."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from types import CodeType
from typing import Any

import torch
from torch.nn import Module

from dumpline.capture.marks import mark_of
from dumpline.errors import BadArgument

LOOP = "loop"
"""This is the scope of what happens outside the model."""
_WRAPPED = {
    "OptimizedModule": "_orig_mod",
    "DistributedDataParallel": "module",
    "DataParallel": "module",
    "FullyShardedDataParallel": "_fsdp_wrapped_module",
    "ActivationWrapper": "_checkpoint_wrapped_module",
}


@dataclass(eq=False)
class ModuleEntry:
    module: Module
    path: str
    """This is the module's name in a state dict. It is empty for the model itself."""
    scope: str
    children: list["ModuleEntry"] = field(default_factory=list)
    compiled: list[Any] = field(default_factory=list)
    """These are the wrappers that `torch.compile` put round the module, or round its call."""
    wrappers: list[Module] = field(default_factory=list)
    """These are all of the module's wrappers, outermost first."""
    versions: dict[str, int] = field(default_factory=dict)
    """These are the versions that its buffers and other tensors had when its state was last held."""

    @cached_property
    def label(self) -> str:
        """Return the name of the module's class, skipping the classes that FSDP and parametrization make up."""
        made_up = ("torch.distributed.fsdp", "torch.nn.utils.parametrize", "torch.distributed._composable")
        kinds = [base for base in type(self.module).__mro__ if not base.__module__.startswith(made_up)]
        return kinds[0].__name__

    @cached_property
    def name(self) -> str:
        return self.path or self.label

    @cached_property
    def builtin(self) -> str | None:
        """Return the name of the torch.nn class whose `forward` runs, or None if that is the job's own code."""
        forward = getattr(self.module.forward, "__func__", None)
        if not getattr(forward, "__module__", "").startswith("torch.nn."):
            return None
        kinds = [kind for kind in type(self.module).__mro__ if getattr(torch.nn, kind.__name__, None) is kind]
        return next((kind.__name__ for kind in kinds if kind.forward is forward and kind is not Module), None)

    @cached_property
    def own_code(self) -> list["ModuleEntry"]:
        """Return those among itself and all below it that are not torch.nn's own layers."""
        return [inner for inner in self.walk() if not inner.builtin]

    @property
    def is_pipeline(self) -> bool:
        """True for the root that stands for a list of a pipeline's stages."""
        return self.scope == "Pipeline" and type(self.module) is torch.nn.ModuleDict

    @property
    def mark(self) -> bool | None:
        return mark_of(self.module)

    @cached_property
    def code(self) -> CodeType | None:
        return getattr(inspect.unwrap(type(self.module).forward), "__code__", None)

    def named_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return a call's arguments in the order in which `forward` declares them, whatever that of the call."""
        names = self.code.co_varnames[1 : self.code.co_argcount] if self.code else ()
        given = {names[at] if at < len(names) else f"arg{at}": argument for at, argument in enumerate(args)}
        return given | {name: kwargs[name] for name in names if name in kwargs} | kwargs

    def walk(self) -> Iterator["ModuleEntry"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def qualified(self, name: str) -> str:
        return f"{self.path}.{name}" if self.path else name


def root_of(model: Any) -> ModuleEntry:
    """The model is a module, a pipeline stage, or a list of either. A stage is named after its index."""
    if isinstance(model, Module):
        return entry_of(model)
    parts: dict[str, Module] = {}
    for position, part in enumerate(model if isinstance(model, list | tuple) and model else [model]):
        is_stage = not isinstance(part, Module) and hasattr(part, "stage_index") and hasattr(part, "submod")
        if not isinstance(module := part.submod if is_stage else part, Module):
            raise BadArgument(
                f"The model must be a PyTorch Module, not a {type(part).__name__}. "
                "For a pipeline, give a list of this rank's stages or of their modules."
            )
        name = f"stage{part.stage_index}" if is_stage else f"part{position}"
        parts[f"{name}_{position}" if name in parts else name] = module
    return entry_of(torch.nn.ModuleDict(parts), scope="Pipeline")


def entry_of(module: Module, path: str = "", scope: str = "", seen: set[Module] | None = None) -> ModuleEntry:
    """A module that is registered twice has its first name."""
    seen, compiled, wrappers = set() if seen is None else seen, list[Module](), list[Module]()
    while inner := _inner_name(module):
        wrappers.append(module)
        if inner == "_orig_mod":
            compiled.append(module)
        module = module._modules[inner]
    seen.add(module)
    entry = ModuleEntry(module, path, scope, compiled=compiled, wrappers=wrappers)
    entry.scope = scope or entry.label
    for name, child in module._modules.items():
        if child is not None and seen.isdisjoint(_unwrapped(child)):
            names = entry.qualified(name), f"{entry.scope}/{name}"
            entry.children.append(entry_of(child, *names, seen))
    return entry


def innermost(module: Module) -> Module:
    return list(_unwrapped(module))[-1]


def _unwrapped(module: Module) -> Iterator[Module]:
    yield module
    if inner := _inner_name(module):
        yield from _unwrapped(module._modules[inner])


def _inner_name(module: Module) -> str | None:
    names = (_WRAPPED.get(kind.__name__) for kind in type(module).__mro__ if kind.__module__.startswith("torch."))
    return next((name for name in names if name in module._modules), None)
