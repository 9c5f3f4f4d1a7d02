"""Record a node for each call of a module. Edges come from autograd's graph, which the job builds anyway."""

import sys
from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from dumpline.capture.call_stacks import NOWHERE
from dumpline.capture.evidence import is_birth
from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.collectives import Collective
from dumpline.capture.pytorch.module_gradients import ModuleGradients
from dumpline.capture.pytorch.module_tree import ModuleEntry
from dumpline.capture.pytorch.parallelism import is_distributed
from dumpline.capture.pytorch.saved import saved_before, saved_by
from dumpline.capture.pytorch.settings import note_gelu
from dumpline.capture.pytorch.step_context import CHECKPOINT, Guard, StepContext, Visit, note_autocast
from dumpline.capture.pytorch.tensors import has_nan_or_inf
from dumpline.capture.pytorch.weight_gradients import WeightGradients
from dumpline.capture.pytorch.weights import Sources
from dumpline.capture.step_record import RecordedNode, RecordedTensor
from dumpline.model.tensors import Role

_LEAF = private.AccumulateGrad
_CPP_FUNCTION = "torch::autograd::CppNode<"
MAX_LOOSE = 8
MAX_OPERATORS = 24
FUNCTIONAL = "Functional"
"""This is the type of a node for the code between two modules."""


class _Note:
    """Holds what one step knows of an autograd node. It lives on that node, so that no graph is kept alive."""

    __slots__ = ("carried", "level", "owner", "values", "walker")

    def __init__(self, level: object) -> None:
        self.level = level
        self.values: dict[int, RecordedTensor] = {}
        self.owner: RecordedNode | None = None
        self.walker: RecordedNode | None = None
        """This is the first call whose code was found to include the node. It is set only in a distributed job."""
        self.carried: RecordedTensor | None = None
        """A node with no walker may hand on this value unchanged, as one that makes a DTensor of it does."""


class ModuleLevel:
    sees_writes = False

    def __init__(self, context: StepContext, sources: Sources, weight_gradients: WeightGradients, guard: Guard) -> None:
        self._context, self._sources, self._token = context, sources, object()
        self._gradients = ModuleGradients(context, sources, weight_gradients, guard)
        self.place_gradient: Callable[[RecordedNode], object] = self._gradients.deferred.append
        self.end_backward = self._gradients.place_all
        self._weight_gradients, self._distributed = weight_gradients, is_distributed()
        self._functionals: set[RecordedNode] = set()
        self._untracked: dict[ModuleEntry, list[tuple[int, RecordedNode, list[RecordedTensor]]]] = {}
        """These calls were made without autograd. A reentrant checkpoint makes them again with it."""

    def enter(self, visit: Visit, parent: Visit, tensors: list[Tensor]) -> None:
        if self._context.in_backward:
            self._enter_again(visit, tensors)
            return
        visit.arguments = [self.value_of(tensor, parent, visit.stack) for tensor in tensors]
        assert visit.entry
        stem = f"{visit.name}/{visit.entry.label}{visit.suffix}"
        wanted = self._context.record.will_want(stem, visit.entry.label, visit.mark)
        for value, tensor in zip(visit.arguments, tensors, strict=True):
            if wanted:
                self._context.tracker.measure(value, tensor)
            if not (tensor.requires_grad and torch.is_grad_enabled()):
                visit.loose.append(value)
        for value, tensor in chain(visit.buffers, *visit.inner_buffers.values()) if wanted else ():
            self._context.tracker.measure(value, tensor)

    def leave(self, visit: Visit, parent: Visit, tensors: list[Tensor]) -> list[RecordedTensor]:
        context, entry = self._context, visit.entry
        assert entry
        if context.in_backward:
            self._leave_again(visit, tensors)
            return []
        call = context.draft_module(visit, tensors)
        for value in visit.arguments:
            call.read(value, "control" if visit.has_children else None)
        for inner in [entry] if visit.has_children else entry.walk():
            buffers = (
                visit.buffers if inner is entry else visit.inner_buffers.get(inner) or self._sources.buffers(inner)
            )
            self._read_own(call, inner, buffers, "inferred" if visit.has_children else None)
        call.quiet = len(call.inputs)
        locations = [context.tracker.locate(tensor) for tensor in tensors]
        given = [location[1].values.get(location[2]) if location else None for location in locations]
        for at, tensor in enumerate(tensors):
            known = given[at]
            if known and known.call.kind == "collective" and tensor.grad_fn is not None:
                call.connect(known)
                known = given[at] = self._value_at(tensor.grad_fn, tensor.output_nr)
            if known:
                self._bind(tensor, known)
                call.connect(known)
        if made := [tensor for tensor, known in zip(tensors, given, strict=True) if not known]:
            self._trace(call, made, visit)
        context.record.place(call)
        for tensor, location, known in zip(tensors, locations, given, strict=True):
            value = context.tracker.follow(call, tensor, location)
            if known:
                self._gradients.passes[value] = known
            self._bind(tensor, value, again=True)
            if not tensor.requires_grad:
                parent.loose.append(value)
        context.examine(call)
        parent.results += call.outputs
        if not torch.is_grad_enabled():
            self._untracked.setdefault(entry, []).append((private.get_sequence_nr(), call, visit.arguments))
        return call.outputs

    def value_of(self, tensor: Tensor, visit: Visit, stack: int) -> RecordedTensor:
        """Return the value that a tensor is known as, or else add a node for the code that made it."""
        context = self._context
        value = context.tracker.find(tensor)
        if value is None and (weight := self._sources.inventory.find(tensor)):
            return self._sources.as_read(weight, tensor)
        if value is None or self._hides_autograd(value, tensor):
            call = self._draft_code(visit, FUNCTIONAL, stack, [tensor])
            if value:
                call.read(value)
            self._trace(call, [tensor], visit)
            value = self._conclude(call, tensor, visit)
            context.examine(call)
        self._bind(tensor, value)
        return value

    def note_collective(self, collective: Collective) -> None:
        context, visit = self._context, self._context.visits[-1]
        if context.in_backward:
            self._note_backward_collective(collective)
            return
        stack = context.call_stacks.of(sys._getframe(1), visit.frame, visit.stack)
        role = self._role_of(collective) if visit.entry is None else "activation"
        call = context.draft(visit, collective.op_type, collective.op_type, "collective", stack, role)
        call.attributes |= collective.attributes
        call.inputs = [self.given_value(tensor, visit, call) for tensor in collective.given]

        def conclude() -> None:
            received = context.tracker.receive(context.record.place(call), collective)
            if role == "activation":
                visit.loose += received
            if visit.entry is None and role == "activation":
                context.received += received
            if visit.entry is None and context.after_backward:
                self._weight_gradients.received += received

        collective.conclude = conclude

    def given_value(self, tensor: Tensor, visit: Visit, collective: RecordedNode) -> RecordedTensor:
        """Return what this rank gives to a collective. Often that is a copy, of which autograd knows nothing."""
        context, stack = self._context, collective.stack
        if tensor.grad_fn is not None or context.tracker.find(tensor) or self._sources.inventory.find(tensor):
            value = self.value_of(tensor, visit, stack)
            if collective.wanted:
                context.tracker.measure(value, tensor)
            return value
        shares_data = collective.op_type in ("Broadcast", "Scatter")
        if visit.entry is None and collective.role == "activation" and (shares_data or not visit.results):
            return context.unnamed_input(stack, tensor)
        call = self._draft_code(visit, FUNCTIONAL, stack, [tensor], collective.role)
        in_reach = [*visit.arguments, *_ends(visit.loose), *visit.results[-MAX_LOOSE:]]
        if collective.role == "gradient":
            gradients = self._weight_gradients
            in_reach += [gradients.mixture(), *gradients.received[-MAX_LOOSE:], *self._gradients.of_received]
        for value in in_reach:
            call.connect(value, "inferred")
        if visit.entry:
            self._read_own(call, visit.entry, visit.buffers, "inferred")
        call.outputs.append(context.tracker.value(call, 0, tensor, measured=call.wanted, known=False))
        context.examine(context.record.place(call))
        return call.outputs[0]

    def loss_of(self, tensor: Tensor, stack: int) -> RecordedNode:
        context = self._context
        known = context.tracker.find(tensor)
        call = self._draft_code(context.visits[0], "Loss", stack, [])
        call.wanted = call.attributes["loss"] = True
        if known and known.call.kind == "collective" and tensor.grad_fn is not None:
            call.read(known)
            known = self._value_at(tensor.grad_fn, tensor.output_nr)
        if known:
            self._bind(tensor, known)
            call.read(known)
        else:
            self._trace(call, [tensor], context.visits[0])
        value = self._conclude(call, tensor, context.visits[0])
        if known:
            self._gradients.passes[value] = known
        self._bind(tensor, value, again=True)
        context.examine(call)
        context.visits[0].results.append(value)
        return call

    def _draft_code(
        self, visit: Visit, op_type: str, stack: int, made: list[Tensor], role: Role = "activation"
    ) -> RecordedNode:
        """Draft a node that stands for code outside any child module."""
        call = self._context.draft(visit, op_type, op_type, "module", stack, role)
        call.quiet = 0
        if visit.entry is None:
            call.attributes["loop"] = True
        if visit.collectives:
            call.attributes["collectives"] = visit.collectives
        note_autocast(call, made)
        self._functionals.add(call)
        return call

    def _hides_autograd(self, value: RecordedTensor, tensor: Tensor) -> bool:
        """True for a collective's result that has autograd nodes which no recorded call accounts for."""
        if value.call.kind != "collective" or tensor.grad_fn is None:
            return False
        return self._value_at(tensor.grad_fn, tensor.output_nr) is None

    def _role_of(self, collective: Collective) -> Role:
        """After backward, what the loop reduces or sends is taken for a gradient, unless it is known not to be."""
        known = [self._context.tracker.find(tensor) for tensor in collective.given]
        if any(known):
            return "gradient" if any(value and value.call.role == "gradient" for value in known) else "activation"
        untracked = bool(collective.given) and all(tensor.grad_fn is None for tensor in collective.given)
        shares_data = collective.op_type in ("Broadcast", "Scatter")
        return "gradient" if untracked and self._context.after_backward and not shares_data else "activation"

    def _note_backward_collective(self, collective: Collective) -> None:
        context, node = self._context, private.current_autograd_node()
        note = node.metadata.get("dumpline") if node is not None else None
        note = note if note and note.level is self._token else _Note(None)
        forward = note.walker or (note.carried.call if note.carried and not note.carried.call.source else None)
        stop = context.backward_frames[-1] if context.backward_frames else None
        stack = context.call_stacks.of(sys._getframe(1), stop, forward.stack if forward else NOWHERE)
        if context.visits[-1].entry or context.call_stacks.met & CHECKPOINT:  # it repeats one of the forward pass
            return
        if forward:
            self._gradients.note_collective(collective, forward, node, stack, None if note.walker else note.carried)
        else:
            self._weight_gradients.note_unplaced(collective)

    def _conclude(self, call: RecordedNode, tensor: Tensor, visit: Visit) -> RecordedTensor:
        """Places a call. If the loop's own code has failed, it first looks for what came in unseen and is to blame."""
        context = self._context
        value = context.tracker.output(call, tensor)
        if visit.entry is None and is_birth(value, call.inputs):
            for saved in filter(has_nan_or_inf, saved_before(tensor, self._value_at)):
                call.connect(context.tracker.find(saved) or context.unnamed_input(call.stack, saved))
        context.record.place(call)
        return value

    def _read_own(
        self, call: RecordedNode, entry: ModuleEntry, buffers: list[tuple[RecordedTensor, Tensor]], link: Any
    ) -> None:
        tracker, sources = self._context.tracker, self._sources
        weights = [(sources.as_read(weight, tensor), tensor) for weight, tensor in sources.inventory.of(entry)]
        for value, tensor in (*weights, *buffers):
            call.read(value, link)
            self._bind(tensor, value)
            if call.wanted:
                tracker.measure(value, tensor)

    def _trace(self, call: RecordedNode, tensors: list[Tensor], visit: Visit) -> None:
        """Add the edges that autograd shows, and inferred ones from the tensors that it doesn't track."""
        for key, names in zip(("operators", "functions"), self._walk(call, tensors), strict=True):
            if names:
                call.attributes[key] = tuple(names)[:MAX_OPERATORS]
        tracked = all(tensor.grad_fn is not None for tensor in tensors)
        for value in _ends(visit.loose):
            if not (tracked and "int" in value.dtype):
                call.connect(value, "inferred")
        if not tracked:
            for value in visit.arguments:
                call.connect(value, "inferred")

    def _walk(self, call: RecordedNode, tensors: list[Tensor]) -> tuple[dict[str, None], dict[str, None]]:
        """Walk back to values that are known. Return PyTorch's operators and the custom functions in between."""
        waiting = [tensor.grad_fn for tensor in tensors if tensor.grad_fn is not None]
        seen, operators, functions = set(waiting), dict[str, None](), dict[str, None]()
        while waiting:
            node = waiting.pop()
            name = node.name()
            if isinstance(node, BackwardCFunction):
                functions[name.removesuffix("Backward")] = None
            elif name.startswith(_CPP_FUNCTION):
                functions[name.removesuffix(">").rpartition("<")[2].rpartition(":")[2]] = None
            else:
                operators[name.partition("Backward")[0].rpartition(":")[2]] = None
                if name == "GeluBackward0":
                    note_gelu(call, getattr(node, "_saved_approximate", None))
            if self._distributed:
                note = self._note(node)
                note.walker = note.walker or call
            borders = []
            for index, (earlier, number) in enumerate(node.next_functions):
                if earlier is None:
                    continue
                if value := self._value_at(earlier, number):
                    if call.position < 0 or value.call.position < call.position:
                        call.connect(value)
                        borders.append((index, value))
                elif earlier not in seen and type(earlier) is not _LEAF:
                    seen.add(earlier)
                    waiting.append(earlier)
            if "loss" in call.attributes:
                self._read_target(call, node)
            if borders:
                note = self._note(node)
                if note.owner is None:
                    note.owner = call
                    self._gradients.watch_border(node, call, borders)
                elif note.owner is not call:
                    self._gradients.share(note.owner, call)
        return operators, functions

    def _value_at(self, node: Any, number: int) -> RecordedTensor | None:
        if type(node) is not _LEAF:
            note = node.metadata.get("dumpline")
            return note.values.get(number) if note and note.level is self._token else None
        if weight := self._sources.inventory.find(leaf := node.variable):
            return self._sources.edge_to(weight)
        return self._context.tracker.find(leaf)

    def _read_target(self, call: RecordedNode, node: Any) -> None:
        """Add an edge from the labels, which PyTorch's losses save for their backward pass."""
        if (target := saved_by(node, "target")) is not None:
            context = self._context
            call.connect(context.tracker.find(target) or context.model_input("target", call.stack, None, target))

    def _bind(self, tensor: Tensor, value: RecordedTensor, *, again: bool = False) -> None:
        """Lets a walk know the value when it comes to the tensor's autograd node."""
        if (node := tensor.grad_fn) is not None:
            values = self._note(node).values
            if tensor.output_nr not in values:
                if self._distributed:
                    self._note_carriers(node, value)
                values[tensor.output_nr] = value
                self._gradients.watch_total(node, tensor.output_nr, value)
            elif again:
                values[tensor.output_nr] = value

    def _note_carriers(self, node: Any, value: RecordedTensor) -> None:
        """Mark the nodes that no call accounts for. Their backward pass may run a collective on the gradient."""
        waiting = [node]
        while waiting:
            note = self._note(node := waiting.pop())
            if not (note.walker or note.carried or note.values):
                note.carried = value
                waiting += [earlier for earlier, _ in node.next_functions if earlier and type(earlier) is not _LEAF]

    def _note(self, node: Any) -> _Note:
        note: _Note | None = node.metadata.get("dumpline")
        if note is None or note.level is not self._token:
            note = node.metadata["dumpline"] = _Note(self._token)
        return note

    def _enter_again(self, visit: Visit, tensors: list[Tensor]) -> None:
        node = private.current_autograd_node()
        calls = self._untracked.get(visit.entry, []) if visit.entry and node and torch.is_grad_enabled() else []
        at = next((at for at, (number, _, _) in enumerate(calls) if number > node._sequence_nr()), None)
        if at is None:
            return
        _, visit.original, arguments = calls.pop(at)
        for value, tensor in zip(arguments, tensors, strict=False):
            self._repeat(value, tensor, value.call in self._functionals)

    def _leave_again(self, visit: Visit, tensors: list[Tensor]) -> None:
        for value, tensor in zip(visit.original.outputs if visit.original else (), tensors, strict=False):
            self._repeat(value, tensor, value not in self._gradients.passes)

    def _repeat(self, value: RecordedTensor, tensor: Tensor, made: bool) -> None:
        if tensor.grad_fn is not None:
            if made and not self._value_at(tensor.grad_fn, tensor.output_nr):
                self._walk(value.call, [tensor])
            self._bind(tensor, value, again=True)


def _ends(values: list[RecordedTensor]) -> list[RecordedTensor]:
    """Return the first few and the last few, which bounds a node's inferred edges."""
    return values if len(values) <= 2 * MAX_LOOSE else values[:MAX_LOOSE] + values[-MAX_LOOSE:]
