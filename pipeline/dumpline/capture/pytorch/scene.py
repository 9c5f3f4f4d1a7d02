"""What all parts of the recorder share during one step: the tape, and where in the model the job is."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType

import torch
from torch import Tensor

from dumpline.capture.pytorch.exhibits import Exhibits
from dumpline.capture.pytorch.gauge import Gauge
from dumpline.capture.pytorch.places import LOOP, Place
from dumpline.capture.sites import NOWHERE, Sites
from dumpline.capture.tape import Call, Tape, Value
from dumpline.formats.recorded.layout import Kind
from dumpline.model.tensors import NEG_INF, Role

Guard = Callable[..., None]
"""Calls a function with some arguments, such that its failure cannot reach the job."""
MAX_RECENT = 8
PLUMBING, CHECKPOINT = 1, 2
"""What a stack can have met: code that moves or compiles a model's tensors, and activation checkpointing."""


@dataclass(eq=False, slots=True)
class Visit:
    """One call of a module, or with no place, the training loop."""

    place: Place | None
    module: torch.nn.Module | None = None
    """The place's own, or a compiled wrapper."""
    frame: FrameType | None = None
    site: int = NOWHERE
    ignored: bool = False
    suffix: str = ""
    """Ends the names of its nodes. Calls under `no_grad` are numbered apart, so that they shift no other's number."""
    has_children: bool = False
    arguments: list[Value] = field(default_factory=list)
    buffers: list[tuple[Value, Tensor]] = field(default_factory=list)
    """The module's own, as the call began."""
    loose: list[Value] = field(default_factory=list)
    """Values in reach whose readers autograd doesn't track."""
    original: Call | None = None
    """The call that this one repeats for the sake of its gradients."""
    results: list[Value] = field(default_factory=list)
    """What its children have returned."""
    stage: int | None = None
    """The index of the pipeline stage whose root module it is."""
    collectives: tuple[str, ...] = ()
    """The types of those that its code ran, and that have no node."""

    @property
    def name(self) -> str:
        return self.place.name if self.place else LOOP

    @property
    def scope(self) -> str:
        return self.place.scope if self.place else LOOP

    @property
    def mark(self) -> bool | None:
        return self.place.mark if self.place else None


@dataclass(eq=False, slots=True)
class Scene:
    tape: Tape
    gauge: Gauge
    exhibits: Exhibits
    sites: Sites
    visits: list[Visit] = field(default_factory=lambda: [Visit(None)])
    backward_frames: list[FrameType] = field(default_factory=list)
    """Those of the calls of `torch.autograd.backward` that are under way."""
    returned: deque[str] = field(default_factory=lambda: deque(maxlen=MAX_RECENT))
    """The micro-batch's latest outermost calls, where the code that could make an input of their results is unseen."""
    received: list[Value] = field(default_factory=list)
    """What the loop's own collectives have received since the model was last called."""
    after_backward: bool = False
    """Whether a weight has got a gradient since the model was last called."""
    resumes_backward: bool = False
    """Whether a schedule is computing the weights' gradients from those that an earlier pass left."""
    spoilt_by: str = ""
    """The latest module to return NaN or +Inf from a call under `no_grad` that was not recorded."""

    @property
    def in_backward(self) -> bool:
        return bool(self.backward_frames) or torch._C._current_graph_task_id() != -1

    def draft(self, visit: Visit, label: str, op_type: str, kind: Kind, site: int, role: Role = "activation") -> Call:
        stem, scope = f"{visit.name}/{label}{visit.suffix}", visit.scope
        if role == "gradient":
            stem, scope = f"Gradients/{stem}", f"Gradients/{scope}"
        call = self.tape.draft(stem, op_type, kind, role, scope, site, visit.mark, self.tape.turn)
        if visit.stage is not None:
            call.attributes["stage"] = visit.stage
        return call

    def draft_module(self, visit: Visit, tensors: list[Tensor]) -> Call:
        """Draft the node of a module's call, which has returned these tensors."""
        place = visit.place
        assert place
        call = self.draft(visit, place.label, place.label, "module", self.sites.inside(place.code, visit.site))
        if place.builtin:
            call.attributes["builtin"] = place.builtin
        if visit.collectives:
            call.attributes["collectives"] = visit.collectives
        note_autocast(call, tensors)
        return call

    def source(self, name: str, role: Role, scope: str, site: int, mark: bool | None, tensor: Tensor) -> Value:
        call = self.tape.source(name, role, scope, site, mark, self.tape.turn)
        call.shown = self.gauge.output(call, tensor)
        return call.shown

    def model_input(self, name: str, site: int, mark: bool | None, tensor: Tensor) -> Value:
        self.gauge.spot(tensor, written=True)  # a loader may have filled the same memory again
        value = self.source(f"Input/{name}", "input", "Input", site, mark, tensor)
        if self.returned:
            value.call.attributes["after"] = tuple(self.returned)
        if self.spoilt_by and value.kinds > NEG_INF:
            value.details = {"no_grad": self.spoilt_by}
        self.gauge.note_bad_row(value, tensor)
        self.exhibits.hold_batch(value, tensor)
        return value

    def unnamed_input(self, site: int, tensor: Tensor) -> Value:
        """Add a source for a tensor that the loop made out of the recorder's sight."""
        value = self.model_input("tensor", site, None, tensor)
        value.call.attributes["unnamed"] = True
        return value

    def examine(self, call: Call) -> None:
        for value in call.outputs:
            if value.kinds:
                self.exhibits.examine(value, call.inputs, call.outputs)


def note_autocast(call: Call, tensors: list[Tensor]) -> None:
    if tensors and torch._C._is_any_autocast_enabled():
        device = tensors[0].device.type
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
            call.attributes["autocast"] = str(torch.get_autocast_dtype(device)).removeprefix("torch.")


def with_type(types: tuple[str, ...], op_type: str) -> tuple[str, ...]:
    """Add a type to the attribute `collectives`, which lists each once."""
    return types if op_type in types else (*types, op_type)
