"""Hold what the parts of the recorder share during one detailed step: its record, its sources, and where the job is."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from types import FrameType
from typing import Any

import numpy as np

from dumpline.capture.call_stacks import NOWHERE, CallStacks
from dumpline.capture.mindspore.cell_tree import LOOP, CellEntry, CellTree, Weight
from dumpline.capture.mindspore.settings import note_settings
from dumpline.capture.mindspore.tensor_tracker import Seen, TensorTracker
from dumpline.capture.mindspore.tensors import as_array
from dumpline.capture.step_record import RecordedNode, RecordedTensor, StepRecord
from dumpline.formats.recorded.layout import Kind
from dumpline.model.tensors import Role


@dataclass(eq=False, slots=True)
class Visit:
    """A visit is one call of a cell. The visit with no entry stands for the training loop."""

    entry: CellEntry | None = None
    frame: FrameType | None = None
    stack: int = NOWHERE
    has_children: bool = False
    arguments: list[RecordedTensor] = field(default_factory=list)
    weights: list[RecordedTensor] = field(default_factory=list)
    loose: list[RecordedTensor] = field(default_factory=list)
    """These values are in the code's reach, and autograd doesn't track what reads them."""

    @property
    def name(self) -> str:
        return self.entry.name if self.entry else LOOP

    @property
    def scope(self) -> str:
        return self.entry.scope if self.entry else LOOP

    @property
    def mark(self) -> bool | None:
        return self.entry.mark if self.entry else None


class StepContext:
    def __init__(self, record: StepRecord, tracker: TensorTracker, tree: CellTree, call_stacks: CallStacks) -> None:
        self.record, self.tracker, self.tree, self.call_stacks = record, tracker, tree, call_stacks
        self.visits = [Visit()]
        self.details: set[RecordedNode] = set()
        """At the module level, these are the operators' nodes. They stay only in a step that comes to harm."""
        self.rerun: list[RecordedTensor] = []
        """These are the non-finite values that the operators of a rerun gave."""
        self.sources: dict[Weight, RecordedNode] = {}
        self._as_read: dict[Weight, RecordedTensor] = {}
        for weight in tree.weights.values():
            self.source_of(weight)

    def draft(self, visit: Visit, op_type: str, kind: Kind, stack: int, role: Role = "activation") -> RecordedNode:
        prefix = "Gradients/" * (role == "gradient")
        label = op_type if kind == "module" else operator_label(op_type)
        stem, scope = f"{prefix}{visit.name}/{label}", prefix + visit.scope
        call = self.record.draft(stem, op_type, kind, role, scope, stack, visit.mark, self.record.micro_batch)
        if role == "activation" and kind in ("module", "operator"):
            note_settings(call, visit.entry)
        return call

    def source(self, name: str, role: Role, scope: str, stack: int, mark: bool | None, seen: Seen) -> RecordedTensor:
        call = self.record.source(name, role, scope, stack, mark, self.record.micro_batch)
        call.shown = seen.given_by(call)
        return call.shown

    def model_input(self, name: str, tensor: Any, stack: int, mark: bool | None) -> RecordedTensor:
        seen = self.tracker.see(tensor, wanted=True)
        value = self.tracker.remember(seen, self.source(f"Input/{name}", "input", "Input", stack, mark, seen))
        if seen.kinds and seen.shape:
            array = as_array(tensor).astype(np.float64).reshape(seen.shape[0], -1)
            bad = next(rows for test in (np.isnan, np.isposinf, np.isneginf) if (rows := test(array).any(1)).any())
            value.details = {"first_bad_row": int(bad.argmax())}
        self.tracker.hold(seen.measurement, tensor)
        return value

    def source_of(self, weight: Weight) -> RecordedNode:
        if weight not in self.sources:
            role: Role = "constant" if weight.is_buffer else "weight"
            call = self.sources[weight] = self.record.source(
                weight.name, role, weight.entry.scope, NOWHERE, weight.entry.mark, 0
            )
            call.attributes |= {"buffer": True} if weight.is_buffer else {"frozen": not weight.parameter.requires_grad}
            call.give(str(weight.parameter.dtype).lower(), tuple(weight.parameter.shape))
            self.record.endings += [] if weight.is_buffer else [call]
        return self.sources[weight]

    def as_read(self, weight: Weight) -> RecordedTensor:
        """A buffer's own row shows it as it was first read. Only an update is taken to change a trainable weight."""
        if weight not in self._as_read or not weight.parameter.requires_grad:
            call = self.source_of(weight)
            seen = self.tracker.see(weight.parameter, wanted=call.wanted)
            self._as_read[weight] = self.tracker.remember(seen, seen.held_by(call))
            call.shown = call.shown or (self._as_read[weight] if weight.is_buffer else None)
        return self._as_read[weight]

    def show(self, weight: Weight) -> RecordedTensor:
        """Let a weight's row show it as it is now."""
        self._as_read.pop(weight, None)
        call = self.source_of(weight)
        call.shown = self.as_read(weight)
        return call.shown


@lru_cache(maxsize=1024)
def operator_label(op_type: str) -> str:
    """Operators are named in lower case, as PyTorch's are, which keeps `layer_norm` apart from its cell."""
    return re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", op_type).lower()
