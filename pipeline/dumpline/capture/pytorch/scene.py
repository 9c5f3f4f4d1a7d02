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
from dumpline.model.tensors import NEG_INF, Role

Guard = Callable[..., None]
"""Calls a function with some arguments, such that its failure cannot reach the job."""
MAX_RECENT = 8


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
    spoilt_by: str = ""
    """The latest module to return NaN or +Inf from a call under `no_grad` that was not recorded."""

    @property
    def in_backward(self) -> bool:
        return bool(self.backward_frames) or torch._C._current_graph_task_id() != -1

    def draft(self, visit: Visit, label: str, op_type: str, site: int, role: Role = "activation") -> Call:
        stem = f"{visit.name}/{label}{visit.suffix}"
        return self.tape.draft(stem, op_type, role, visit.scope, site, visit.mark, self.tape.turn)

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

    def examine(self, call: Call) -> None:
        for value in call.outputs:
            if value.kinds:
                self.exhibits.examine(value, call.inputs, call.outputs)
