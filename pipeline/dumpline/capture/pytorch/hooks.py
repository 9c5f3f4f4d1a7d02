"""Put hooks on a model's modules. They come off again, and a copy of the model doesn't have them."""

import contextlib
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import torch
from torch.nn import Module
from torch.utils.hooks import RemovableHandle

from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.module_tree import ModuleEntry, innermost
from dumpline.capture.pytorch.patches import Patch

Listener = Callable[..., None]


_HOOK_TABLES = (
    *("_forward_pre_hooks", "_forward_pre_hooks_with_kwargs"),
    *("_forward_hooks", "_forward_hooks_with_kwargs", "_forward_hooks_always_called"),
)


class Hook:
    """Pickled models of earlier releases call `Hook()` by this name and path, and get a hook that does nothing."""

    def __init__(self, listener: Listener | None = None, entry: ModuleEntry | None = None) -> None:
        self._listener, self._entry = listener, entry

    def __call__(self, module: Module, *given: Any) -> None:
        # Compiled code is left as it is: a break in its graph would change what is fused, and so the rounding.
        if not torch.compiler.is_compiling() and self._listener:
            self._listener(self._entry, module, sys._getframe(1), *given)

    def __reduce__(self) -> tuple[Any, ...]:
        """A hook that is pickled apart from its table becomes a standard function that takes anything and is idle."""
        return getattr, (contextlib.nullcontext, "__exit__")


def is_part_of_forward(hook: Any) -> bool:
    """True for the hooks by which a model of `transformers` gathers its own outputs, such as a router's logits."""
    return getattr(hook, "__module__", None) == "transformers.utils.output_capturing"


def has_job_hooks(table: dict[int, Any]) -> bool:
    return any(not (isinstance(hook, Hook) or is_part_of_forward(hook)) for hook in table.values())


class _Registration:
    """Puts a pair of hooks on a module under a given id, since compiled code is guarded by the ids that it saw.

    They are innermost, so that FSDP has gathered the weights and the job's own hooks are outside the module.
    A pickle or a deep copy asks each table of hooks how to rebuild it, and is told to leave these out.
    """

    def __init__(self, module: Module, key: int, before: Hook, after: Hook) -> None:
        self._key, self._tables = key, [getattr(module, name) for name in _HOOK_TABLES]
        for table, value in zip(self._tables, (before, True, after, True, True), strict=True):
            table[key] = value
            if isinstance(table, OrderedDict):
                vars(table)["__reduce_ex__"] = partial(_without, table, key)
        module._forward_hooks.move_to_end(key, last=False)

    def remove(self) -> None:
        for table in self._tables:
            table.pop(self._key, None)
            getattr(table, "__dict__", {}).pop("__reduce_ex__", None)


def _without(table: dict[int, Any], left_out: int, protocol: int) -> tuple[Any, ...]:
    return OrderedDict, (), None, None, iter([(key, hook) for key, hook in table.items() if key != left_out])


class _CompiledCall:
    """Stands where `Module.compile` has put the compiled function, since the module's hooks run inside that."""

    def __init__(self, entry: ModuleEntry, before: Listener, after: Listener) -> None:
        self._entry, self._before, self._after = entry, before, after
        self._compiled = entry.module._compiled_call_impl
        entry.module._compiled_call_impl = self
        entry.compiled.append(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return self._compiled(*args, **kwargs)
        self._before(self._entry, self, sys._getframe(), args, kwargs)
        output = None
        try:
            output = self._compiled(*args, **kwargs)
        finally:
            self._after(self._entry, self, sys._getframe(), args, kwargs, output)
        return output

    def remove(self) -> None:
        self._entry.compiled.remove(self)
        if self._entry.module._compiled_call_impl is self:
            self._entry.module._compiled_call_impl = self._compiled


class ModuleHooks:
    def __init__(self, root: ModuleEntry, before: Listener, after: Listener) -> None:
        self._before, self._after = before, after
        self._entries = {id(entry.module): entry for entry in root.walk()}
        self._hooks = {entry: (Hook(before, entry), Hook(after, entry)) for entry in root.walk()}
        self._key = RemovableHandle(OrderedDict()).id
        self._handles: dict[ModuleEntry, list[Any]] = {}
        self._chosen: set[ModuleEntry] = set()
        self._fusing: list[ModuleEntry] = []
        self._compilations, self._was_traced = 0, False

    def choose(self, entries: Iterable[ModuleEntry]) -> None:
        """Hook these modules. Hooks that the compiler has seen stay too, or it would compile again at each change."""
        compilations = private.count_compilations()
        self._was_traced |= bool(self._chosen) and compilations != self._compilations
        self._compilations = compilations
        chosen = self._chosen.union(entries) if self._was_traced else set(entries)
        if chosen != self._chosen:
            self._chosen = chosen
            self._fusing = [entry for entry in chosen if isinstance(entry.module, torch.nn.TransformerEncoderLayer)]
            for entry in self._hooks:
                self._add(entry) if entry in chosen else self._take(entry)
            self.spare_fused_layers()

    def watch_compiler(self) -> list[Patch]:
        """Until the patches are removed, modules that the job compiles later, or calls compiled, are hooked too."""
        return [
            Patch(private.OptimizedModule, "__call__", self._call_compiled),
            Patch(Module, "compile", self._compile),
        ]

    def spare_fused_layers(self) -> None:
        """In evaluation, PyTorch's encoder layer takes a fused path with other rounding, unless it has hooks."""
        for layer in self._fusing:
            if layer.module.training != (layer in self._handles):
                for entry in layer.walk():
                    self._add(entry) if layer.module.training else self._take(entry)

    def remove(self) -> None:
        for entry in list(self._handles):
            self._take(entry)

    @contextlib.contextmanager
    def lifted(self) -> Iterator[None]:
        hooked = list(self._handles)
        self.remove()
        try:
            yield
        finally:
            for entry in hooked:
                self._add(entry)

    def _add(self, entry: ModuleEntry) -> None:
        if entry in self._handles or entry not in self._chosen:
            return
        handles = self._handles[entry] = []
        for module in (*entry.compiled, entry.module):
            if isinstance(module, Module) and not isinstance(module, torch.jit.ScriptModule):
                self._hook(entry, module)
        if vars(entry.module).get("_compiled_call_impl"):
            handles.append(_CompiledCall(entry, self._before, self._after))

    def _hook(self, entry: ModuleEntry, module: Module) -> None:
        self._handles[entry].append(_Registration(module, self._key, *self._hooks[entry]))

    def _call_compiled(self, original: Callable[..., Any], wrapper: Module, *args: Any, **kwargs: Any) -> Any:
        entry = self._entries.get(id(innermost(wrapper)))
        if entry and wrapper not in entry.compiled:
            entry.compiled.append(wrapper)
            if entry in self._handles:
                self._hook(entry, wrapper)
        return original(wrapper, *args, **kwargs)

    def _compile(self, original: Callable[..., Any], module: Module, *args: Any, **kwargs: Any) -> None:
        original(module, *args, **kwargs)
        if (entry := self._entries.get(id(module))) in self._handles:
            self._handles[entry].append(_CompiledCall(entry, self._before, self._after))

    def _take(self, entry: ModuleEntry) -> None:
        for handle in reversed(self._handles.pop(entry, [])):
            handle.remove()
