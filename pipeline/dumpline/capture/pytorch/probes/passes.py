"""Run a held call of the model on changed inputs, and tell which elements each change has reached."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dumpline.capture.pytorch.held_calls import HeldCall
from dumpline.capture.pytorch.hooks import ModuleHooks
from dumpline.capture.pytorch.observers.observer import JobView, plain
from dumpline.capture.pytorch.probes.functions import may_spread_rounding
from dumpline.capture.pytorch.probes.sandbox import sandbox
from dumpline.capture.pytorch.probes.trace import Excerpt, Key, Trace, Tracer
from dumpline.capture.pytorch.rerun import check_repeatable
from dumpline.capture.pytorch.scratch import Scratch
from dumpline.capture.pytorch.tensors import tensors_in

FINEST_CHANGE = 1e-4
ROUNDINGS, NOISES = 4, 8
"""A change counts from this many roundings, and from this many times the difference between two equal passes."""
MAX_SHIFTS = 3

Mask = NDArray[np.bool_]
Pick = Callable[[Trace], Excerpt | None]


class Input(NamedTuple):
    held: Tensor
    values: Tensor
    """This is a copy, since the model or the loop may write to the batch."""

    @property
    def padding(self) -> Any:
        """Return the value that may stand for padding: zero, or the commonest id."""
        return 0 if self.values.is_floating_point() else self.values.flatten()[: 1 << 16].cpu().mode().values.item()

    def changed_at(self, where: Tensor) -> Tensor:
        """New values come from the same column of other rows, so ids stay in range. Padding stays where it is."""
        values, padding = self.values, self.padding
        dimension = next((at for at, size in enumerate(values.shape) if size > 1), 0)
        shifts = range(1, min(MAX_SHIFTS + 1, values.shape[dimension]))
        changed = values
        for spares_padding in (True, False):  # one-hot and binary inputs have nothing else to change
            for shift in shifts:
                other = values.roll(shift, dimension)
                is_free = (values != padding) & (other != padding) if spares_padding else True
                changed = torch.where(where.to(values.device) & is_free & (changed == values), other, changed)
            if not torch.equal(changed, values):
                break
        return changed


def inputs_of(call: HeldCall) -> list[Input]:
    """Return a call's tensors in the order of its parameters, in which a model's data comes before masks and labels."""
    args, kwargs = call.arguments
    code = call.entry.code
    order = {name: at for at, name in enumerate(inspect.getargs(code).args if code else ())}
    tensors = tensors_in((*args, *(kwargs[name] for name in sorted(kwargs, key=lambda name: order.get(name, 99)))))
    distinct = {id(tensor): tensor for tensor in tensors if type(tensor) is Tensor and plain(tensor) is not None}
    return [Input(tensor, tensor.detach().clone()) for tensor in distinct.values()]


def output(position: int) -> Pick:
    return lambda trace: trace.outputs[position] if position < len(trace.outputs) else None


def result(key: Key) -> Pick:
    return lambda trace: trace.calls[key].result if key in trace.calls else None


def operand(key: Key, position: int) -> Pick:
    return lambda trace: next(iter(trace.calls[key].operands[position:]), None) if key in trace.calls else None


class Passes:
    """Every pass starts from the job's own random state, so dropout drops the same elements in all."""

    def __init__(self, call: HeldCall, inputs: list[Input], job: JobView, functions: list[type]) -> None:
        """`functions` are the custom `Function`s that the model may call."""
        check_repeatable(call)
        self.call, self.inputs, self.job = call, inputs, job
        self._classes = [*functions, *(type(entry.module) for entry in call.entry.own_code)]
        self._statistics: dict[Key, Any] = {}
        self._tolerances: dict[Trace, float] = {}
        self.base, self._repeat = self._run(), self._run()

    def with_change(self, data: Input, where: Tensor) -> Trace:
        trace = self._run(data, where)
        self._tolerances[trace] = FINEST_CHANGE
        if not _rounds_alike(self.base, trace):
            has_tf32 = torch.get_float32_matmul_precision() != "highest"
            epsilon = max(trace.epsilon, torch.finfo(torch.float16).eps * has_tf32)
            self._tolerances[trace] = max(FINEST_CHANGE, ROUNDINGS * epsilon)
        return trace

    def _run(self, changed: Input | None = None, where: Tensor | None = None) -> Trace:
        call, scratch = self.call, Scratch(self.call.state)
        assert call.conditions
        for given in self.inputs:
            values = given.changed_at(where) if given is changed else given.values
            with torch.enable_grad():  # the model may write to an input that is no leaf
                scratch.copies.put(given.held, values.detach().requires_grad_(given.held.requires_grad).clone())
        tracer = Tracer(call.entry, self.job.call_stacks, call.stack, self._statistics)
        with sandbox(scratch, self.job.inventory.root.module, call.arguments, call.conditions, self._classes) as box:
            ModuleHooks(call.entry, tracer.enter, tracer.leave).choose(call.entry.walk())  # they go with the scratch
            args, kwargs = box.arguments
            with call.conditions.modes(), tracer:
                returned = call.entry.module(*args, **kwargs)
            return tracer.finish(returned)

    def changes(self, trace: Trace, pick: Pick, *, finer: float = 1) -> NDArray[np.float32] | None:
        """Return each element's change over the tensor's size, or 0 if it may be rounding. None if shapes differ."""
        base, repeat, other = pick(self.base), pick(self._repeat), pick(trace)
        if not (base and repeat and other and base.shape == repeat.shape == other.shape):
            return None
        with np.errstate(all="ignore"):
            is_usual = np.abs(base.values) < 1e30  # which a mask's numbers are not
            values = np.where(is_usual, base.values, 0)
            size = float(np.sqrt(np.mean(np.square(values, dtype=np.float64)))) or 1.0
            noise, change = (np.nan_to_num(np.abs(one.values - values), posinf=0) * is_usual for one in (repeat, other))
            least = np.maximum(np.maximum(np.abs(values), size) * self._tolerances[trace] / finer, NOISES * noise.max())
            changes: NDArray[np.float32] = np.where(change > least, change / size, 0)
        return changes


def _rounds_alike(one: Trace, other: Trace) -> bool:
    """True if both passes ran the same kernels, so that even a change of one rounding comes from the input."""
    shapes = [{key: call.result and call.result.shape for key, call in trace.calls.items()} for trace in (one, other)]
    on_floats = (call.function for call in one.calls.values() if call.result or call.function.startswith("fft"))
    return shapes[0] == shapes[1] and not any(map(may_spread_rounding, on_floats))
