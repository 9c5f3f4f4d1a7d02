"""What a dump's format states of a node, and of the dump as a whole. Nothing later infers these from names."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from dumpline.model.operators import NO_OPERATOR, Operator
from dumpline.model.topology import Group

if TYPE_CHECKING:
    from dumpline.graph.layers import Layers

Kind = Literal["operator", "module", "collective", "update", "bookkeeping", "parameter", "file"]
"""`bookkeeping` is a node that the recorder adds, and `file` a tensor of which only the name is known."""
USE_RECORDER = (
    "In PyNative mode MindSpore dumps only what jit compiles, so use dumpline.Recorder(network, optimizer) instead "
    "(docs/pynative.md), or compile the whole step"
)
"""The advice for a dump that is `compiled_only`, and lacks code that ran eagerly."""


@dataclass(frozen=True, slots=True)
class Placement:
    """How the job declares a weight to lie across its ranks."""

    sharded: bool = False
    replicas: Group | None = None
    """The ranks that hold equal copies."""
    exempt: bool = False
    """True if the job exempts it from data parallelism, so that each rank may hold its own."""
    local_sgd: bool = False
    """True if its copies are trained apart, and only averaged now and then."""


@dataclass(frozen=True, slots=True)
class Rerun:
    abandoned: str = ""
    """Why it was not completed. Empty if it was, and came out finite."""
    lacked: tuple[str, ...] = ()
    """What the job had, and the rerun had not."""


@dataclass(frozen=True, slots=True)
class Facts:
    kind: Kind
    operator: Operator = NO_OPERATOR
    """For a module, the operator that it amounts to, if there is one."""
    guessed: bool = False
    """True if only a name that a user could have chosen says which operator it is."""

    inside: tuple[tuple[str, Operator], ...] = ()
    """The operators in a module's own code, each with its type, where the dump lists them."""
    collectives: tuple[str, ...] = ()
    """The types of the collectives in a module's own code that have no node."""
    autocast: str = ""
    """The dtype in which a module may have computed."""
    unseen_past: bool = False
    """True for the training loop's own code and inputs, which are seen only where they meet the model."""
    in_loop: bool = False
    """True for a node that stands for the training loop's own code, forward or backward."""
    takes_weights: bool = False
    """True for a function whose arguments are all that the dump shows of some weights."""
    racy_inputs: range = range(0)
    """The slots whose checksums may have been taken after the call wrote over them."""

    loss: bool = False
    loss_scale: bool = False
    running_statistic: bool = False
    """True for what a normalisation gathers, which differs between ranks."""
    named_mask: bool = False
    """True if its name suggests a mask, in a dump that may not show what becomes of it."""

    named_loss: bool = False
    """True for a file whose name suggests that it holds the loss."""
    layer: str = ""
    """For a weight, a name that it shares with the other weights of its layer."""
    frozen: bool = False
    buffer: bool = False
    optimizer_state: bool = False
    """True if its name is that of an optimizer's state, which may be all that shows an optimizer to be there."""
    placement: Placement = Placement()
    weight: str = ""
    """For a gradient or an update, the name of its weight."""
    weight_gradients: bool = False
    """True if its outputs are the gradients of a module's own weights, as one backward pass made them."""
    final_gradient: bool = False
    """True for a weight's gradient as the optimizer gets it, which may be unscaled and clipped."""

    detail: str = ""
    """`rerun` or `loop` for a node that only shows what happened inside others, and is no further work of the step."""
    part_of: tuple[str, ...] = ()
    """For such a node, the nodes of the same micro-batch whose non-finite values it may explain."""
    rerun: Rerun | None = None
    """How it went when the node was run again, unless that showed the operator at fault."""

    @property
    def is_tensor(self) -> bool:
        """True if the node is a tensor, and not a call that makes one."""
        return self.kind in ("parameter", "file")


@dataclass(frozen=True, slots=True)
class Coverage:
    """What a kind of dump can show."""

    advise_detail: Callable[[int, int], str]
    """Says how to dump those steps, from first to last, with every operator."""
    weights_as_read: bool = False
    """True if weights are shown before the step's update, and not after it."""
    whole_step: bool = False
    """True if a step has every call on which its loss depends, and every write to a weight."""
    compiled_only: bool = False
    """True if code that runs eagerly is not dumped."""
    layers: "Layers | None" = None
    """Says which layer a call belongs to, if the dump shows that."""
