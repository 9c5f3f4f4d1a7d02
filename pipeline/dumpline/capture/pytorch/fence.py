"""Keep a rerun from reaching other ranks, and undo what it writes to the job's memory."""

from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.signatures import signature_of
from dumpline.capture.pytorch.tensors import local, tensors_in

_UNDECLARED_WRITES = ("running_mean", "running_var")


class Abandoned(BaseException):
    """The rerun cannot go on. It is no `Exception`, so that the job's own handlers let it pass."""


class Fence(private.TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, own: list[Tensor]) -> None:
        """`own` are the rerun's own leaves, which lie in the job's memory."""
        super().__init__()
        self._own = set(map(id, own))
        self._fresh: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self._saved: dict[int, tuple[Any, Any]] = {}
        self.generators: list[tuple[Any, Tensor]] = []
        """The model has drawn from these, whose state was not held."""
        self.met_job_graph = False
        """True if a tensor of the job's own autograd graph was read, into which no gradient may flow."""

    def has_written_beyond(self, tensors: list[Tensor]) -> bool:
        """True if memory that was there before has been written, other than these tensors'."""
        return bool(self._saved.keys() - {id(_storage(tensor)) for tensor in tensors})

    def undo(self) -> None:
        for storage, content in self._saved.values():
            if storage.nbytes() != content.nbytes():
                storage.resize_(content.nbytes())
            storage.copy_(content)
        for generator, state in reversed(self.generators):
            generator.set_state(state)

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(space in getattr(operator, "namespace", "") for space in ("c10d", "_dtensor", "symm_mem")):
            raise Abandoned("it would have needed a collective")
        with private.DisableTorchDispatch():
            given = self._prepare(operator, args, kwargs)
        result = operator(*args, **kwargs)
        with private.DisableTorchDispatch():
            for storage in map(_storage, tensors_in(result)):
                if storage is not None and id(storage) not in given:
                    self._fresh[id(storage)] = storage
        return result

    def _prepare(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> set[int]:
        """Save what the call may change, and return the ids of the storages that it is given."""
        signature, given = signature_of(operator), set[int]()
        names = signature.names if signature and signature.names else map(str, range(len(args)))
        for name, argument in (*zip(names, args, strict=False), *kwargs.items()):
            if isinstance(argument, torch.Generator):
                self.generators.append((argument, argument.get_state()))
            is_written = bool(signature and (name in signature.written or name in _UNDECLARED_WRITES))
            for tensor in tensors_in(argument):
                given.add(key := id(storage := _storage(tensor)))
                if key in self._fresh:
                    continue
                whole = tensor if tensor._base is None else tensor._base
                self.met_job_graph |= whole.requires_grad and id(whole) not in self._own
                if is_written and storage is None:
                    raise Abandoned(f"it would have written to a {type(tensor).__name__} of the job's")
                if is_written and key not in self._saved:
                    self._saved[key] = storage, storage.clone()
        return given


def _storage(tensor: Tensor) -> Any:
    plain = local(tensor)
    return None if plain is None else plain.untyped_storage()
