"""What an observer is told, and what it may look at."""

import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dumpline.capture.call_stacks import CallStacks
from dumpline.capture.pytorch import private
from dumpline.capture.pytorch.blocks import BlockGroups
from dumpline.capture.pytorch.collectives import Collective
from dumpline.capture.pytorch.module_tree import ModuleEntry
from dumpline.capture.pytorch.streams import is_capturing
from dumpline.capture.pytorch.tally import Tally
from dumpline.capture.pytorch.weight_norms import WeightNorms
from dumpline.capture.pytorch.weights import Inventory, Weight
from dumpline.capture.step_record import StepRecord
from dumpline.capture.value_files import ValueFiles
from dumpline.graph.stacks import pack_stack, user_frame
from dumpline.model.observations import MAX_NAMES, Names, Observation, Source

LOSS_NODE = "loop/Loss-op0"


class FunctionCall(NamedTuple):
    """This is a call of one of PyTorch's functions, which has just returned."""

    name: str
    args: Any
    kwargs: dict[str, Any]
    result: Any

    def argument(self, position: int, keyword: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(keyword, default)


@dataclass(eq=False)
class JobView:
    """Holds where the job is."""

    inventory: Inventory
    groups: BlockGroups
    call_stacks: CallStacks
    weight_norms: WeightNorms
    tally: Tally
    guard: Callable[..., None]
    """It calls one of an observer's methods from a hook of that observer's own."""
    evidence_bytes: int
    record: StepRecord | None = None
    values: ValueFiles | None = None
    step: int = 0
    is_detailed: bool = False
    """In a light step, an observer is told of no function, of no collective and of no module but the outermost."""
    modules: list[ModuleEntry] = field(default_factory=list)
    """These are running, outermost first."""
    watcher: "Observer | None" = None
    """This observer has asked to be told of functions until the loop's call returns, even in a light step."""
    _sources: dict[int, Source] = field(default_factory=dict)

    @property
    def node(self) -> str:
        """Return the name of the running module, or else of the loss."""
        return self.modules[-1].name if self.modules else LOSS_NODE

    def stack(self) -> int:
        return self.call_stacks.of(sys._getframe(1))

    def source(self, stack: int | None = None) -> Source:
        """Return the user's line in a call stack, which by default is the present one."""
        stack = self.stack() if stack is None else stack
        if stack not in self._sources:
            frame = user_frame(pack_stack(self.call_stacks.frames(stack)))
            self._sources[stack] = str(frame) if frame else None
        return self._sources[stack]

    def weights_of(self, optimizer: Any) -> list[Weight]:
        """Return the model's own weights among those that it holds."""
        held = (self.inventory.find(tensor) for group in optimizer.param_groups for tensor in group["params"])
        return [weight for weight in held if weight and weight.in_model]


class Observer:
    """It lives as long as the recorder. It changes nothing of the job's, and runs no collective."""

    functions: tuple[str, ...] = ()
    """It is told of the calls of these, by name."""
    follows_all = False
    """While this is true, it is told of every function's call."""

    def __init__(self, job: JobView) -> None:
        self.job = job

    def attach(self) -> list[Any]:
        """Return what is to be removed when the recorder closes."""
        return []

    def begin_step(self) -> None: ...

    def call_model(self, entry: ModuleEntry, args: Any, kwargs: dict[str, Any]) -> None:
        """The loop calls a module, with gradients on or off."""

    def enter(self, entry: ModuleEntry, args: Any, kwargs: dict[str, Any]) -> None: ...

    def leave(self, entry: ModuleEntry, output: Any) -> None: ...

    def note_function(self, call: FunctionCall) -> None: ...

    def note_collective(self, collective: Collective) -> None: ...

    def before_backward(self, losses: list[Tensor]) -> None: ...

    def after_backward(self) -> None: ...

    def before_update(self, optimizer: Any) -> None: ...

    def after_update(self, optimizer: Any) -> None: ...

    def end_step(self) -> Iterable[Observation]:
        """This is where numbers are read from a device, since the recorder has just waited for it."""
        return ()


def plain(tensor: Any) -> Tensor | None:
    """Return an ordinary tensor, detached. Computing with any other might run the job's code or a collective."""
    if type(tensor) not in (Tensor, torch.nn.Parameter) or private.is_functorch_wrapped_tensor(tensor):
        return None
    is_dense = tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_meta or tensor.is_quantized)
    return tensor.detach() if is_dense and tensor.numel() and not is_capturing(tensor.device) else None


def names_of(weights: Iterable[Weight]) -> Names:
    return tuple(weight.name for weight in weights)[:MAX_NAMES]


def operator_of(node: Any) -> str:
    """Return an autograd node's operator, such as `Addmm`."""
    return "" if node is None else str(node.name().partition("Backward")[0].rpartition(":")[2])


def nodes_before(start: Iterable[Any], passes: Callable[[Any], bool], limit: int) -> Iterator[Any]:
    """Yield autograd nodes from `start` backwards, nearest first. The walk goes on through those that `passes`."""
    waiting = [node for node in start if node is not None]
    seen = set(waiting)
    for node in waiting:
        yield node
        for earlier, _ in node.next_functions if passes(node) else ():
            if earlier is not None and earlier not in seen and len(seen) < limit:
                seen.add(earlier)
                waiting.append(earlier)
