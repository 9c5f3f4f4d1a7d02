"""Record the operators that the dispatch mode shows: all of them, or only those that touch a non-finite value."""

from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from mindspore import ops

from dumpline.capture.evidence import is_birth
from dumpline.capture.mindspore import private
from dumpline.capture.mindspore.step_context import StepContext, Visit
from dumpline.capture.mindspore.tensor_tracker import Seen
from dumpline.capture.mindspore.tensors import tensors_in
from dumpline.capture.step_record import MAX_CALLS, MAX_SCALARS, RecordedNode, RecordedTensor, StepTooLarge
from dumpline.model.operators import mindspore_operator


class Dispatch(private.DispatchMode):  # type: ignore[misc]
    def __init__(self, around: Callable[[Any, tuple[Any, ...]], Any]) -> None:
        self._around = around

    def __ms_dispatch__(self, func: Any, args: tuple[Any, ...], kwargs: Any = None) -> Any:
        return self._around(func, args)


class Ran(NamedTuple):
    """This is what the backward pass needs to know of an operator's call."""

    name: str
    visit: Visit
    stack: int
    outputs: list[Seen]
    call: RecordedNode | None


class Operators:
    def __init__(self, context: StepContext, *, records_all: bool) -> None:
        self._context, self._records_all = context, records_all
        self.ran: list[Ran] = []
        self._weights = {weight.parameter.data_ptr(): weight for weight in context.tree.weights.values()}
        self._non_finite: dict[int, RecordedTensor] = {}
        """These go by their addresses, with the latest last."""

    def before(self, name: str, args: tuple[Any, ...]) -> list[Seen] | None:
        """Measure the inputs now if they will have rows, or if the call may write over one."""
        traits, tensors = mindspore_operator(name).traits, tensors_in(args)
        writes = name.startswith("Inplace") or "assigns" in traits or "batch_norm" in traits
        return [self._see(tensor) for tensor in tensors] if self._records_all or writes else None

    def after(self, name: str, args: tuple[Any, ...], read: list[Seen] | None, result: Any, frame: FrameType) -> None:
        if not (outputs := tensors_in(result)):
            return
        if len(self.ran) == MAX_CALLS:
            raise StepTooLarge(f"it has over {MAX_CALLS:,} calls")
        context, visit, tensors = self._context, self._context.visits[-1], tensors_in(args)
        stack = context.call_stacks.of(frame, visit.frame, visit.stack)
        is_blank = "allocates" in mindspore_operator(name).traits
        made = [] if is_blank else [context.tracker.see(tensor) for tensor in outputs]
        is_touched = bool(self._non_finite) and any(tensor.data_ptr() in self._non_finite for tensor in tensors)
        call = None
        if made and (self._records_all or is_touched or any(seen.kinds for seen in made)):
            read = [self._see(tensor) for tensor in tensors] if read is None else read
            call = self._add(name, args, read, made, stack)
            self._keep(call, [*tensors, *outputs])
        for at, seen in enumerate(made):
            self._non_finite.pop(seen.address, None)
            if call and seen.kinds:
                self._non_finite[seen.address] = call.outputs[at]
        self.ran.append(Ran(name, visit, stack, made, call))

    def is_trainable(self, tensor: Any) -> bool:
        """True for a weight, unless it is one that a rerun puts back."""
        weight = self._weights.get(tensor.data_ptr())
        return bool(weight and not weight.is_state)

    def value_of(self, seen: Seen, visit: Visit, stack: int) -> RecordedTensor:
        """Casts and compiled code run unseen. What they leave non-finite, they may have been given."""
        context = self._context
        if known := context.tracker.find(seen):
            return known
        if seen.kinds and (earlier := [value for value in self._non_finite.values() if value.kinds & seen.kinds]):
            call = context.draft(visit, "Functional", "module", stack)
            call.quiet = 0
            call.read(earlier[-1], "inferred")
            value = seen.given_by(context.record.place(call))
        elif visit.entry:
            value = context.source(f"{visit.name}/tensor", "constant", visit.scope, stack, visit.mark, seen)
        else:
            value = context.source("Input/tensor", "input", "Input", stack, None, seen)
            value.call.attributes["unnamed"] = True
        self._note_detail(value.call)
        return context.tracker.remember(seen, value)

    def _see(self, tensor: Any) -> Seen:
        weight = self._weights.get(address := tensor.data_ptr())
        if weight and tensor.shape == weight.parameter.shape and tensor.is_contiguous():
            value = self._context.as_read(weight)
            assert value.measurement
            return Seen(value.dtype, value.shape, value.measurement, address)
        return self._context.tracker.see(tensor)

    def _add(self, name: str, args: tuple[Any, ...], read: list[Seen], made: list[Seen], stack: int) -> RecordedNode:
        context, visit, traits = self._context, self._context.visits[-1], mindspore_operator(name).traits
        inputs = [self.value_of(seen, visit, stack) for seen in read]
        call = context.draft(visit, name, "collective" if "collective" in traits else "operator", stack)
        call.inputs, call.attributes["operator"] = inputs, f"mindspore.{name}"
        self._note_detail(context.record.place(call))
        for seen in made:
            context.tracker.remember(seen, seen.given_by(call))
        given = args[2] if args and isinstance(args[0], ops.Primitive) and len(args) == 3 else args
        if scalars := [number for number in given if isinstance(number, float)][:MAX_SCALARS]:
            call.outputs[0].details = {"scalars": scalars}
        return call

    def _keep(self, call: RecordedNode, tensors: list[Any]) -> None:
        """An input that the call has written over is no longer there to keep."""
        tracker, written = self._context.tracker, {tensor.data_ptr() for tensor in tensors[len(call.inputs) :]}
        is_suspect = any(is_birth(value, call.inputs) for value in call.outputs)
        for at, (value, tensor) in enumerate(zip((*call.inputs, *call.outputs), tensors, strict=True)):
            if at >= len(call.inputs) or tensor.data_ptr() not in written:
                if call.wanted and self._records_all:
                    tracker.keep(value, tensor)
                if is_suspect:
                    tracker.hold(value.measurement, tensor)

    def _note_detail(self, call: RecordedNode) -> None:
        if not self._records_all:
            self._context.details.add(call)
