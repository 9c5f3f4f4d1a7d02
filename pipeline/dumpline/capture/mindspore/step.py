"""Record one step in detail, from the events that the job tells of."""

from types import FrameType
from typing import Any

from dumpline.capture import evidence
from dumpline.capture.call_stacks import NOWHERE
from dumpline.capture.mindspore import backward_pass, gradient_nodes, private
from dumpline.capture.mindspore.backward_pass import Flow
from dumpline.capture.mindspore.cell_level import CellLevel
from dumpline.capture.mindspore.cell_tree import CellEntry, argument_names
from dumpline.capture.mindspore.operators import Operators
from dumpline.capture.mindspore.rerun import rerun
from dumpline.capture.mindspore.step_context import StepContext, Visit
from dumpline.capture.mindspore.tensor_tracker import Seen
from dumpline.capture.mindspore.tensors import named_tensors, tensors_in
from dumpline.capture.mindspore.updates import Gradients, Updates
from dumpline.capture.step_record import RecordedNode, RecordedTensor
from dumpline.model.tensors import NAN


class Step:
    """With `is_past`, the calls are over, and their autograd graph is gone."""

    def __init__(
        self, context: StepContext, level: str, *, exact: bool, has_peers: bool, is_past: bool = False
    ) -> None:
        self.context, self._is_past = context, is_past
        self._cells = None if level == "operator" else CellLevel(context, has_autograd=not is_past)
        self._is_exact = (exact or not self._cells) and not is_past
        self.operators = Operators(context, records_all=not self._cells) if self._is_exact else None
        self.updates = Updates(context, has_peers=has_peers)
        self._outputs: list[RecordedTensor] = []
        self.reruns = False
        """If this is set, each outermost call is run again as it is told of."""
        self._loss: RecordedTensor | None = None
        self._flows: list[Flow] = []

    def begin_pass(self, micro_batch: int, given: dict[str, Any], stack: int) -> None:
        """`given` are the arguments of the function that is being differentiated."""
        context = self.context
        context.record.micro_batch, context.visits[0].loose = micro_batch, []
        if self._cells:
            self._cells.forget_autograd()
        if self.operators:
            self.operators.ran = []
        named: set[int] = set()  # a tensor that is given under several names is known by the first
        for name, tensor in named_tensors(given):
            if id(tensor) not in context.tree.weights and id(tensor) not in named:
                named.add(id(tensor))
                context.visits[0].loose.append(context.model_input(name, tensor, stack, None))

    def enter(self, entry: CellEntry, args: Any, kwargs: dict[str, Any], frame: FrameType | None, stack: int) -> None:
        context, parent, visit = self.context, self.context.visits[-1], Visit(entry, frame, stack)
        parent.has_children = True
        if parent.entry is None:
            given = dict(zip(argument_names(entry.code, len(args), is_method=True), args, strict=True)) | kwargs
            for name, tensor in named_tensors(given):
                is_made = not self._is_past and private.node_of(tensor) is not None
                if not (is_made or context.tracker.find(context.tracker.see(tensor))):
                    context.model_input(name, tensor, stack, entry.mark)
            if self.reruns and not entry.is_compiled:
                context.rerun = rerun(context, entry, args, kwargs, stack)
        if self._cells:
            self._cells.enter(visit, parent, tensors_in((args, kwargs)))
        context.visits.append(visit)

    def leave(self, output: Any) -> None:
        visit, tensors = self.context.visits.pop(), tensors_in(output)
        visit.frame = None
        if self._cells:
            outputs = self._cells.leave(visit, self.context.visits[-1], tensors)
        else:
            outputs = [
                self._by_value(tensor, visit, visit.stack) for tensor in tensors if len(self.context.visits) == 1
            ]
        self._outputs += outputs if len(self.context.visits) == 1 else []

    def before_backward(self, result: Any, stack: int, hook: Any, *, is_scaled: bool) -> None:
        """`result` is what the function returned. A loss scale may make that overflow, which harms nothing."""
        context, tensors = self.context, tensors_in(result)
        if not tensors:
            return
        if self._cells:
            loss = self._loss = self._cells.loss_of(tensors[0], stack)
        else:
            loss = self._loss = self._by_value(tensors[0], context.visits[0], stack)
        if not (is_scaled and loss.kinds and not loss.kinds & NAN):
            loss.call.result = True
            loss.call.attributes |= {"loss": True} if tensors[0].size == 1 else {}
        if not self._is_past:
            roots = [node for tensor in tensors if (node := private.node_of(tensor)) is not None]
            self._flows = backward_pass.flows_of(roots, hook)
            backward_pass.match_operators(self._flows, self.operators.ran if self.operators else [])

    def note_flow(self, flow: Flow, given: Any, taken: Any) -> None:
        backward_pass.measure(self.context.tracker, self._has_row, flow, given, taken)

    def after_backward(self, gradients: Gradients) -> None:
        context, flows, self._flows = self.context, self._flows, []
        owners = self._cells.owners if self._cells else {}
        arrivals, explained = gradient_nodes.add_operators(
            context, flows if self._is_exact else [], owners, records_all=not self._cells
        )
        if self._is_past and self._loss:
            arrivals = self._whole_backward(self._loss.call, gradients)
        elif self._cells:
            arrivals = gradient_nodes.add_cells(context, flows, owners, explained)
        self.updates.arrive(gradients, arrivals)

    def note_scale(self, scale: Any, *, skipped: bool) -> None:
        call = self.context.record.source("loss_scale", "optimizer", "Optimizer", NOWHERE, None, 0)
        call.wanted = call.attributes["loss_scale"] = True
        call.shown = self.context.tracker.see_array(scale, wanted=True).given_by(call)
        call.shown.details = {"loss_scale": True, "skipped": skipped}

    def finish(self, *, has_scaler: bool) -> bool:
        """Return whether non-finite values did harm."""
        context, record = self.context, self.context.record
        unused = [value for values in self.updates.latest.values() for value in values]
        for value in self._outputs if not self._loss else () if has_scaler else unused:
            value.call.result = True
        for weight, call in context.sources.items():
            if call.wanted and call.shown is None:
                context.show(weight)
        record.drop_loose_ends()
        if harmed := evidence.harmed(record):
            batch = [call for call in record.calls if call.role == "input"]
            context.tracker.keep_evidence([*evidence.offenders(harmed), *batch])
        elif not (has_scaler and any(value.kinds for value in unused)):
            record.remove(context.details)
        return bool(harmed)

    def _by_value(self, tensor: Any, visit: Visit, stack: int) -> RecordedTensor:
        """What compiled code returned has no operator, and gets a node that reads the latest calls."""
        context, seen = self.context, self.context.tracker.see(tensor, wanted=True)
        if known := context.tracker.find(seen):
            return known
        call = context.draft(visit, "Functional", "module", stack)
        call.quiet = 0
        for ran in self.operators.ran[-1:] if self.operators else ():
            for value in ran.call.outputs if ran.call else ():
                call.read(value, "inferred")
        return context.tracker.remember(seen, seen.given_by(context.record.place(call)))

    def _has_row(self, flow: Flow, slot: int | None) -> bool:
        if not self._cells:
            return not (flow.ran and flow.ran.call) or flow.ran.call.wanted
        owner, target = self._cells.owners.get(flow.number), None if slot is None else flow.edges[slot][0]
        is_inside = isinstance(target, Flow) and self._cells.owners.get(target.number) is owner
        return bool(owner and owner.wanted) and not is_inside

    def _whole_backward(self, loss: RecordedNode, gradients: Gradients) -> gradient_nodes.Arrivals:
        context, root = self.context, self.context.tree.root
        stack = context.call_stacks.inside(root.code, loss.stack)
        call = context.draft(Visit(root), f"{root.label}Backward", "module", stack, "gradient")
        call.attributes["forward"] = loss.name
        all_seen: list[Seen] = [context.tracker.see(gradient) for gradient in gradients.values()]
        context.record.place(call)
        return [(weight.name, seen.given_by(call)) for weight, seen in zip(gradients, all_seen, strict=True)]
