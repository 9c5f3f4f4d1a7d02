"""Observe every collective, however the job calls it, with a kernel that passes the call on unchanged.

The kernel sits under autograd and tensor subclasses. It therefore sees the plain tensors of torch.distributed's
functions, of functional collectives and of DTensor's redistributions, and no other operator pays for it.
"""

import contextlib
import sys
import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import distributed

from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.collective_log import BARRIERS, CollectiveLog
from dumpline.capture.pytorch.collectives import FORMS, Collective, describe
from dumpline.capture.pytorch.in_flight import InFlight
from dumpline.capture.pytorch.patches import Patch
from dumpline.capture.pytorch.tensors import local, tensors_in

MAX_AWAITED = 32

_WAIT = "_c10d_functional::wait_tensor"
_KEY = private.DispatchKey.BackendSelect
_BELOW = private.dispatch_keyset_full_after(_KEY)
_listening: list["CollectiveHooks"] = []
_logging: list[CollectiveLog] = []


class _ThreadState(threading.local):
    inside = False
    """True while a collective is being called. A functional one calls another, which is not recorded again."""


class CollectiveHooks:
    def __init__(self, in_flight: InFlight, listener: Callable[[Collective], None], guard: Callable[..., None]) -> None:
        """`guard` calls a function such that its failure cannot reach the job."""
        self._in_flight, self._listener, self._guard = in_flight, listener, guard
        self._thread = _ThreadState()
        self._awaited: dict[int, tuple[Any, Callable[[], None]]] = {}
        _register_kernels()
        self._patch = Patch(distributed.Work, "wait", self._wait)
        _listening.append(self)

    def remove(self) -> None:
        _listening.remove(self)
        self._patch.remove()

    def observe(self, name: str, operator: Any, keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._thread.inside:
            return operator.redispatch(keys, *args, **kwargs)
        begun: list[Collective] = []
        if name != _WAIT:
            self._guard(self._begin, name, operator, args, kwargs, sys._getframe(1).f_back, begun)
        self._thread.inside = True
        try:
            result = operator.redispatch(keys, *args, **kwargs)
        finally:
            self._thread.inside = False
        if name == _WAIT and self._in_flight.by_storage:
            self._guard(self._in_flight.note_tensor_waited, args[0])
        for collective in begun:
            self._guard(self._conclude, name, collective, result)
        return result

    def _begin(self, name: str, operator: Any, args: Any, kwargs: Any, frame: Any, begun: list[Collective]) -> None:
        if any(tensor.is_meta for tensor in tensors_in(args[0])):  # a compiler or DTensor is working out shapes
            return
        names = (argument.name for argument in operator._schema.arguments)
        try:
            collective = describe(name, dict(zip(names, args, strict=False)) | kwargs, frame)
        except KeyError:  # the group was made without torch.distributed, which doesn't know its ranks
            return
        collective.attributes["operator"] = str(operator)
        begun.append(collective)
        self._listener(collective)

    def _conclude(self, name: str, collective: Collective, result: Any) -> None:
        if not collective.in_place and collective.op_type != "Send":
            collective.received = tensors_in(result)
        received = [plain for tensor in collective.received if (plain := local(tensor)) is not None]
        if name.startswith("_c10d_functional::") and collective.caller != "compiled":
            for tensor in received:
                self._in_flight.add(tensor, None)
        elif name.startswith("c10d::") and collective.conclude and received:
            # A backend gives no handle for a call that is ordered on the job's own stream, or is one of a batch.
            work = distributed.Work.unbox(result[-1] if isinstance(result, tuple) else result)
            collective.awaitable = work is not None or collective.op_type != "Receive"
            for tensor in received if work is not None else ():
                self._in_flight.add(tensor, work)
        if collective.on_arrival:
            self._await(collective, result)
        conclude, collective.conclude = collective.conclude, None
        if conclude:
            conclude()

    def _await(self, collective: Collective, result: Any) -> None:
        arrive, collective.on_arrival = collective.on_arrival, None
        assert arrive
        if (work := distributed.Work.unbox(result[-1] if isinstance(result, tuple) else result)) is not None:
            self._awaited = dict([*self._awaited.items(), (id(work), (work, arrive))][-MAX_AWAITED:])
        elif collective.op_type != "Receive":
            arrive()

    def _wait(self, original: Callable[..., Any], work: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(work, *args, **kwargs)
        if awaited := self._awaited.pop(id(work), None):
            awaited[1]()
        if self._in_flight.by_storage:
            self._guard(self._in_flight.note_work_waited, work)
        return result


class LogHooks:
    """Shows every collective to a log, also those that no step records."""

    def __init__(self, log: CollectiveLog) -> None:
        self.log = log
        _register_kernels()
        self._patch = Patch(distributed.Work, "wait", self._wait)
        _logging.append(log)

    def remove(self) -> None:
        _logging.remove(self.log)
        self._patch.remove()

    def _wait(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with self.log.waiting():
            return original(*args, **kwargs)


def _kernel(name: str, operator: Any, keys: Any, *args: Any, **kwargs: Any) -> Any:
    waits: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
    for log in _logging[-1:]:
        if name.startswith("c10d::"):
            log.note(name, operator, args)
        waits = log.waiting() if name in (_WAIT, BARRIERS[1]) else waits
    with waits:
        for hooks in _listening[-1:] if name not in BARRIERS else ():
            return hooks.observe(name, operator, keys & _BELOW, args, kwargs)
        return operator.redispatch(keys & _BELOW, *args, **kwargs)


@cache
def _register_kernels() -> list[Any]:
    """The kernels stay for the life of the process, because removing one is unsafe while another thread runs it."""
    libraries: dict[str, Any] = {}
    for name in (*FORMS, *BARRIERS, _WAIT):
        space, _, label = name.partition("::")
        with contextlib.suppress(AttributeError):  # this version of PyTorch lacks the operator
            operator = getattr(getattr(torch.ops, space), label).default
            if space not in libraries:
                libraries[space] = torch.library.Library(space, "IMPL")
            libraries[space].impl(label, partial(_kernel, name, operator), _KEY.name, with_keyset=True)
    return list(libraries.values())


private.hide_from_compiler(_kernel, CollectiveHooks._wait, LogHooks._wait)
