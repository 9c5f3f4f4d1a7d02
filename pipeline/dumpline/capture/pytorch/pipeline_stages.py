"""Record what a pipeline's schedule does in one step: its micro-batches, and what passes between its stages."""

import sys
import weakref
from typing import TYPE_CHECKING, Any

from torch import distributed

from dumpline.capture.pytorch.collectives import group_name
from dumpline.capture.pytorch.module_tree import ModuleEntry
from dumpline.capture.pytorch.step_context import Visit
from dumpline.capture.pytorch.tensors import tensors_in
from dumpline.capture.step_record import RecordedNode
from dumpline.model.tensors import Role

if TYPE_CHECKING:
    from dumpline.capture.pytorch.step import Step


class PipelineStages:
    def __init__(self, step: "Step", root: ModuleEntry) -> None:
        self._step: Step = weakref.proxy(step)  # which owns this, and is freed as soon as it ends
        self._context, self._root = step.context, root
        self.running: Any = None
        """This is the stage whose forward or backward pass is under way."""
        self._paused = False
        self._first = 0
        """The schedule's micro-batch 0 has this number. A schedule that runs again in a step carries on counting."""
        self._loops: dict[tuple[int, int], Visit] = {}
        """These hold what the loss function has in reach, by stage and micro-batch."""

    def pause(self) -> None:
        self._context.visits.append(Visit(None, ignored=True))
        self._paused = True

    def end_pass(self) -> None:
        if self._paused:
            del self._context.visits[1:]
        if self._context.resumes_backward:
            self._step.end_backward()
        self._paused, self._context.resumes_backward, self.running = False, False, None

    def begin_forward(self, stage: Any, chunk: int) -> None:
        if self._step.is_evaluating():
            self.pause()
            return
        self._step.end_backward()
        if (stage.stage_index, chunk) in self._loops:
            self._first += 1 + max(number for _, number in self._loops)
            self._loops.clear()
        loop = self._loops[stage.stage_index, chunk] = Visit(None, loose=list(self._context.received))
        self._context.returned.clear()
        self._resume(stage, chunk, loop)

    def begin_backward(self, stage: Any, chunk: int, loss: Any) -> None:
        if stage.has_backward and (loop := self._loops.get((stage.stage_index, chunk))):
            self._step.end_backward()
            self._resume(stage, chunk, loop)
            if stage.is_last and loss is not None:
                self._step.mark_losses(loss)

    def resume_backward(self, stage: Any, chunk: int) -> None:
        self.begin_backward(stage, chunk, None)
        self._context.resumes_backward = True

    def receive(self, stage: Any, tensors: Any, role: Role) -> None:
        if self.running is not stage or not (tensors := tensors_in(tensors)):
            return
        tracker = self._context.tracker
        call = self._transfer(stage, "Receive", role, -1 if role == "activation" else 1)
        if call.attributes["peer"] == 0:  # two stages on one rank hand over the tensor itself
            call.inputs = [value for value in map(tracker.find, tensors) if value and value.call.position >= 0]
        for tensor in tensors if not call.inputs else ():
            tracker.locate(tensor, written=True)
        self._context.record.place(call)
        for tensor in tensors:
            value = tracker.output(call, tensor)
            if role == "activation" and not tensor.requires_grad:
                self._context.visits[0].loose.append(value)

    def send_activations(self, stage: Any, output: Any) -> None:
        if self.running is stage and not stage.is_last:
            self._send(self._transfer(stage, "Send", "activation", 1), output)

    def send_gradients(self, stage: Any, chunk: int) -> None:
        if self.running is stage and not stage.is_first:
            self._step.end_backward()
            self._send(self._transfer(stage, "Send", "gradient", -1), stage.bwd_cache.get(chunk))

    def note_reduced(self) -> None:
        self._step.end_backward()

    def _resume(self, stage: Any, chunk: int, loop: Visit) -> None:
        self.running, self._context.record.micro_batch, self._context.visits[0] = stage, self._first + chunk, loop

    def _send(self, call: RecordedNode, tensors: Any) -> None:
        loop = self._context.visits[0]
        call.inputs = [self._step.level.given_value(tensor, loop, call) for tensor in tensors_in(tensors)]
        for value in call.inputs if call.role == "activation" else ():
            value.call.result = True
        if call.inputs:
            self._context.record.place(call)

    def _transfer(self, stage: Any, op_type: str, role: Role, direction: int) -> RecordedNode:
        context = self._context
        entry = next((entry for entry in self._root.walk() if stage.submod in (entry.module, *entry.wrappers)), None)
        visit = Visit(entry, stage=stage.stage_index)
        call = context.draft(visit, op_type, op_type, "collective", context.call_stacks.of(sys._getframe(1)), role)
        ranks = distributed.get_process_group_ranks(stage.group or distributed.group.WORLD)
        peer = ranks[stage.stage_index_to_group_rank[stage.stage_index + direction]]
        call.attributes |= {"group": group_name(tuple(ranks)), "peer": peer - distributed.get_rank()}
        return call
