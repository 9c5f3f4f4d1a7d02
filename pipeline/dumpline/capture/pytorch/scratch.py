"""Give a model a copy of its state to work on for a while, so that running it leaves no trace."""

import contextlib
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import DataParallel, Module
from torch.nn.parallel import DistributedDataParallel

from dumpline.capture.pytorch.copies import Copies
from dumpline.capture.pytorch.hooks import is_part_of_forward
from dumpline.capture.pytorch.module_state import ModuleState

HOOK_TABLES = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_RUNNING = {"running_mean": 0, "running_var": 1, "num_batches_tracked": 0}


class Scratch:
    def __init__(self, before: ModuleState | None) -> None:
        """`before` is what is known of the state that the call began with."""
        self.copies, self._before = Copies(), before
        self.restored: list[Tensor] = []
        """The call may write to these, and still be the call that the job made."""

    @contextlib.contextmanager
    def lent_to(self, model: Module, arguments: Any) -> Iterator[Any]:
        """Yield a copy of the arguments. Meanwhile the model lacks the job's hooks and data parallelism."""
        self._copy_buffers(model)
        self.copies.of(model)
        arguments, states = self.copies.of(arguments), []
        for module in self.copies.modules:  # the list grows with the modules that these refer to
            if isinstance(module, DistributedDataParallel):
                self.copies.of(module.module)
            elif not isinstance(module, torch.jit.ScriptModule):
                states.append((module, vars(module), self._state_of(module)))
        tables = [getattr(torch.nn.modules.module, f"_global{name}") for name in HOOK_TABLES]
        hooks = [dict(table) for table in tables]
        try:
            for table in tables:
                table.clear()
            for module, _, scratch in states:
                object.__setattr__(module, "__dict__", scratch)
            yield arguments
        finally:
            for module, own, _ in states:
                object.__setattr__(module, "__dict__", own)
            for table, own in zip(tables, hooks, strict=True):
                table.update(own)

    def _copy_buffers(self, model: Module) -> None:
        for buffer in model.buffers():  # a kernel may write to one without saying so
            is_expanded = buffer.layout is torch.strided and 0 in buffer.stride()
            self.copies.put(buffer, buffer.data if is_expanded else buffer.detach().clone())
        for tensor, copy in self._before.copies.values() if self._before else ():
            self.restored.append(self.copies.put(tensor, copy.clone()))
        for module in filter(_only_writes_statistics, model.modules()):
            for name, value in _RUNNING.items():
                if (buffer := module._buffers.get(name)) is not None:
                    twin = self.copies.of(buffer)  # the job's call has already put its NaN there
                    self.restored.append(twin.masked_fill_(~twin.isfinite(), value))

    def _state_of(self, module: Module) -> dict[str, Any]:
        own = self._before.restore(module, vars(module)) if self._before else vars(module)
        is_restored = own is not vars(module)
        emptied = {name: OrderedDict[int, Any]() for name in own if name.startswith(HOOK_TABLES)}
        emptied["_forward_hooks"].update(pair for pair in module._forward_hooks.items() if is_part_of_forward(pair[1]))
        state = {name: self.copies.of(value) for name, value in own.items() if name not in emptied} | emptied
        state.pop("_compiled_call_impl", None)
        state["_modules"] = {
            name: child.module if isinstance(child, DistributedDataParallel | DataParallel) else child
            for name, child in module._modules.items()
        }
        if is_restored:
            state["_buffers"] = dict(state["_buffers"])
        elif not _is_pytorchs(module):
            self.copies.watch(state, [name for name in state if name not in emptied])
        return state


def _is_pytorchs(module: Module) -> bool:
    forward = type(module).forward
    return forward is not Module.forward and str(forward.__module__).startswith("torch.")


def _only_writes_statistics(module: Module) -> bool:
    return _is_pytorchs(module) and module.training and bool(vars(module).get("track_running_stats"))
