"""See what the loss functions are given: probabilities or logits, and shapes that broadcast."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dumpline.capture.pytorch.observers.observer import (
    FunctionCall,
    JobView,
    Observer,
    nodes_before,
    operator_of,
    plain,
)
from dumpline.model.observations import MAX_NAMES, LossBroadcast, LossInput, Observation

MAX_LOOKS = 3
"""One line's values are looked at this many times."""
SAMPLED = 8
TOLERANCE = 0.02
MAX_NODES = 200

_WANT_LOGITS = ("cross_entropy", "binary_cross_entropy_with_logits", "log_softmax", "logsumexp")
_WANT_LOG_PROBABILITIES = ("nll_loss", "kl_div", "ctc_loss")
_ELEMENTWISE_LOSSES = ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss")
_PASSING = {"View", "UnsafeView", "ReshapeAlias", "Squeeze", "Unsqueeze", "Permute", "Transpose", "T", "Expand"}
_PASSING |= {"ToCopy", "Clone", "Alias", "Slice", "Select", "Index"}
_LAYERS = ("Addmm", "Mm", "Convolution")
_PLAIN = {"Mean", "Sum", "Pow", "Abs", "Neg", "Mul", "Div", "Add", "Sub", "Sqrt", "ToCopy", "Clone", "View"}
_PLAIN |= {"MseLoss", "SmoothL1Loss", "HuberLoss"}
_CLIPS = ("Minimum",)
"""A clipped policy gradient takes the least of two products."""
_MARK = "dumpline_broadcast"


class LossInputs(Observer):
    functions = (*_WANT_LOGITS, *_WANT_LOG_PROBABILITIES)

    def __init__(self, job: JobView) -> None:
        super().__init__(job)
        self._looks: dict[int, set[int]] = {}
        """These are the steps at which each line was looked at."""
        self._trained_on: list[tuple[LossInput, str, Tensor]] = []

    def note_function(self, call: FunctionCall) -> None:
        given, node = call.argument(0, "input", call.kwargs.get("log_probs")), getattr(call.result, "grad_fn", None)
        if (
            node is None
            or (values := plain(given)) is None
            or (call.kwargs.get("reduction") == "none" and call.name == "nll_loss")
        ):
            return
        looks = self._looks.setdefault(stack := self.job.stack(), set())
        if len(looks) == MAX_LOOKS or self.job.step in looks or not values.dim():
            return
        looks.add(self.job.step)
        wanted: Any = "logits" if call.name in _WANT_LOGITS else "log-probabilities"
        seen = LossInput(call.name, "probabilities", wanted, self.job.node, self.job.source(stack))
        maker = _maker_of(given)
        node.register_prehook(partial(self.job.guard, self._note_trained, seen, maker, _extremes(call, values)))

    def end_step(self) -> Iterator[Observation]:
        trained_on, self._trained_on = self._trained_on, []
        for seen, maker, extremes in trained_on[:MAX_NAMES]:
            least, most, off_one = extremes.tolist()
            is_squashed = maker in ("Sigmoid", "Softmax") and seen.function not in ("log_softmax", "logsumexp")
            if is_squashed or (least >= 0 and off_one < TOLERANCE):
                yield seen
            elif seen.wanted != "logits" and maker in _LAYERS and most > TOLERANCE:
                yield replace(seen, given="logits")

    def _note_trained(self, seen: LossInput, maker: str, extremes: Tensor, gradients: object) -> None:
        self._trained_on.append((seen, maker, extremes))


class LossBroadcasts(Observer):
    """A pairwise loss broadcasts too, but it adds the axis itself, and goes on to weigh or rank the pairs."""

    functions = ("sub", "__sub__", "__rsub__", "subtract", "mul", "__mul__", *_ELEMENTWISE_LOSSES)

    def __init__(self, job: JobView) -> None:
        super().__init__(job)
        self._has_marked = False
        self._found: dict[LossBroadcast, None] = {}

    def note_function(self, call: FunctionCall) -> None:
        one, other = call.argument(0, "input"), call.argument(1, "target")
        if not isinstance(other, Tensor) or plain(call.result) is None or call.result.grad_fn is None:
            return
        if plain(one) is None or plain(other) is None or one.shape == other.shape:
            return
        vector, column = sorted((one, other), key=Tensor.dim)
        if call.name in _ELEMENTWISE_LOSSES:
            is_square = other.shape == (len(one), len(one)) == (one.numel(),) * 2 if one.dim() else False
            is_suspect = _cross(column, vector) or (is_square and not other.requires_grad)
        else:
            is_suspect = (
                _cross(column, vector) and one.requires_grad != other.requires_grad and not _was_unsqueezed(column)
            )
        if is_suspect:
            shapes, result = ((*one.shape,), (*other.shape,)), (*torch.broadcast_shapes(one.shape, other.shape),)
            seen = LossBroadcast(call.name.strip("_"), shapes, result, self.job.node, self.job.source())
            call.result.grad_fn.metadata[_MARK], self._has_marked = seen, True

    def before_backward(self, losses: list[Tensor]) -> None:
        starts = (loss.grad_fn for loss in losses if self._has_marked)
        for node in nodes_before(
            starts, lambda node: operator_of(node) in _PLAIN or operator_of(node) in _CLIPS, MAX_NODES
        ):
            if (seen := node.metadata.get(_MARK)) and (seen.function == "mul" or _is_plainly_in(losses, node)):
                self._found[seen] = None

    def end_step(self) -> list[Observation]:
        found, self._found, self._has_marked = self._found, {}, False
        return list[Observation](found)[:4]


def _is_plainly_in(losses: list[Tensor], node: Any) -> bool:
    return node in nodes_before((loss.grad_fn for loss in losses), lambda one: operator_of(one) in _PLAIN, MAX_NODES)


def _maker_of(tensor: Tensor) -> str:
    node = tensor.grad_fn
    while operator_of(node) in _PASSING:
        node = node.next_functions[0][0]
    return operator_of(node)


def _extremes(call: FunctionCall, values: Tensor) -> Tensor:
    """Return a sample's least and greatest value, and how far its sums over the classes get from one."""
    axis = {"cross_entropy": 1, "nll_loss": 1}.get(call.name, -1) if values.dim() > 1 else 0
    if call.name in ("log_softmax", "logsumexp") and isinstance(named := call.argument(1, "dim"), int):
        axis = named
    sample = values.movedim(axis, -1)[(slice(SAMPLED),) * (values.dim() - 1)].float()
    off_one = (sample.sum(-1) - 1).abs().max() + (sample.shape[-1] < 2)
    return torch.stack((*sample.aminmax(), off_one))


def _cross(column: Tensor, vector: Tensor) -> bool:
    """True for `[N, 1]` and `[N]`, which may go on with the same further axes."""
    return bool(vector.dim() and len(vector) > 1 and column.shape == (len(vector), 1, *vector.shape[1:]))


def _was_unsqueezed(column: Tensor) -> bool:
    base = column._base
    return (base is not None and base.dim() < column.dim()) or operator_of(column.grad_fn) == "Unsqueeze"
