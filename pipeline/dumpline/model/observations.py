"""What the recorder has seen of a step that no tensor's statistics show. Rules decide what it means.

A `source` is the innermost line of the user's own code, as `file:line`. Lists of names are cut at `MAX_NAMES`.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, FiniteFloat

from dumpline.model.probe_results import MixedSamples, WrongGradient

MAX_NAMES = 20

Names = tuple[str, ...]
Source = str | None


@dataclass(frozen=True, slots=True)
class ReusedGradient:
    """Backward added to gradients that an earlier update had used, and this step's update used the sum."""

    weights: Names
    count: int
    used_at: int
    """The step of that earlier update."""
    norm: FiniteFloat
    """Of what was left in them."""
    source: Source
    what: Literal["reused_gradient"] = "reused_gradient"


@dataclass(frozen=True, slots=True)
class ClearedGradient:
    """An optimizer found no gradient, although backward had given its weights some."""

    weights: Names
    count: int
    source: Source
    what: Literal["cleared_gradient"] = "cleared_gradient"


@dataclass(frozen=True, slots=True)
class UnheldWeights:
    """Weights that get gradients, don't change, and are in no optimizer. With none, it takes back earlier ones."""

    weights: Names
    count: int
    since: int
    idle: int
    """How many tensors the optimizers hold that the model lacks, and that get no gradient."""
    source: Source
    what: Literal["unheld_weights"] = "unheld_weights"


@dataclass(frozen=True, slots=True)
class CutGradient:
    """What some weights of an optimizer compute is trained on, and no gradient has ever come back to them."""

    weights: Names
    count: int
    since: int
    how: str
    """The function that cut it, or `checkpoint` or `no_grad`."""
    reader: str
    """The weight or the loss function that then read it."""
    source: Source
    what: Literal["cut_gradient"] = "cut_gradient"


@dataclass(frozen=True, slots=True)
class MendedGradient:
    """The first weight of a `CutGradient` has got a gradient after all."""

    weight: str
    what: Literal["mended_gradient"] = "mended_gradient"


@dataclass(frozen=True, slots=True)
class EvalMode:
    """A module that had trained in train mode was trained in eval mode throughout this step."""

    module: str
    layers: Names
    """Those in it that act on the mode."""
    source: Source
    """The call of `eval`, or else of the model."""
    what: Literal["eval_mode"] = "eval_mode"


@dataclass(frozen=True, slots=True)
class EvalDropout:
    """A module in eval mode applied dropout."""

    module: str
    function: str
    probability: FiniteFloat
    is_spelt_out: bool
    """True if its line passes `True` for the mode, as Monte Carlo dropout does."""
    source: Source
    what: Literal["eval_dropout"] = "eval_dropout"


@dataclass(frozen=True, slots=True)
class CachedCast:
    """The loss reads weights only through copies that were made before their last update."""

    weights: Names
    count: int
    under_autocast: bool
    """True if that update ran inside an autocast block."""
    source: Source
    what: Literal["cached_cast"] = "cached_cast"


@dataclass(frozen=True, slots=True)
class LaggingAverage:
    """A 16-bit tensor that the loop keeps writing has stayed as it was, away from the weight that it is a copy of."""

    copy: str
    """Empty if it is no part of the model."""
    weight: str
    dtype: str
    gap: FiniteFloat
    """Their distance, over the weight's norm."""
    lost_share: FiniteFloat
    """Of its elements, those that have not changed since the last detailed step."""
    source: Source
    what: Literal["lagging_average"] = "lagging_average"


@dataclass(frozen=True, slots=True)
class LossInput:
    """A loss function that was trained on was given another kind of value than it takes."""

    function: str
    given: Literal["probabilities", "logits"]
    wanted: Literal["logits", "log-probabilities"]
    node: str
    source: Source
    what: Literal["loss_input"] = "loss_input"


@dataclass(frozen=True, slots=True)
class LossBroadcast:
    """A column and a vector were broadcast against each other, and the loss is a plain mean or sum of the result."""

    function: str
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    result: tuple[int, ...]
    node: str
    source: Source
    what: Literal["loss_broadcast"] = "loss_broadcast"


@dataclass(frozen=True, slots=True)
class LabelCounts:
    """One line's class loss in each of the step's backward passes."""

    labels: tuple[int, ...]
    shares: tuple[FiniteFloat, ...]
    """The share of the gradient that all labels of each pass have together."""
    node: str
    source: Source
    what: Literal["label_counts"] = "label_counts"


@dataclass(frozen=True, slots=True)
class ScaledGradient:
    """The norm of a gradient under a loss scale. Each is as it would be once unscaled."""

    scale: FiniteFloat
    after_backward: FiniteFloat
    before_unscaling: FiniteFloat | None
    """As the scaler got it. None if it got none."""
    at_update: FiniteFloat
    has_scaler: bool
    weight: str
    """The one with the largest gradient."""
    source: Source
    """Where the gradients were first changed after backward, or else the update."""
    what: Literal["scaled_gradient"] = "scaled_gradient"


@dataclass(frozen=True, slots=True)
class ShardFactor:
    """Between backward and the update, this rank's shards of the gradients were all multiplied by one factor."""

    weight: str
    """The first of them."""
    factor: FiniteFloat
    source: Source
    what: Literal["shard_factor"] = "shard_factor"


@dataclass(frozen=True, slots=True)
class RepeatedBatches:
    """A data loader's workers each gave the same tensor, in two rounds of different batches."""

    workers: int
    tensor: str
    """Its place in the batch."""
    is_whole: bool
    """True if the batch's other tensors were the same too."""
    since: int
    source: Source
    what: Literal["repeated_batches"] = "repeated_batches"


@dataclass(frozen=True, slots=True)
class Dropout:
    """The step's forward pass applied dropout."""

    what: Literal["dropout"] = "dropout"


@dataclass(frozen=True, slots=True)
class Block:
    name: str
    weight: str
    """Its largest trainable one."""
    weights: int
    norm: FiniteFloat


@dataclass(frozen=True, slots=True)
class Trainable:
    """The blocks of `Totals.weight_norms`, before a start's first update and whenever other weights are trained."""

    blocks: tuple[Block, ...]
    is_start: bool
    sampled: bool
    """True if the norms of large weights are estimated from their first elements."""
    source: Source
    what: Literal["trainable"] = "trainable"


@dataclass(frozen=True, slots=True)
class OptimizerState:
    """An optimizer that keeps state has made its first update, or one for which it had lost that state."""

    optimizer: str
    role: str
    """A digest of its weights' names."""
    weight: str
    """The first of them."""
    steps: int | None
    """Its own count before the update. It is 0 if it had no state, and None if its state has no count."""
    lr: FiniteFloat | None
    last_lr: FiniteFloat | None
    """At these weights' last update, if this recorder saw it."""
    was_reloaded: bool
    """True if the job has given the weights other values since then."""
    source: Source
    what: Literal["optimizer_state"] = "optimizer_state"


@dataclass(frozen=True, slots=True)
class Recomputed:
    """The first call that gave other values in the backward pass than in the forward pass."""

    module: str
    side: Literal["input", "output", "random numbers"]
    dtype: str
    difference: FiniteFloat
    """Their distance, over the norm of the first."""
    has_state: bool
    """True if the module has buffers, which each call may move on."""
    source: Source
    what: Literal["recomputed"] = "recomputed"


@dataclass(frozen=True, slots=True)
class Transfer:
    """One of the job's own messages or collectives. Its checksums add up over the parts of a tensor."""

    op_type: str
    group: str
    peer: int | None
    """For a send or a receive, the other rank."""
    dtype: str
    count: int
    given: int | None
    received: int | None
    """None if it received nothing, or the job was not seen to wait for it."""
    node: str
    source: Source
    what: Literal["transfer"] = "transfer"


@dataclass(frozen=True, slots=True)
class AttentionLogit:
    """The largest in a sample of each attention's."""

    module: str
    largest: FiniteFloat
    source: Source
    what: Literal["attention_logit"] = "attention_logit"


@dataclass(frozen=True, slots=True)
class Routing:
    """How a router has shared out the step's tokens."""

    module: str
    experts: int
    chosen: int
    """For each token."""
    tokens: int
    favourites: tuple[int, ...]
    """The busiest quarter of the experts, and at least as many as a token chooses."""
    share: FiniteFloat
    """Of all choices, those that went to the favourites."""
    source: Source
    what: Literal["routing"] = "routing"


@dataclass(frozen=True, slots=True)
class Mover:
    """The weight whose norm first moved far more than it usually does."""

    weight: str
    step: int
    before: FiniteFloat
    after: FiniteFloat
    """Its norm before that step, and the furthest from that since."""
    has_jumped: bool


@dataclass(frozen=True, slots=True)
class Surprise:
    """This rank's loss or gradient norm has left its band."""

    mover: Mover | None
    micro_batch: int
    """The one with the highest loss."""
    kept: Names
    """Its tensors that were kept."""
    source: Source
    what: Literal["surprise"] = "surprise"


@dataclass(frozen=True, slots=True)
class MovingTarget:
    """The job's loss need not settle, since the model makes its own data or has an adversary."""

    why: Literal["rollouts", "adversary"]
    what: Literal["moving_target"] = "moving_target"


@dataclass(frozen=True, slots=True)
class OtherWork:
    """This step's loss is not comparable with the last one's, by the job's own doing."""

    why: Literal["task", "short batch", "reload"]
    what: Literal["other_work"] = "other_work"


Observation = Annotated[
    ReusedGradient
    | ClearedGradient
    | UnheldWeights
    | CutGradient
    | MendedGradient
    | EvalMode
    | EvalDropout
    | CachedCast
    | LaggingAverage
    | LossInput
    | LossBroadcast
    | LabelCounts
    | ScaledGradient
    | ShardFactor
    | RepeatedBatches
    | Dropout
    | Trainable
    | OptimizerState
    | Recomputed
    | Transfer
    | AttentionLogit
    | Routing
    | MixedSamples
    | WrongGradient
    | Surprise
    | MovingTarget
    | OtherWork,
    Field(discriminator="what"),
]
Observations = tuple[Observation, ...]
