"""Hold what all parts of the recorder share during one step: its record, and where in the model the job is."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from dumpline.capture.call_stacks import NOWHERE, CallStacks
from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.evidence_buffer import EvidenceBuffer
from dumpline.capture.pytorch.module_tree import LOOP, ModuleEntry
from dumpline.capture.pytorch.settings import note_settings
from dumpline.capture.pytorch.tensor_tracker import TensorTracker
from dumpline.capture.step_record import RecordedNode, RecordedTensor, StepRecord
from dumpline.formats.recorded.layout import Kind
from dumpline.model.tensors import NEG_INF, Role

Guard = Callable[..., None]
"""A guard calls a function with some arguments, such that its failure cannot reach the job."""
MAX_RECENT = 8
PLUMBING, CHECKPOINT = 1, 2
"""These bits mark a stack that passes through a wrapper or compiler, or through activation checkpointing."""


@dataclass(eq=False, slots=True)
class Visit:
    """A visit is one call of a module. The visit with no entry stands for the training loop."""

    entry: ModuleEntry | None
    module: torch.nn.Module | None = None
    """This is the entry's own module, or a compiled wrapper of it."""
    frame: FrameType | None = None
    stack: int = NOWHERE
    ignored: bool = False
    suffix: str = ""
    """This ends its nodes' names. Calls under `no_grad` are numbered apart, so that they shift no others."""
    has_children: bool = False
    arguments: list[RecordedTensor] = field(default_factory=list)
    buffers: list[tuple[RecordedTensor, Tensor]] = field(default_factory=list)
    """These are the module's own buffers, as they were when the call began."""
    inner_buffers: dict[ModuleEntry, list[tuple[RecordedTensor, Tensor]]] = field(default_factory=dict)
    """In a compiled call, whose children are not seen to run, these are theirs."""
    loose: list[RecordedTensor] = field(default_factory=list)
    """These values are in the code's reach, and autograd doesn't track what reads them."""
    original: RecordedNode | None = None
    """This is the call that this one repeats for the sake of its gradients."""
    results: list[RecordedTensor] = field(default_factory=list)
    """These are the values that the module's children have returned."""
    stage: int | None = None
    """If the module is the root of a pipeline stage, this is the stage's index."""
    held: Any = None
    """This is what an outermost call can be run again from."""
    collectives: tuple[str, ...] = ()
    """These are the types of the collectives that the module's code ran, and that have no node."""

    @property
    def name(self) -> str:
        return self.entry.name if self.entry else LOOP

    @property
    def scope(self) -> str:
        return self.entry.scope if self.entry else LOOP

    @property
    def mark(self) -> bool | None:
        return self.entry.mark if self.entry else None


@dataclass(eq=False, slots=True)
class StepContext:
    record: StepRecord
    tracker: TensorTracker
    evidence_buffer: EvidenceBuffer
    call_stacks: CallStacks
    visits: list[Visit] = field(default_factory=lambda: [Visit(None)])
    backward_frames: list[FrameType] = field(default_factory=list)
    """These are the frames of the calls of `torch.autograd.backward` that are under way."""
    returned: deque[str] = field(default_factory=lambda: deque(maxlen=MAX_RECENT))
    """These are the micro-batch's latest outermost calls. Unseen code may make an input of their results."""
    received: list[RecordedTensor] = field(default_factory=list)
    """The loop's own collectives have received these values since the model was last called."""
    after_backward: bool = False
    """True if a weight has got a gradient since the model was last called."""
    resumes_backward: bool = False
    """True while a schedule computes the weights' gradients from those that an earlier pass left."""
    non_finite_from: str = ""
    """This is the latest module to return NaN or +Inf from a call under `no_grad` that was not recorded."""

    @property
    def in_backward(self) -> bool:
        return bool(self.backward_frames) or private.current_graph_task_id() != -1

    def draft(
        self, visit: Visit, label: str, op_type: str, kind: Kind, stack: int, role: Role = "activation"
    ) -> RecordedNode:
        stem, scope = f"{visit.name}/{label}{visit.suffix}", visit.scope
        if role == "gradient":
            stem, scope = f"Gradients/{stem}", f"Gradients/{scope}"
        call = self.record.draft(stem, op_type, kind, role, scope, stack, visit.mark, self.record.micro_batch)
        if visit.stage is not None:
            call.attributes["stage"] = visit.stage
        if role == "activation" and kind in ("module", "operator"):
            note_settings(call, visit.entry)
        return call

    def draft_module(self, visit: Visit, tensors: list[Tensor]) -> RecordedNode:
        """Draft the node of a module's call, which has returned these tensors."""
        entry = visit.entry
        assert entry
        call = self.draft(visit, entry.label, entry.label, "module", self.call_stacks.inside(entry.code, visit.stack))
        if entry.builtin:
            call.attributes["builtin"] = entry.builtin
        if visit.collectives:
            call.attributes["collectives"] = visit.collectives
        note_autocast(call, tensors)
        return call

    def source(
        self, name: str, role: Role, scope: str, stack: int, mark: bool | None, tensor: Tensor, *, known: bool = True
    ) -> RecordedTensor:
        call = self.record.source(name, role, scope, stack, mark, self.record.micro_batch)
        call.shown = self.tracker.output(call, tensor, known=known)
        return call.shown

    def model_input(self, name: str, stack: int, mark: bool | None, tensor: Tensor) -> RecordedTensor:
        return self.model_inputs([(name, tensor)], stack, mark)[0]

    def model_inputs(self, named: list[tuple[str, Tensor]], stack: int, mark: bool | None) -> list[RecordedTensor]:
        """A tensor that is given under several names is read by the first. They may also be views of one batch."""
        for _, tensor in named:
            self.tracker.locate(tensor, written=True)  # a loader may have filled the same memory again
        return [self._add_input(name, stack, mark, tensor) for name, tensor in named]

    def _add_input(self, name: str, stack: int, mark: bool | None, tensor: Tensor) -> RecordedTensor:
        value = self.source(f"Input/{name}", "input", "Input", stack, mark, tensor, known=not self.tracker.find(tensor))
        if self.returned:
            value.call.attributes["after"] = tuple(self.returned)
        if self.non_finite_from and value.kinds > NEG_INF:
            value.details = {"no_grad": self.non_finite_from}
        self.tracker.note_bad_row(value, tensor)
        self.evidence_buffer.hold_batch(value, tensor)
        return value

    def unnamed_input(self, stack: int, tensor: Tensor) -> RecordedTensor:
        """Add a source for a tensor that the loop made out of the recorder's sight."""
        value = self.model_input("tensor", stack, None, tensor)
        value.call.attributes["unnamed"] = True
        return value

    def examine(self, call: RecordedNode) -> None:
        for value in call.outputs:
            if value.kinds:
                self.evidence_buffer.examine(value, call.inputs, call.outputs)


def note_autocast(call: RecordedNode, tensors: list[Tensor]) -> None:
    if tensors and private.is_any_autocast_enabled():
        device = tensors[0].device.type
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
            call.attributes["autocast"] = str(torch.get_autocast_dtype(device)).removeprefix("torch.")


def with_type(types: tuple[str, ...], op_type: str) -> tuple[str, ...]:
    """Add a type to the attribute `collectives`, which lists each once."""
    return types if op_type in types else (*types, op_type)
