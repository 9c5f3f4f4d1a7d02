"""Record a node for each ATen call, forward and backward. Edges follow the memory that each reads and writes."""

import sys
from bisect import bisect_right
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dumpline.capture.call_stacks import NOWHERE
from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.call_arguments import CallArguments, item_of
from dumpline.capture.pytorch.collectives import Collective
from dumpline.capture.pytorch.originals import Originals
from dumpline.capture.pytorch.settings import note_gelu
from dumpline.capture.pytorch.signatures import Signature, plain_signature, signature_of
from dumpline.capture.pytorch.step_context import CHECKPOINT, PLUMBING, Guard, StepContext, Visit, with_type
from dumpline.capture.pytorch.tensors import extent, tensors_in
from dumpline.capture.pytorch.weight_gradients import WeightGradients
from dumpline.capture.pytorch.weights import Sources, Weight
from dumpline.capture.step_record import MAX_SCALARS, RecordedNode, RecordedTensor

_FUSED = {torch.ops.aten._transformer_encoder_layer_fwd.default, torch.ops.aten._native_multi_head_attention.default}


class Dispatch(private.TorchDispatchMode):  # type: ignore[misc]
    """Passes every call on unchanged, and shows it to the step's level, if there is one."""

    supports_higher_order_operators = True

    def __init__(self, fail: Callable[[Exception], None]) -> None:
        super().__init__()
        self.level: OperatorLevel | None = None
        self._fail, self._entered = fail, False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or else `torch.compile` would run the model uncompiled, with other rounding

    def show_to(self, level: "OperatorLevel | None") -> None:
        """It leaves PyTorch's stack of modes when it has nothing to do, unless another has been put on top."""
        self.level = level
        if level and not self._entered:
            self.__enter__()
            self._entered = True
        elif not level and self._entered and private.get_current_dispatch_mode() is self:
            self.__exit__(None, None, None)
            self._entered = False

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        level, begun, kwargs = self.level, None, kwargs or {}
        if level and (signature := signature_of(operator)):
            try:
                begun = level.before(signature, args, kwargs)
            except Exception as error:
                self._fail(error)
        if level and begun:
            level.under_way = begun
        try:
            result = _call_fused(operator, args, kwargs) if operator in _FUSED else operator(*args, **kwargs)
        finally:
            if level and begun:
                level.under_way = []
        if level and begun:
            try:
                level.after(begun, operator, args, kwargs, result)
            except Exception as error:
                self._fail(error)
        return result


def _call_fused(operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Autocast applies to the calls that these make in turn, but a mode runs with it turned off."""
    with private.RestorePythonTLSSnapshot():
        casts = torch.is_autocast_enabled("cpu")
    with private.SetExcludeDispatchKeyGuard(private.DispatchKey.AutocastCPU, not casts):
        return operator(*args, **kwargs)


class _Begun(NamedTuple):
    signature: Signature
    call: RecordedNode | None
    read: list[Tensor]
    written: list[Tensor]
    scalars: list[float]
    overwritten: dict[RecordedTensor, Tensor]
    """In a rerun, these are copies of the inputs that the call writes to."""


class _Forwards:
    """Finds the forward call that made an autograd node, by the number that autograd gave the node."""

    def __init__(self) -> None:
        self._numbers: list[int] = []
        self._calls: list[tuple[RecordedNode, Visit]] = []

    def add(self, call: RecordedNode, visit: Visit) -> None:
        number = private.get_sequence_nr()
        if not self._numbers or number > self._numbers[-1]:
            self._numbers.append(number)
            self._calls.append((call, visit))

    def find(self, node: Any) -> tuple[RecordedNode, Visit] | None:
        at = bisect_right(self._numbers, node._sequence_nr())
        return self._calls[at] if at < len(self._calls) else None


class OperatorLevel:
    sees_writes = True

    def __init__(self, context: StepContext, sources: Sources, weight_gradients: WeightGradients, guard: Guard) -> None:
        self._context, self._sources, self._tracker = context, sources, context.tracker
        self._weight_gradients, self._guard = weight_gradients, guard
        self.place_gradient: Callable[[RecordedNode], object] = context.record.place
        self._forwards, self._repeats = _Forwards(), _Forwards()
        self._originals = Originals(context.record)
        self.under_way: list[_Begun] = []
        """This is the operator that is running. One on DTensors can run collectives before it computes anything."""
        self._in_compiled_backward: tuple[str, ...] = ()
        self._running: dict[int, tuple[int, int]] = {}
        """For each depth of nested backward passes, this identifies the autograd node that last ran an operator."""

    def enter(self, visit: Visit, parent: Visit, tensors: list[Tensor]) -> None:
        assert visit.entry
        for weight, tensor in self._sources.inventory.of(visit.entry):
            if tensor is weight.parameter:
                continue
            known = self._tracker.find(tensor)
            is_given = weight.under_fsdp or not known or known.call.source
            if tensor.grad_fn is not None and is_given:  # a view of FSDP's flat parameter
                hooked = tensor.grad_fn.metadata.setdefault("dumpline_arrivals", set())
                if weight not in hooked:
                    hooked.add(weight)
                    tensor.register_hook(partial(self._guard, self.note_arrival, weight))
            self._sources.as_read(weight, tensor)
        if visit.module is not visit.entry.module:
            visit.arguments = [self.value_of(tensor, parent, visit.stack) for tensor in tensors]

    def leave(self, visit: Visit, parent: Visit, tensors: list[Tensor]) -> list[RecordedTensor]:
        context, entry = self._context, visit.entry
        if entry and visit.module is not entry.module and (made := [e for e in tensors if not self._tracker.find(e)]):
            call = context.draft_module(visit, made)
            weights = [pair for inner in entry.walk() for pair in self._sources.inventory.of(inner)]
            call.inputs = [*visit.arguments, *(self._read(tensor, visit, call) for _, tensor in weights)]
            for tensor in made:
                self._tracker.output(call, tensor, written=True)
            context.examine(context.record.place(call))
            self._forwards.add(call, visit)
            for node in {tensor.grad_fn for tensor in made} - {None}:
                node.register_hook(partial(self._guard, self._after_compiled_backward, call))
        return [] if parent.entry else list(filter(None, map(self._tracker.find, tensors)))

    def note_collective(self, collective: Collective) -> None:
        context = self._context
        if collective.caller == "compiled":
            self._in_compiled_backward = with_type(self._in_compiled_backward, collective.op_type)
            return
        signature = plain_signature(collective.op_type, "collective", collective.attributes)
        drafted = collective.caller != "clipping" and self._draft(signature, collective.given, collective.received)
        if not drafted:
            self._weight_gradients.note_unplaced(collective)
            return
        call, visit = drafted
        readers = [begun.call for begun in self.under_way if begun.call]
        known = {value for value in map(self._tracker.find, collective.given) if value}
        readers = [reader for reader in readers if not known.isdisjoint(reader.inputs)] or readers
        for tensor in collective.given:
            if readers and not self._tracker.find(tensor):
                self._prepare(tensor, readers, call)
            call.read(self._read(tensor, visit, call))

        def conclude() -> None:
            if "recomputed" in call.attributes:
                self._note_original(call)
            context.record.place(call)
            for tensor in collective.received:
                if collective.in_place:
                    self._write(call, tensor, not collective.awaitable)
                elif (value := self._tracker.output(call, tensor)).where:
                    value.where[0].writers.append(value)
            for reader in readers:
                reader.inputs += call.outputs

        collective.conclude = conclude

    def given_value(self, tensor: Tensor, visit: Visit, collective: RecordedNode) -> RecordedTensor:
        return self._read(tensor, visit, collective)

    def _prepare(self, tensor: Tensor, readers: list[RecordedNode], collective: RecordedNode) -> None:
        """Add a node for the unseen work by which DTensor made a collective's input out of an operator's."""
        stem = f"{collective.name.rpartition('/')[0]}/Redistribute"
        call = self._context.record.draft(
            stem,
            "Redistribute",
            "bookkeeping",
            collective.role,
            collective.scope,
            collective.stack,
            None,
            collective.micro_batch,
        )
        call.wanted, call.quiet = collective.wanted, 0
        call.inputs = [value for reader in readers for value in reader.inputs]
        if "recomputed" in collective.attributes:
            call.attributes["recomputed"] = True
            self._note_original(call)
        self._tracker.output(self._context.record.place(call), tensor)

    def _note_original(self, call: RecordedNode) -> None:
        if original := self._originals.match(call, private.current_autograd_node()._sequence_nr()):
            call.attributes["original"] = original.name

    def note_arrival(self, weight: Weight, gradient: Tensor) -> None:
        if self._context.record.open:
            self._weight_gradients.arrive(weight, self.value_of(gradient, self._context.visits[0], NOWHERE))

    def _after_compiled_backward(self, forward: RecordedNode, made: tuple[Any, ...], given: tuple[Any, ...]) -> None:
        context = self._context
        if context.record.open:
            call = context.record.mirror(forward, "Backward", f"{forward.op_type}Grad", "module")
            if self._in_compiled_backward:
                call.attributes["collectives"], self._in_compiled_backward = self._in_compiled_backward, ()
            call.inputs = [self._read(tensor, context.visits[0], call) for tensor in tensors_in(given)]
            call.quiet = len(call.inputs)
            call.inputs += [*forward.inputs, *forward.outputs]
            for tensor in tensors_in(made):
                self._tracker.output(call, tensor, written=True)
            context.examine(context.record.place(call))

    def end_backward(self) -> None:
        self._repeats = _Forwards()
        self._running.clear()

    def loss_of(self, tensor: Tensor, stack: int) -> RecordedNode:
        context = self._context
        call = context.draft(context.visits[0], "Loss", "Loss", "bookkeeping", stack)
        call.read(self.value_of(tensor, context.visits[0], stack))
        call.wanted, call.quiet = True, 0
        self._tracker.output(context.record.place(call), tensor)
        return call

    def value_of(self, tensor: Tensor, visit: Visit, stack: int) -> RecordedTensor:
        """Return the value that a tensor is known as, or else add a node for where it comes from."""
        context, location = self._context, self._tracker.locate(tensor)
        if location and (known := location[1].values.get(location[2])):
            return known
        if weight := self._sources.inventory.find(tensor):
            return self._sources.as_read(weight, tensor)
        if location and (
            writers := location[1].writers
        ):  # a part of it, or all of which it is a part, was written in place
            role = writers[-1].call.role
            stem = f"{'Gradients/' * (role == 'gradient')}{visit.name}/assemble"
            call = context.record.draft(
                stem, "Assemble", "bookkeeping", role, visit.scope, stack, visit.mark, context.record.micro_batch
            )
            call.inputs, call.quiet = list(writers), 0
            value = self._tracker.output(context.record.place(call), tensor, measured=False)
            value.unsettled = True
            if _covers(value):
                writers[:] = [value]
            return value
        if context.in_backward:
            return context.source("Gradients/tensor", "gradient", "Gradients", stack, visit.mark, tensor)
        if tensor.grad_fn is not None or visit.entry:
            role = "constant" if tensor.grad_fn is None else "activation"
            return context.source(f"{visit.name}/tensor", role, visit.scope, stack, visit.mark, tensor)
        return context.unnamed_input(stack, tensor)

    def before(self, signature: Signature, args: Any, kwargs: dict[str, Any]) -> list[_Begun] | None:
        if self._context.visits[-1].ignored:
            return None
        arguments = [*zip(signature.names or map(str, range(len(args))), args, strict=False), *kwargs.items()]
        if not signature.foreach:
            return [begun] if (begun := self._begin(signature, arguments)) else None
        items = [
            [
                (name, argument[at] if type(argument) is list else argument)
                for name, argument in arguments
                if name != "found_inf"
            ]
            for at in range(len(args[0]))
        ]
        begins = [self._begin(signature, item) for item in items]
        return [begun or _Begun(signature, None, [], [], [], {}) for begun in begins]

    def after(self, begins: list[_Begun], operator: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        for at, begun in enumerate(begins):
            signature, call, _, written, scalars, _ = begun
            if call is None:
                continue
            returned = tensors_in(result[at] if signature.foreach and result else result)
            if "recomputed" in call.attributes:
                self._note_original(call)
            self._context.record.place(call)
            unsettled = signature.unsettled or (signature.view and any(source.unsettled for source in call.inputs))
            for tensor in written:
                self._write(call, tensor, unsettled)
            for tensor in returned:
                if not any(tensor is target for target in written):
                    scratch = bool(call.outputs) and tensor.dtype is torch.uint8 and not signature.view
                    value = self._tracker.output(call, tensor, measured=not (unsettled or scratch))
                    value.unsettled = unsettled
                    if scratch:  # a kernel's workspace, which holds whatever was in memory
                        value.dtype = "bytes"
                    if value.where and not signature.view and not value.where[0].writers:
                        value.where[0].writers.append(value)
            if call.outputs:
                if scalars:
                    call.outputs[0].details = {"scalars": scalars}
                if signature.label == "_to_copy" and call.inputs[0].dtype != call.outputs[0].dtype:
                    call.op_type = "Cast"
                if self._context.evidence_buffer.may_offend(call):
                    given = [item_of(argument, at) for argument in args] if signature.foreach else args
                    self._note_arguments(begun, CallArguments(call, operator, given, kwargs, begun.read), returned)
                self._context.examine(call)

    def _note_arguments(self, begun: _Begun, arguments: CallArguments, returned: list[Tensor]) -> None:
        made = [tensor for tensor in returned if not any(tensor is target for target in begun.written)]
        self._context.evidence_buffer.note_arguments(arguments.locate([*begun.written, *made], returned))
        for value, copy in begun.overwritten.items():
            self._context.evidence_buffer.hold_overwritten(value, copy)

    def _begin(self, signature: Signature, arguments: list[tuple[str, Any]]) -> _Begun | None:
        read, written, scalars = [], [], []
        for name, argument in arguments:
            if isinstance(argument, Tensor | list | tuple):
                tensors = tensors_in(argument)
                read += tensors * (name not in signature.unread)
                written += tensors * (name in signature.written)
            elif type(argument) is float or (type(argument) is int and name in ("other", "exponent", "value")):
                scalars.append(argument)
        if not (drafted := self._draft(signature, read, written)):
            return None
        call, visit = drafted
        if signature.op_type == "Gelu":
            note_gelu(call, dict(arguments).get("approximate", "none"))
        call.inputs = [
            self._read(tensor, visit, call, lightly=signature.view or signature.unsettled) for tensor in read
        ]
        overwritten = self._copy_targets(call, read, written) if written and self._is_rerun else {}
        return _Begun(signature, call, read, written, scalars[:MAX_SCALARS], overwritten)

    @property
    def _is_rerun(self) -> bool:
        """Only a rerun gives the loop's visit a frame."""
        return self._context.visits[0].frame is not None

    def _copy_targets(
        self, call: RecordedNode, read: list[Tensor], written: list[Tensor]
    ) -> dict[RecordedTensor, Tensor]:
        targets, copy_of = set(map(id, written)), self._context.evidence_buffer.copy_of
        pairs = zip(call.inputs, read, strict=True)
        copies = {value: copy_of(tensor) for value, tensor in pairs if id(tensor) in targets}
        return {value: copy for value, copy in copies.items() if copy is not None}

    def _read(self, tensor: Tensor, visit: Visit, call: RecordedNode, *, lightly: bool = False) -> RecordedTensor:
        value = self.value_of(tensor, visit, call.stack)
        if call.wanted and value.measurement is None and not (lightly and value.unsettled):
            if not lightly:
                self._tracker.note_read(tensor)
            self._tracker.measure(value, tensor)
            value.unsettled = False
        return value

    def _write(self, call: RecordedNode, tensor: Tensor, unsettled: bool) -> None:
        location = self._tracker.locate(tensor)
        earlier = (location[1].writers or [e for e in location[1].values.values() if e.call.source]) if location else []
        value = self._tracker.output(call, tensor, written=True, measured=not unsettled)
        value.unsettled = unsettled
        if value.where and _covers(value):
            value.where[0].writers = [value]
        elif value.where and location:
            value.where[0].writers = [*earlier, value]
            value.where[0].keep_untouched(location[1], location[2])

    def _draft(
        self, signature: Signature, read: list[Tensor], written: list[Tensor]
    ) -> tuple[RecordedNode, Visit] | None:
        context, visit = self._context, self._context.visits[-1]
        if context.in_backward:
            return self._draft_in_backward(signature)
        role = "activation"
        if visit.entry is None:
            outer = next((begun.call for begun in self.under_way if begun.call), None)
            role = outer.role if outer else self._role_outside([*read, *written])
        if not role and signature.kind != "collective":
            for tensor in written:
                self._tracker.locate(tensor, written=True)
            return None
        stack = context.call_stacks.of(sys._getframe(1), visit.frame, visit.stack)
        if context.call_stacks.met & PLUMBING and signature.kind != "collective":
            return None
        if role == "gradient":
            stem, micro_batch = f"Gradients/{visit.name}/{signature.label}", context.record.micro_batch
            scope = f"Gradients/{visit.scope}"
            call = context.record.draft(
                stem, signature.op_type, signature.kind, "gradient", scope, stack, None, micro_batch
            )
        else:
            call = context.draft(visit, signature.label, signature.op_type, signature.kind, stack)
        call.attributes |= signature.attributes
        self._forwards.add(call, visit)
        return call, visit

    def _role_outside(self, tensors: list[Tensor]) -> str:
        """Outside the model, a call is recorded if it works on what the model has or made. Loading data is not."""
        roles: set[str] = set()
        for tensor in tensors:
            if location := self._tracker.locate(tensor):
                known = location[1].values.get(location[2])
                roles.update(recorded.call.role for recorded in ([known] if known else location[1].writers))
            if tensor.requires_grad:
                roles.add("activation")
        return "gradient" if "gradient" in roles else "activation" * bool(roles - {"input", "constant"})

    def _draft_in_backward(self, signature: Signature) -> tuple[RecordedNode, Visit] | None:
        context, node = self._context, private.current_autograd_node()
        if node is None or (hasattr(node, "variable") and not self._was_received(node.variable)):
            return None
        depth = len(context.backward_frames)
        self._running[depth] = id(node), node._sequence_nr()
        # A nested pass's final callbacks, in which DDP unpacks its buckets, run under the node that began that pass.
        if self._running[depth] == self._running.get(depth - 1) and signature.kind != "collective":
            return None
        found = (depth > 1 and self._repeats.find(node)) or self._forwards.find(node)
        forward, visit = found or (None, context.visits[0])
        micro_batch, inner = forward.micro_batch if forward else context.record.micro_batch, context.visits[-1]
        stop = inner.frame if inner.entry else context.backward_frames[-1] if context.backward_frames else None
        stack = context.call_stacks.of(
            sys._getframe(1), stop, inner.stack if inner.entry or not forward else forward.stack
        )
        if context.call_stacks.met & PLUMBING and signature.kind != "collective":
            return None
        if inner.entry or context.call_stacks.met & CHECKPOINT:
            visit = inner if inner.entry else visit
            stem, scope = f"Recompute/{visit.name}/{signature.label}", f"Recompute/{visit.scope}"
            call = context.record.draft(
                stem, signature.op_type, signature.kind, "activation", scope, stack, visit.mark, micro_batch
            )
            call.attributes = signature.attributes | {"recomputed": True}
            self._repeats.add(call, visit)
            return call, visit
        stem = f"Gradients/{visit.name}/{node.name().rpartition(':')[2]}/{signature.label}"
        scope = f"Gradients/{visit.scope}"
        call = context.record.draft(
            stem, signature.op_type, signature.kind, "gradient", scope, stack, visit.mark, micro_batch
        )
        call.attributes = signature.attributes | ({"forward": forward.name} if forward else {})
        if visit.stage is not None:
            call.attributes["stage"] = visit.stage
        return call, visit

    def _was_received(self, leaf: Tensor) -> bool:
        """True for a leaf that came from another rank, and whose gradient is therefore sent back."""
        known = None if self._sources.inventory.find(leaf) else self._tracker.find(leaf)
        return bool(known and known.call.kind == "collective")


def _covers(value: RecordedTensor) -> bool:
    """True if a value fills its whole storage."""
    block, (_, shape, strides, dtype) = value.where
    span, dense = extent(shape, strides)
    return bool(dense and span * dtype.itemsize == block.storage().nbytes())
