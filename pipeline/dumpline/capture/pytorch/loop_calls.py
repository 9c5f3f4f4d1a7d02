"""Follow the code outside the model as it runs, since it cannot be run again. Only a fault's calls are kept."""

import logging
import math
import os
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dumpline.capture.call_stacks import NOWHERE
from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.call_arguments import CallArguments, item_of
from dumpline.capture.pytorch.signatures import camel
from dumpline.capture.pytorch.step_context import Guard, StepContext
from dumpline.capture.pytorch.tensors import tensors_in
from dumpline.capture.step_record import MAX_SCALARS, RecordedNode, RecordedTensor
from dumpline.model.tensors import Role

MAX_TENSORS = 5_000
"""A step's calls are followed until this many tensors have been measured."""
_TORCH = os.path.dirname(torch.__file__) + os.sep
_PLUMBING = (
    os.path.dirname(os.path.dirname(__file__)),
    *(
        _TORCH + name.replace("/", os.sep)
        for name in ("nn/utils", "nn/parallel", "optim", "amp", "utils", "distributed")
    ),
)
"""Calls from these folders are not the job's own arithmetic."""
_UNSEEN = {"__get__", "__set__", "__delete__", "backward", "grad", "register_hook", "requires_grad_", "__deepcopy__"}
_UNSEEN |= {"__getitem__", "detach", "share_memory_", "record_stream", "set_", "resize_", "apply_"}
_RENAMED = {"setitem": "index_put", "truediv": "div", "itruediv": "div", "rpow": "pow", "rsub": "sub"}
_IN_PLACE = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__idiv__", "__itruediv__", "__ipow__"}

log = logging.getLogger("dumpline")


class _Kind(NamedTuple):
    label: str
    in_place: bool
    foreach: bool


class _Call(NamedTuple):
    function: Any
    args: Any
    kwargs: dict[str, Any]


@lru_cache(maxsize=4_096)
def _kind_of(name: str) -> _Kind | None:
    if name in _UNSEEN or "empty" in name or not name:
        return None
    label = name.removeprefix("_foreach").strip("_")
    in_place = name in _IN_PLACE or (name.endswith("_") and not name.endswith("__"))
    label = _RENAMED.get(label) or label.removeprefix("i" * (name in _IN_PLACE))
    return _Kind(label, in_place, name.startswith("_foreach"))


class LoopCalls:
    """Calls are joined by their tensors' statistics, so copies and unseen views don't break the way."""

    def __init__(self, context: StepContext, job_context: StepContext, guard: Guard, *, with_backward: bool) -> None:
        """`context` is this object's own."""
        self.context, self._job_context, self._job_guard = context, job_context, guard
        self._with_backward, self._room = with_backward, MAX_TENSORS
        self._nobody = RecordedNode("", "", "constant", "", 0, NOWHERE, True)
        self.calls: dict[RecordedNode, int] = {}
        """These have, or may prove to have, a non-finite output. Each ran when the step had that many nodes."""
        self.forwards: dict[RecordedNode, RecordedNode] = {}
        self.in_update = False

    @property
    def has_room(self) -> bool:
        return self._room > 0

    def watch(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        kind = _kind_of(getattr(function, "__name__", "")) if self._room > 0 else None
        if kind is None or sys._getframe(2).f_code.co_filename.startswith(_PLUMBING):
            return function(*args, **kwargs)
        written: dict[int, RecordedTensor] = {}
        if args and (kind.in_place or kwargs.get("inplace")):
            self._guard(self._measure_before, args[0], written)
        number = private.get_sequence_nr()
        result = function(*args, **kwargs)
        if written or isinstance(result, Tensor | tuple | list):
            self._guard(
                self._note, kind, _Call(function, args, kwargs), args[0] if written else result, written, number
            )
        return result

    def _guard(self, function: Callable[..., None], *arguments: Any) -> None:
        self._job_guard(self._attempt, function, *arguments)

    def _attempt(self, function: Callable[..., None], *arguments: Any) -> None:
        """The loop may pass anything to PyTorch. The step's own record is whole without its calls."""
        try:
            function(*arguments)
        except Exception:
            self._room = 0
            log.debug("The rest of this step's loop is not followed", exc_info=True)

    def _measure_before(self, target: Any, written: dict[int, RecordedTensor]) -> None:
        for tensor in tensors_in(target):
            if tensor.is_floating_point():
                written[id(tensor)] = self._measured(self._nobody, tensor)

    def _note(self, kind: _Kind, made_by: _Call, result: Any, written: dict[int, RecordedTensor], number: int) -> None:
        if not kind.foreach:
            self._note_call(kind.label, made_by, tensors_in(result), written, number)
            return
        for at, tensor in enumerate(result):
            args = [item_of(argument, at) for argument in made_by.args]
            kwargs = {name: item_of(argument, at) for name, argument in made_by.kwargs.items()}
            self._note_call(kind.label, _Call(made_by.function, args, kwargs), [tensor], written, number, foreach=True)

    def _note_call(
        self,
        label: str,
        made_by: _Call,
        returned: list[Tensor],
        written: dict[int, RecordedTensor],
        number: int,
        *,
        foreach: bool = False,
    ) -> None:
        arguments = [*made_by.args, *made_by.kwargs.values()]
        if foreach:
            arguments = [one[0] if type(one) is list else one for one in arguments]
        given = tensors_in(arguments)
        made = [
            one for one in returned if one.is_floating_point() and (written or not any(one is same for same in given))
        ]
        # Numbers that are not finite, and tensors made from nothing, are data.
        numbers = [one for one in arguments if type(one) in (int, float)]
        if not made or not given or not all(math.isfinite(one) for one in numbers if type(one) is float):
            return
        role: Role = "optimizer" if self.in_update else "activation"
        call = RecordedNode(label, camel(label), role, "", 0, NOWHERE, True)
        call.outputs = [self._measured(call, tensor, at, written=bool(written)) for at, tensor in enumerate(made)]
        has_backward = self._with_backward and any(tensor.grad_fn is not None for tensor in made)
        if not (has_backward or _may_be_non_finite(call)):
            return
        call.stack = self.context.call_stacks.of(sys._getframe(1))
        call.inputs = [written.get(id(tensor)) or self._measured(self._nobody, tensor) for tensor in given]
        call.attributes["operator"] = f"aten.{label}"
        if numbers:
            call.outputs[0].details = {"scalars": numbers[:MAX_SCALARS]}
        self._keep(call)
        may_offend = self.context.evidence_buffer.may_offend(call)
        if may_offend or has_backward:
            noted = _arguments_of(call, made_by, given).locate(made, returned)
            if may_offend:
                self.context.evidence_buffer.note_arguments(noted)
            if has_backward:
                self._watch_backward(noted, made, number)

    def _watch_backward(self, forward: CallArguments, made: list[Tensor], number: int) -> None:
        """A node is known again by its name, and by its turn among those of that name in this walk."""
        waiting, seen, turns = [tensor.grad_fn for tensor in made], {None}, dict[str, int]()
        while waiting:
            if (node := waiting.pop()) not in seen and not hasattr(node, "variable") and node._sequence_nr() >= number:
                seen.add(node)
                name = node.name()
                turns[name] = turns.get(name, -1) + 1
                node.register_hook(partial(self._guard, self._note_backward, forward, name, turns[name]))
                waiting += [earlier for earlier, _ in node.next_functions]

    def _note_backward(self, noted: CallArguments, name: str, turn: int, made: Any, given: Any) -> None:
        if not self.context.record.open or self._room <= 0:
            return
        forward = noted.call
        label = f"{forward.name}/{name.rpartition(':')[2]}"
        call = RecordedNode(label, f"{forward.op_type}Grad", "gradient", "", 0, forward.stack, True)
        call.outputs = [self._measured(call, tensor, at) for at, tensor in enumerate(tensors_in(made))]
        if _may_be_non_finite(call):
            call.inputs = [self._measured(self._nobody, tensor) for tensor in tensors_in(given)]
            call.attributes["operator"] = forward.attributes["operator"]
            self.forwards[call] = forward
            self._keep(call)
            if self.context.evidence_buffer.may_offend(call):
                arguments = CallArguments(call, (name, turn), given, {}, tensors_in(given))
                arguments.forward = noted
                self.context.evidence_buffer.note_arguments(arguments.locate(tensors_in(made), tensors_in(made)))

    def _keep(self, call: RecordedNode) -> None:
        if _may_be_non_finite(call):
            self.calls[call] = len(self._job_context.record.calls)
            self.context.examine(call)

    def _measured(self, call: RecordedNode, tensor: Tensor, slot: int = 0, *, written: bool = False) -> RecordedTensor:
        self._room -= 1
        return self.context.tracker.value(call, slot, tensor, written=written, measured=True, known=False)


def _arguments_of(call: RecordedNode, made_by: _Call, given: list[Tensor]) -> CallArguments:
    read = [None, *given[1:]] if call.name == "copy" else given  # what its target held doesn't matter
    arguments = CallArguments(call, *made_by, read)
    device = arguments.device
    if private.is_any_autocast_enabled() and torch.amp.is_autocast_available(device):
        arguments.autocast = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
    return arguments


def _may_be_non_finite(call: RecordedNode) -> bool:
    """A measurement is empty while it is on an accelerator."""
    return any(value.kinds or (value.measurement and not value.measurement.packed) for value in call.outputs)
